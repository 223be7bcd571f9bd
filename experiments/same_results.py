"""Check that a change to the source has changed no result of `fit`.

It makes the same seeded fits with this tree and with another commit, for each kind of decision and
each goal. It then compares their policy files, reports, printed summaries and live decisions.
"""

import argparse
import contextlib
import io
import json
import os
import runpy
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import jaxstop
from jaxstop.cli import main as jaxstop_command

ROOT = Path(__file__).parent.parent
COUNT, STAGES = 900, 4
QUICK = "--family fixed --family threshold --family per-stage"
FITS = {
    "stop": {
        "rate": f"--overhead 3 {QUICK}",
        "price": "--price 0.02",
        "budget": f"--budget 3 --second-cost ms --limit p95=400 --cost-unit s {QUICK}",
        "max-drop": f"--max-drop 0.06 --segment kind {QUICK}",
        "uncertified": f"--max-drop 0.001 {QUICK}",
        "history": "--price 0.02 --history --family value --category subject",
    },
    "audited": {"price": f"--price 0.02 {QUICK}", "max-drop": f"--max-drop 0.1 {QUICK}"},
    "route": {
        "rate": "--route --overhead 3",
        "price": "--route --before subject --price 0.02",
        "budget": "--route --budget 2 --second-cost ms",
        "max-drop": "--route --before subject --max-drop 0.08",
    },
    "vote": {
        "rate": "--overhead 3000",
        "price": "--price 1e-4 --round-trips 3",
        "budget": "--budget 500",
        "max-drop": "--max-drop 0.05",
    },
}


def tables() -> dict[str, jaxstop.Traces]:
    rng = np.random.default_rng(0)
    subject = rng.integers(3, size=(COUNT, 1)).repeat(STAGES, axis=1)
    sure = rng.uniform(0.3, 1, (COUNT, STAGES)) ** (1 / (1 + np.arange(STAGES) * (1 + subject)))
    stages = jaxstop.Traces.from_arrays(
        np.stack([sure, subject], axis=-1),
        [1, 1.5, 2, 4],
        rng.random(sure.shape) < sure,
        feature_names=["confidence", "subject"],
        segments={"kind": np.where(subject[:, 0], "a", "b")},
        second_cost=rng.lognormal(4.5, 0.5, sure.shape),
    )
    stages = replace(stages, second_cost_name="ms")
    right = rng.random((COUNT, 8)) < rng.beta(2, 0.7, (COUNT, 1))
    answers = np.where(right, 0, rng.integers(1, 4, right.shape))
    tokens = rng.integers(60, 140, right.shape)
    votes = jaxstop.traces_from_votes(
        answers.tolist(), tokens.tolist(), [0] * COUNT, request_cost=50
    )
    old = jaxstop.FittedPolicy(jaxstop.Threshold(), {"thresholds": [0.9]}, ("confidence",), STAGES)
    batch = old.start_batch(COUNT, audit=0.5, rng=rng)
    for stage in range(STAGES):
        batch.should_stop({"confidence": sure[batch.running, stage]}, 1 + stage)
    audited = jaxstop.read_traces(batch.rows(rewards=stages.reward.reshape(COUNT, STAGES)))
    return {"stop": stages, "route": stages, "vote": votes, "audited": audited}


def printed(*arguments: str) -> str:
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output):
        try:
            jaxstop_command(list(arguments))
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(output.getvalue()) from None
    return output.getvalue()


def decisions(start: Any, kind: str, table: jaxstop.Traces) -> list[Any]:
    """The rows that live runs log."""
    rng, log = np.random.default_rng(1), []
    for first in table.starts[table.lengths == table.lengths.max()][:200]:
        rows = table.features[first : first + table.lengths.max()]
        features = [dict(zip(table.feature_names, row, strict=True)) for row in rows]
        run = start(*features[:1] * (kind == "route"), audit=0.2, rng=rng)
        while kind == "route" and run.next_stage:
            run.observe(features[run.next_stage - 1], table.cost[first + run.next_stage - 1])
        while kind == "vote" and run.next_samples:
            run.should_stop_on_wave(rng.integers(5, size=run.next_samples) // 4, 300)
        while kind not in ("route", "vote") and not run.stopped:
            run.should_stop(features[run.stages], table.cost[first + run.stages])
        log.append(run.rows(0))
    return log


def record(folder: Path) -> None:
    os.chdir(folder)
    for kind, table in tables().items():
        jaxstop.write_traces(table, log := f"{kind}.csv")
        for goal, flags in FITS[kind].items():
            name, given = f"{kind}-{goal}", flags.split()
            given += ["--ignore", "ms"] * (table.second_cost is not None and "ms" not in given)
            outputs = "--out", (policy := f"{name}.json"), "--report", f"{name}.html"
            further = ["--segment", "kind", "--second-cost", "ms"] * bool(table.segments)
            said = printed("fit", log, "--folds", "3", *given, *outputs)
            said += printed("evaluate", policy, log, *further)
            said += printed("export", policy, "--out", "exported.py")
            Path(f"{name}.txt").write_text(said)
            starts = jaxstop.load_policy(policy).start, runpy.run_path("exported.py")["start"]
            runs = [decisions(start, kind, table) for start in starts]
            document = json.loads(Path(policy).read_text())
            Path(policy).write_text(json.dumps([document, runs], indent=1, sort_keys=True))
    os.remove("exported.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="HEAD", help="what to compare with")
    parser.add_argument("--record", type=Path, help="only write this tree's results there")
    arguments = parser.parse_args()
    if arguments.record:
        arguments.record.mkdir(parents=True, exist_ok=True)
        record(arguments.record)
        return
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", arguments.commit, "jaxstop"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        for source, name in ((scratch, "before"), (str(ROOT), "after")):
            command = [sys.executable, __file__, "--record", f"{scratch}/{name}"]
            subprocess.run(command, env=os.environ | {"PYTHONPATH": source}, check=True)
        differs = subprocess.run(["diff", "-r", "before", "after"], cwd=scratch).returncode
    print("Some results differ." if differs else "The results are the same.")
    sys.exit(differs)


if __name__ == "__main__":
    main()

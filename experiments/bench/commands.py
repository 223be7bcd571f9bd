"""The commands as whole processes. The first run has an empty cache of compiled code."""

import csv
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import Comparison, Timing, python_process, require_agreement

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))
from demo import write_votes  # noqa: E402

TOY = (HERE.parent / "sweeps" / "toy_dga.toml").read_text()
TABLE = """seeds = 64
[problem]
kind = "table"
path = {path}
[objective]
kind = "price"
price = 2e-6
[optimizer]
learning_rate = {{ low = 0.003, high = 1, log = true, points = 16 }}
"""
LONG = """seeds = 32
[problem]
kind = "import"
target = "own_parts:votes"
stages = 300
[objective]
kind = "price"
price = 0.001
[optimizer]
steps = 1
"""


class Deadline(NamedTuple):
    work: str
    timing: Timing
    most_seconds: float


def _command(*arguments: object) -> Timing:
    """The first run, and the median of the next five."""
    with tempfile.TemporaryDirectory() as cache:
        runs = [python_process("-m", "jaxstop", *arguments, cache=cache).seconds for _ in range(6)]
    return Timing(runs[0], float(np.median(runs[1:])))


def _sweep(spec: str, engine: str, times: int) -> tuple[list[float], np.ndarray]:
    """Each process's seconds, and the runs' objectives."""
    with tempfile.TemporaryDirectory() as name:
        folder, seconds = Path(name), []
        shutil.copy(HERE / "own_parts.py", folder)
        (folder / "spec.toml").write_text(spec)
        for out in (folder / str(number) for number in range(times)):
            arguments = "sweep", folder / "spec.toml", "--out", out, "--engine", engine
            seconds.append(python_process("-m", "jaxstop", *arguments, cache=name).seconds)
        with open(out / "results.csv") as file:
            return seconds, np.array([float(row["objective"]) for row in csv.DictReader(file)])


def deadlines() -> list[Deadline]:
    (cold,), _ = _sweep(LONG, "auto", 1)
    return [
        Deadline("`jaxstop baseline`, whole process", _command("baseline"), 3),
        Deadline("`jaxstop --help`, whole process", _command("--help"), 0.3),
        Deadline("a one-step sweep of a 300-stage simulator, cold", Timing(cold, cold), 15),
    ]


def _both_engines(work: str, spec: str) -> Comparison:
    (ours, scores), (theirs, their_scores) = (_sweep(spec, x, 2) for x in ("auto", "xla"))
    require_agreement("--engine xla", scores / their_scores, np.ones_like(scores))
    return Comparison(f"`sweep`: {work}", "`--engine xla`", Timing(*ours), Timing(*theirs), None)


def compare_sweeps(data: Path | None) -> list[Comparison]:
    """Without the real log, the table is a simulated one of as many stages."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(data or folder, "traces", "sc_math500.csv").resolve()
        if not path.exists():
            write_votes(path := Path(folder, "votes.csv"), votes=40)
        table = _both_engines(f"{path.name}, 1024 runs", TABLE.format(path=json.dumps(str(path))))
    return [
        table,
        _both_engines("toy_dga.toml", TOY),
        _both_engines("the same with 100,800 runs", TOY.replace("seeds = 35", "seeds = 350")),
    ]

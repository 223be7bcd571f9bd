"""A batch takes what a run takes, and refuses what a run refuses."""

import json
import random

import numpy as np
import pytest
from scipy.special import log_softmax

import jaxstop as js

SURE = js.FittedPolicy(js.Threshold(), {"thresholds": np.array([0.7])}, ("confidence",), 3)
VOTE = js.FittedPolicy(
    js.Threshold(),
    {"thresholds": np.array([9.0])},
    ("lead",),
    2,
    evidence={"longest": 3, "family": "threshold", "vote": {"samples": 8}},
    waves=(2, 3),
)


def listed(logits):
    return [{"token": f"t{x}", "logprob": y} for x, y in enumerate(log_softmax(logits)[:3])]


@pytest.mark.parametrize(
    ("method", "form"),
    [
        ("logits", lambda logits: logits + 1000),
        ("logits", lambda logits: dict(zip("abcd", logits, strict=True))),
        ("logits", lambda logits: logits[: 2 + (logits[0] > 0)].tolist()),
        ("logprobs", log_softmax),
        ("logprobs", lambda logits: log_softmax(logits)[:3]),
        ("logprobs", listed),
        ("probabilities", lambda x: dict(zip("abcd", np.exp(log_softmax(x)), strict=True))),
    ],
)
def test_a_batch_decides_on_any_output_as_runs_do(method, form):
    outputs = [list(map(form, x)) for x in np.random.default_rng(0).normal(0, 2, (3, 40, 4))]
    batch, runs = SURE.start_batch(40, audit=0), [SURE.start(audit=0) for _ in range(40)]
    for stage in outputs:
        running = batch.running
        stops = getattr(batch, f"should_stop_on_{method}")([stage[x] for x in running], 1)
        assert [getattr(runs[x], f"should_stop_on_{method}")(stage[x], 1) for x in running] == [
            *stops
        ]
    assert batch.answers.tolist() == [run.answer for run in runs]
    rows = sorted((row for x in runs for row in x.rows(0)), key=lambda row: row["stage"])
    for name in ("confidence", "entropy", "run_length"):
        assert batch.rows()[name] == pytest.approx([row[name] for row in rows])


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_any_generator_audits_the_same_instances_in_a_batch_as_in_runs(make):
    for_batches, for_runs = make(0), make(0)
    drawn = [SURE.start_batch(8, audit=0.3, rng=for_batches).audited for _ in range(3)]
    assert [*np.ravel(drawn)] == [SURE.start(audit=0.3, rng=for_runs).audited for _ in range(24)]


def test_a_request_that_costs_more_than_its_wave_is_refused_at_once():
    batch = VOTE.start_batch(2, audit=0)
    with pytest.raises(js.InputError, match="request_cost"):
        batch.should_stop_on_waves([[1, 2]] * 2, [10, 60], request_cost=50)
    batch.should_stop_on_waves([[1, 2]] * 2, 60, {"own": [1, np.inf]}, request_cost=50, last=True)
    assert js.read_traces(batch.rows(rewards=np.ones((2, 1)))).request_cost.tolist() == [50, 50]


@pytest.mark.parametrize(
    "damage",
    [
        *({"longest": x} for x in ("many", None, 1, -3, 2.5, [3], 10**9)),
        *({"vote": x} for x in (None, {"samples": 5}, {"samples": "8"})),
        {"vote": {"samples": 8, "request_cap": 0}},
    ],
)
def test_evidence_that_a_run_reads_is_checked_when_it_is_loaded(tmp_path, damage):
    js.save_policy(VOTE, path := tmp_path / "policy.json")
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document | {"evidence": document["evidence"] | damage}))
    with pytest.raises(js.InputError, match=r"policy\.json is damaged"):
        js.load_policy(path)


def test_a_history_needs_no_further_argument():
    earlier = js.Threshold(feature=3), {"thresholds": np.array([0.5])}
    run = js.FittedPolicy(*earlier, ("x",), 9, history=1).start()
    assert [run.should_stop({"x": x}, 1) for x in (0, 1, 0)] == [False, False, True]

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers.simulated_logs import evidence_log

import jaxstop as js
from jaxstop.runtime import load_policy
from tests.oracles import stops_by_hand

VERSION_1 = Path(__file__).with_name("policy-v1.json")  # stops once confidence + cost / 100 > 1
VERSION_2 = VERSION_1.with_name("policy-v2.json")  # fitted to evidence_log(0, 300, 3)


def test_a_version_1_file_decides_on_features_and_the_cost_so_far():
    fitted = load_policy(VERSION_1)
    run = fitted.start()
    assert [run.should_stop({"confidence": 0.8}, cost=12.0) for _ in range(2)] == [False, True]
    with pytest.raises(js.InputError, match="has stopped"):
        run.should_stop({"confidence": 0.8}, cost=12.0)
    run = fitted.start()
    assert [run.should_stop({"confidence": 0}, 0) for _ in range(4)] == [False] * 3 + [True]


@pytest.mark.parametrize(
    ("features", "cost", "message"),
    [
        ({}, 1, "'confidence' is missing"),
        ({"confidence": "0.9"}, 1, "confidence is '0.9'"),
        ({"confidence": None}, 1, "confidence is None"),
        ({"confidence": float("inf")}, 1, "confidence is inf"),
        ({"confidence": 0.9}, -1, "cost is -1"),
    ],
)
def test_a_bad_call_is_refused_and_has_no_effect(features, cost, message):
    run = load_policy(VERSION_1).start()
    with pytest.raises(js.InputError, match=message):
        run.should_stop(features, cost)
    assert (run.stages, run.cost, run.stopped) == (0, 0, False)


def test_a_version_2_file_opens_whole(tmp_path):
    fitted, stored = load_policy(VERSION_2), json.loads(VERSION_2.read_text())
    assert (fitted.goal, fitted.evidence) == (stored["goal"], stored["evidence"])
    for margin in [np.nan, *np.linspace(0, 4, 9)]:
        stops = fitted.start().should_stop({"margin": margin, "noise": 0.0}, 0.5)
        assert stops == stops_by_hand(stored, 1, [margin, 0.0, 1, 0.5]) == (margin > 1.2)
    js.save_report(fitted, tmp_path / "report.html")
    assert not any(check.moved for check in js.check_drift(fitted, evidence_log(1, 300, 3)))


def test_a_version_3_file_opens_whole():
    fitted = load_policy(VERSION_1.with_name("policy-v3.json"))  # tanh(tanh(offer - 0.5)) > 0
    assert (fitted.policy, fitted.stage_and_cost) == (js.MLP(1, width=1, depth=2), False)
    assert [fitted.start().should_stop({"offer": x}, 9) for x in (0.49, 0.51)] == [False, True]


def test_a_version_4_file_opens_whole():
    fitted = load_policy(VERSION_1.with_name("policy-v4.json"))  # stops on the stage after "soft"
    for first, stops in [("soft", True), ("hard", False)]:
        run = fitted.start()
        assert [run.should_stop({"kind": x}, 1) for x in (first, "hard")] == [False, stops]


def test_a_gap_that_training_never_saw_goes_on_until_the_last_stage():
    run = load_policy(VERSION_1).start()
    assert [run.should_stop({"confidence": np.nan}, 500) for _ in range(4)] == [0, 0, 0, 1]


def test_threads_share_one_policy():
    fitted, shown = load_policy(VERSION_2), np.random.default_rng(0).uniform(0, 2, (2000, 3))

    def stages(margins):
        run = fitted.start()
        any(run.should_stop({"margin": margin, "noise": 0.0}, 0.5) for margin in margins)
        return run.stages

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(stages, shown))
    finally:
        sys.setswitchinterval(interval)
    assert together == list(map(stages, shown))
    assert set(together) == {1, 2, 3}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({}, 1), "'confidence' is missing"),
        (({"confidence": [0.5] * 3}, 1), "2 instance.* are running"),
        (({"confidence": ["0.5", "0.6"]}, 1), "must be finite numbers"),
        (({"confidence": [0.5, None]}, 1), "must be finite numbers"),
        (({"confidence": [0.5, 0.6]}, [1, np.nan]), "cost must be at least 0"),
    ],
)
def test_a_batch_refuses_a_bad_call_with_no_effect(arguments, message):
    batch = load_policy(VERSION_1).start_batch(3)
    batch.should_stop({"confidence": [0, 2, 0]}, 1)
    with pytest.raises(js.InputError, match=message):
        batch.should_stop(*arguments)
    assert (batch.running.tolist(), batch.stages.tolist()) == ([0, 2], [1, 1, 1])
    batch.should_stop({"confidence": 2}, 1)
    with pytest.raises(js.InputError, match="has stopped"):
        batch.should_stop({"confidence": []}, 1)


def test_a_refused_raw_output_is_forgotten():
    params = {"thresholds": np.array([1.5])}
    run = js.FittedPolicy(js.Threshold(), params, ("run_length",), 9).start()
    with pytest.raises(js.InputError, match="cost is -1"):
        run.should_stop_on_probabilities([0.2, 0.8], -1)
    assert not run.should_stop_on_probabilities([0.2, 0.8], 1)
    with pytest.raises(js.InputError, match="same should_stop method"):
        run.should_stop_on_answer("a", 1)
    assert run.should_stop_on_probabilities(np.array([[0.3, 0.7]]), 1)
    assert run.answer == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "version 99.*Upgrade"),
        ({"format": "other"}, "not a policy file"),
        ({"family": "os.system"}, "family must be"),
        ({"features": ["a", "b"]}, "damaged.*the stage and the cost so far"),
        ({"version": None}, "damaged"),
        ({"features": "a"}, "list of names"),
        ({"stages": 0}, "stages must be"),
        ({"settings": {"colour": 1}}, "colour"),
        ({"params": {"bias": [0]}}, "'weights' is missing"),
        ({"params": {"weights": [[1, 2]], "bias": [0]}}, r"weights must be .* \(1, 3\)"),
        ({"params": {"weights": [[1, 2, None]], "bias": [0]}}, "finite"),
        ({"version": 2}, "'scaling' is missing"),
        ({"version": 2, "scaling": [{"knots": [0], "values": [0]}]}, "a curve for each"),
        ({"version": 2, "scaling": [{"knots": [1, 0], "values": [0, 1]}] * 3}, "knots that rise"),
        ({"goal": {"overhead": "none"}}, "overhead"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, change, message):
    (tmp_path / "p.json").write_text(json.dumps(json.loads(VERSION_1.read_text()) | change))
    with pytest.raises(js.InputError, match=rf"p\.json.*{message}"):
        load_policy(tmp_path / "p.json")


def test_traces_longer_than_the_policy_are_cut_with_a_note(caplog):
    traces = js.Traces.from_arrays(
        np.zeros((3, 6)), 1, np.zeros((3, 6)), feature_names=["confidence"]
    )
    assert js.evaluate(load_policy(VERSION_1), traces).stages == 4
    assert "3 instance(s) were stopped at stage 4" in caplog.text


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "p.json", "wb") as file:
        file.truncate(100_000_001)
    with pytest.raises(js.InputError, match="limit of 100 MB"):
        load_policy(tmp_path / "p.json")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "p.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(js.InputError, match="No space left"):
        js.save_policy(load_policy(VERSION_1), tmp_path / "p.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_runtime_works_where_jax_cannot_be_imported():
    script = (
        "import sys; sys.modules['jax'] = None; from jaxstop import runtime; "
        "print(runtime.load_policy(sys.argv[1]).start().should_stop({'confidence': 0.93}, 12.0))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, VERSION_1], text=True) == "True\n"

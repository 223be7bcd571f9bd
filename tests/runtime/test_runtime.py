import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxstop as js
from jaxstop.runtime import load_policy
from tests.oracles import random_traces

VERSION_1 = Path(__file__).with_name("policy-v1.json")  # stops once confidence + cost / 100 > 1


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


@pytest.mark.parametrize(
    "policy", [js.Logistic(4, 3), js.MLP(4), js.SigmoidGrid(9, 4, -2, 2), js.Threshold(3, 1, False)]
)
def test_the_engine_the_replay_and_a_live_run_agree_after_saving(tmp_path, policy):
    traces = random_traces(np.random.default_rng(0).integers(1, 10, 60))
    params = js.random_params(policy, jax.random.key(3))
    if not isinstance(params, dict):
        params += 2
    elif "bias" in params:
        params["bias"] -= 1
    engine = js.expectation(js.Table(traces.with_stage_and_cost()), js.Hard(policy), params)
    assert len(np.unique(engine.stages)) > 1

    js.save_policy(js.FittedPolicy(policy, params, traces.feature_names, 9), tmp_path / "p.json")
    fitted = load_policy(tmp_path / "p.json")
    np.testing.assert_allclose(js.evaluate(fitted, traces)[:3], np.mean(engine, 1), rtol=1e-5)
    for start, length, stages in zip(traces.starts, traces.lengths, engine.stages, strict=True):
        run = fitted.start()
        for row in range(start, start + length):
            features = dict(zip(traces.feature_names, traces.features[row], strict=True))
            if run.should_stop(features, traces.cost[row]):
                break
        assert run.stages == stages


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

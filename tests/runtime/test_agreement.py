"""JAX, the runtime, its batch form and the exported file are one policy."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxstop as js
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.normal_scores import normal_scores
from jaxstop.runtime.scaling import rescale
from tests.oracles import random_traces, run_live

FAMILIES = {
    "threshold": lambda inputs, stages: js.Threshold(2, 1, above=False),
    "logistic": lambda inputs, stages: js.Logistic(inputs, 2),
    "mlp": lambda inputs, stages: js.MLP(inputs, 2, width=3),
    "deep mlp": lambda inputs, stages: js.MLP(inputs, 2, width=3, depth=3),
    "grid": lambda inputs, stages: js.SigmoidGrid(stages, 4, -2, 2),
    "band": lambda inputs, stages: js.Band(stages),
    "reject only": lambda inputs, stages: js.RejectOnly(stages),
}


def drawn(policy, seed):
    rng = np.random.default_rng(seed)
    return jax.tree.map(rng.normal, *policy.prior())


def stages_in_a_batch(fitted, traces):
    batch, stage = fitted.start_batch(len(traces.lengths)), 0
    while len(batch.running):
        rows, stage = traces.starts[batch.running] + stage, stage + 1
        features = dict(zip(traces.feature_names, traces.features[rows].T, strict=True))
        batch.should_stop(features, traces.cost[rows], last=traces.lengths[batch.running] == stage)
    return batch.stages


def agreed_stages(fitted, traces, folder):
    js.save_policy(fitted, folder / "policy.json")
    loaded = js.load_policy(folder / "policy.json")
    js.export_policy(loaded, folder / "policy.py")
    live = run_live(loaded.start, traces)
    exported = run_live(runpy.run_path(str(folder / "policy.py"))["start"], traces)
    assert [(r.stages, r.cost, r.answer) for r in live] == [
        (r.stages, r.cost, r.answer) for r in exported
    ]
    stages = np.array([run.stages for run in live])
    np.testing.assert_array_equal(stages_in_a_batch(loaded, traces), stages)
    np.testing.assert_array_equal(traces.stage[loaded.stopping_rows(traces)] + 1, stages)
    return stages


def stages_in_jax(fitted, traces):
    table = traces.with_stage_and_cost()
    reward = (
        np.c_[table.reward, table.reward] if isinstance(fitted.policy, js.Band) else table.reward
    )
    table = replace(table, features=rescale(fitted.scaling, table.features), reward=reward)
    with jax.enable_x64():
        return js.expectation(js.Table(table), js.Hard(fitted.policy), fitted.params).stages


@pytest.mark.parametrize("family", FAMILIES)
@given(seed=st.integers(0, 2**31), scaled=st.booleans())
def test_every_form_decides_alike(tmp_path_factory, family, seed, scaled):
    traces, policy = random_traces([4, 4, 3, 2, 1] * 6, seed=seed), FAMILIES[family](4, 4)
    # Whole numbers fall exactly on thresholds and on the edges of bins.
    traces = replace(traces, features=traces.features.round(seed % 3))
    params = jax.tree.map(lambda x: x.round(seed % 3) if x.ndim == 1 else x, drawn(policy, seed))
    scaling = normal_scores(DecisionRows(traces)) if scaled else ()
    fitted = js.FittedPolicy(policy, params, traces.feature_names, 4, scaling=scaling)
    folder = tmp_path_factory.mktemp("forms")
    np.testing.assert_array_equal(
        agreed_stages(fitted, traces, folder), stages_in_jax(fitted, traces)
    )

    gappy = replace(traces, features=np.where(traces.features > 1, np.nan, traces.features))
    filled = [replace(curve, missing=0.5) for curve in scaling[:1]] + list(scaling[1:])
    agreed_stages(replace(fitted, scaling=filled), gappy, folder)


@pytest.mark.parametrize("name", ["sc_math500", "sc_gpqa", "think_aime", "exit_cifar10"])
@pytest.mark.optimised
@pytest.mark.slow
def test_every_form_decides_alike_on_real_tables(data, tmp_path, name):
    traces = js.read_traces(data / "traces" / f"{name}.csv")
    stages, scaling = int(traces.lengths.max()), normal_scores(DecisionRows(traces))
    for make in FAMILIES.values():
        policy = make(len(scaling), stages)
        options = (
            js.FittedPolicy(
                policy, drawn(policy, seed), traces.feature_names, stages, scaling=scaling
            )
            for seed in range(100)
        )
        if isinstance(policy, js.Threshold):
            options = (replace(each, policy=replace(policy, feature=0)) for each in options)
        fitted = next(
            each for each in options if 1.2 < js.evaluate(each, traces).stages < 0.9 * stages
        )
        np.testing.assert_array_equal(
            agreed_stages(fitted, traces, tmp_path), stages_in_jax(fitted, traces)
        )


@pytest.mark.parametrize(
    "name", ['"""\nraise SystemExit(3) #', "it's \\ é\u2028 😀 {x} " * 9, "lead"]
)
def test_the_exported_file_needs_nothing_and_keeps_names_as_text(cli, tmp_path, name):
    fitted = js.FittedPolicy(js.Threshold(), {"thresholds": np.array([1.5])}, (name,), 9)
    js.save_policy(fitted, tmp_path / "policy.json")
    assert cli("export", tmp_path / "policy.json", "--out", tmp_path / "rule.py").code == 0
    script = (
        "import json, sys, rule; name, = rule.FEATURES; run = rule.start(); "
        "own = lambda value: None if name == 'lead' else {name: value}; "
        "stops = [run.should_stop_on_answer('a', 5, own(value)) for value in (1, 2)]; "
        "other = rule.start(); other.should_stop_on_probabilities([.2, .8], 1, {name: 0}); "
        "print(json.dumps([name, stops, run.answer, other.answer]))"
    )
    output = subprocess.check_output([sys.executable, "-S", "-E", "-c", script], cwd=tmp_path)
    assert json.loads(output) == [name, [False, True], "a", 1]


def test_export_never_overwrites_its_input_or_writes_from_a_damaged_one(cli, tmp_path):
    (tmp_path / "policy.json").write_text("{")
    for out in ("policy.json", "rule.py"):
        assert cli("export", tmp_path / "policy.json", "--out", tmp_path / out).code == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{"]

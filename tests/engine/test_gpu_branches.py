"""What a GPU would run, held on the CPU to brute force and to what a CPU runs."""

import os
from functools import partial
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxstop as js
from jaxstop import ojt
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.families import gradient
from jaxstop.sweep.runs import checkpoint, fused_batch
from tests.oracles import enumerate_outcomes, logistic, random_traces

KEY = jax.random.key(0)
LENGTHS = [1, 12, 7, 12, 9, 3]


def walk(place, stage):
    place = place + jnp.sin(stage + place)
    return place, js.Stage(place[:2], 0.1, place[0] ** 2, last=place[1] > 2)


CASES = {
    "a table": lambda: (js.Table(random_traces(LENGTHS), 1.0), js.MLP(2, stages=5, width=3)),
    "answers": lambda: (js.Table(random_traces(LENGTHS, answers=2), 1.0), js.Band(12, 2.0)),
    "many bins": lambda: (js.MailSorter(stages=9), js.SigmoidGrid(9, 40)),
    "a state": lambda: (js.Simulator(lambda u: u, walk, stages=10, uniforms=12), js.Logistic(2)),
}


@pytest.mark.parametrize("estimator", [js.exact_sum, js.stage_baseline])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_the_cpus(as_on_a_gpu, case, estimator):
    problem, policy = CASES[case]()
    params = js.random_params(policy, KEY)
    measure = jax.jit(
        jax.value_and_grad(js.value_function(problem, policy, js.rate, estimator, 50))
    )
    expected = measure(params, KEY)
    with as_on_a_gpu():
        found, text = measure(params, KEY), str(measure.trace(params, KEY).jaxpr)
    assert (" scan[" in text) == (case == "a state")
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("slope", [1.0, 1e4])
def test_all_stages_at_once_agree_with_listing_every_ending(as_on_a_gpu, slope):
    traces, policy = random_traces(LENGTHS), js.Logistic(2)
    params = {"weights": np.array([[slope, 0]]), "bias": np.array([-slope])}
    truth = enumerate_outcomes(traces, 2.0, lambda k, y: logistic(slope * (1 - y[0])))
    with as_on_a_gpu():
        table = js.Table(traces, 2.0)
        np.testing.assert_allclose(np.transpose(js.expectation(table, policy, params)), truth, 1e-5)
        assert np.isfinite(jax.grad(js.value_function(table, policy))(params, KEY)["bias"]).all()


@pytest.fixture(params=["xla", "fused"])
def on_a_gpu(request, as_on_a_gpu):
    """A context in which `auto` takes one of a GPU's engines, whose name is its `engine`."""
    emulated = partial(patch.dict, os.environ, JAXSTOP_EMULATE_GPU="1")
    context = partial(as_on_a_gpu if request.param == "xla" else emulated)
    context.engine = request.param
    return context


@pytest.mark.parametrize(("episodes", "bin_width"), [(7, None), (300, 0.05), (7, 1e-4)])
def test_the_baseline_summarises_on_the_device_what_it_scored(on_a_gpu, episodes, bin_width):
    def baseline():
        options = {"episodes": episodes, "bin_width": bin_width, "chunk_size": 200}
        return js.random_baseline(
            js.MailSorter(), js.SigmoidGrid(), KEY, policies=501, keep_scores=True, **options
        )

    expected = baseline()
    with on_a_gpu():
        found = baseline()
    assert found.engine == on_a_gpu.engine
    scores = found.scores.astype(float)
    np.testing.assert_allclose(scores, expected.scores, rtol=1e-5)
    assert found[:3] == pytest.approx((scores.max(), scores.min(), scores.mean()))
    np.testing.assert_array_equal(found.best, expected.best)
    bins, counts = np.unique_counts(np.floor(scores / found.bin_width))
    assert found.histogram == dict(zip(bins * found.bin_width, counts, strict=True))


def test_an_agent_asks_the_same_questions(as_on_a_gpu):
    task, metric = ojt.budget_lesson(KEY)
    expected = ojt.run(ojt.ActiveLearner(), task, metric).question
    with as_on_a_gpu():
        np.testing.assert_array_equal(ojt.run(ojt.ActiveLearner(), task, metric).question, expected)


def test_a_sweep_is_one_batch_that_resumes_in_mid_training(on_a_gpu, tmp_path, monkeypatch):
    spec = {"seeds": 120, "optimizer": {"steps": 203}, "score": {"hard": False}}
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(checkpoint, "SECONDS_BEFORE_PROGRESS", 0)

    def interrupt(share):
        if share > 0.5:
            raise KeyboardInterrupt

    js.run_sweep(spec, tmp_path / "cpu")
    with on_a_gpu():
        assert js.run_sweep(spec, tmp_path / "whole")["engine"] == on_a_gpu.engine
        monkeypatch.setattr(fused_batch, "SECONDS_A_STRETCH", 0)  # so that it is cut elsewhere
        with pytest.raises(KeyboardInterrupt):
            js.run_sweep(spec, tmp_path / "cut", progress=interrupt)
        js.run_sweep(spec, tmp_path / "cut", progress=(shares := []).append)
    assert shares[1] > 0.5  # after the 0 that opens the bar
    assert [path.name for path in tmp_path.glob("cut/batches/*")] == ["0000000.npz"]
    for name in ("results.csv", "curves.csv"):
        cpu, whole, cut = (pd.read_csv(tmp_path / each / name) for each in ("cpu", "whole", "cut"))
        pd.testing.assert_frame_equal(cut, whole, check_exact=True)
        pd.testing.assert_frame_equal(whole, cpu, rtol=1e-3)


def test_tuning_and_fitting_on_a_gpus_kernels_give_what_the_cpu_does(tmp_path, monkeypatch):
    spec = {
        "tune": {"trials": 9},
        "optimizer": {"steps": 27, "batch": 8, "learning_rate": {"low": 0.01, "high": 1.0}},
        "score": {"hard": False},
    }
    family = js.GradientFamily(js.Logistic, steps=5)
    prepared = family.prepare(choices := DecisionRows(random_traces(LENGTHS * 4)), 0.1)

    def results(out):
        assert js.tune(spec, out, engine="fused")["engine"] == "fused"
        scores = list(map(choices.scores, family.learn([prepared] * 2, seed=0)[0]))
        return pd.read_csv(out / "results.csv"), scores

    expected = results(tmp_path / "cpu")
    monkeypatch.setenv("JAXSTOP_EMULATE_GPU", "1")
    monkeypatch.setattr(gradient, "train_on_xla", None)
    found = results(tmp_path / "gpu")
    pd.testing.assert_frame_equal(found[0], expected[0], rtol=1e-3)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-3)

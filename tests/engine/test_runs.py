import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxstop as js
from jaxstop.engine.runs import Fuser
from tests.fused.agreement import assert_same, both_engines
from tests.oracles import random_traces

KEYS = jax.random.split(jax.random.key(0), 21)


def votes(stages):
    """It reads its uniforms in two ways."""

    def step(shown, stage):
        return shown, js.Stage([shown[stage]], 1.0, shown[stage])

    return js.Simulator(lambda u: u[1:] + (u[0] < 0.5), step, stages=stages, uniforms=stages + 1)


def wide():
    def step(state, _):
        state = 1.1 * state + state[::-1]
        return state, js.Stage(state[:3], 0.1, jnp.tanh(state.mean()))

    return js.Simulator(lambda u: u[0] * jnp.arange(64) + u[-1], step, stages=5, uniforms=7)


def trained(problem, policy, estimator, episodes, optimizer, steps=4):
    def run(key):
        value = js.value_function(problem, policy, js.rate, estimator, episodes)
        return js.train(optimizer(value), js.random_params(policy, key), key, steps)

    return run


def sgd(value):
    return js.dga(value, optax.sgd(0.1))


def few_elites(value):
    return js.ce_dga(value, 1.0, 0.1, population=12, elites=3)


@pytest.mark.parametrize(
    "parts",
    [
        (js.MailSorter(), js.SigmoidGrid(), js.score_function, 10, sgd),
        (js.MailSorter(), js.SigmoidGrid(bins=20), js.stage_baseline, 60, sgd),
        (
            votes(12),
            js.MLP(1, 3),
            js.exact_sum,
            16,
            lambda v: js.dga(v, optax.adam(0.01, eps=1e-3)),
        ),
        (
            js.Table(random_traces([12, 3, 7] * 9, answers=2)),
            js.Band(12, 3.0),
            js.exact_sum,
            None,
            few_elites,
        ),
    ],
    ids=["the paper's", "many bins", "a simulator", "a table"],
)
def test_training_gives_what_xla_gives(parts, back_end):
    both_engines(trained(*parts), slack=30)(KEYS[:5] if back_end == "a warp" else KEYS)


def test_a_diverged_run_looks_diverged_and_harms_no_neighbour():
    def run(key, rate):
        optimizer = lambda value: js.dga(value, optax.adam(rate))  # noqa: E731
        return trained(js.MailSorter(), js.Logistic(1), js.score_function, 10, optimizer)(key)

    mapped, rates = js.map_runs(run, engine="fused"), np.full(len(KEYS), 0.1)
    healthy, rates[[3, 20]] = mapped(KEYS, rates), [np.nan, np.inf]
    mixed = mapped(KEYS, rates)
    assert np.isfinite(mixed[0]["bias"][:, 0]).tolist() == (rates == 0.1).tolist()
    assert np.isnan(mixed[1][3, -1])
    for ours, alone in zip(jax.tree.leaves(mixed), jax.tree.leaves(healthy), strict=True):
        np.testing.assert_array_equal(ours[rates == 0.1], alone[rates == 0.1])


@pytest.mark.optimised
def test_long_and_wide_simulators_compile_on_both_engines():
    """In a process of its own, because XLA cannot be interrupted while it hangs."""
    script = (
        "from tests.engine.test_runs import *; "
        "run = trained(votes(300), js.Logistic(1), js.exact_sum, 64, sgd); "
        "fused = js.map_runs(run, engine='fused')(KEYS); "
        "assert_same(jax.tree.map(lambda x: x[0], fused), jax.jit(run)(KEYS[0]), 30); "
        "js.random_baseline(wide(), js.MLP(3), KEYS[0], policies=300, episodes=5, engine='xla')"
    )
    environment = {"JAX_PLATFORMS": "cpu"}  # without the tests' quicker compiler
    subprocess.run([sys.executable, "-c", script], env=environment, timeout=300, check=True)


@pytest.mark.parametrize(
    ("engine", "on_a_gpu"), [("auto", 0), ("fused", 0), ("fused", 1), ("xla", 0)]
)
def test_it_takes_and_gives_what_vmap_does_and_traces_once_for_each_shape(
    engine, on_a_gpu, monkeypatch
):
    monkeypatch.setenv("JAXSTOP_EMULATE_GPU", str(on_a_gpu))
    traced = []

    def run(pair, *, flag):
        traced.append(1)
        return {"sum": pair[0] + pair[1].sum(), "same": flag, "fixed": 2.0, "nothing": None}

    mapped = js.map_runs(run, engine=engine)
    for runs, count in [(5, 1), (5, 1), (1, 2), (0, 3), (5, 3)]:
        pair, flag = (np.arange(runs), np.ones((runs, 2 + runs))), np.arange(runs) > 1
        found, before = mapped(pair, flag=flag), len(traced)
        assert before == count
        assert isinstance(found["sum"], jax.Array)
        assert_same(found, jax.vmap(run)(pair, flag=flag))
        del traced[before:]


def test_auto_works_under_other_transformations():
    mapped, x = js.map_runs(jnp.sin), jnp.arange(6.0)
    np.testing.assert_allclose(jax.jit(mapped)(x), mapped(x), rtol=1e-6)
    np.testing.assert_allclose(jax.grad(lambda x: mapped(x).sum())(x), np.cos(x), rtol=1e-6)
    scaled = jax.grad(lambda scale: js.map_runs(lambda x: scale * x)(x).sum())
    assert scaled(1.0) == x.sum()
    draw = js.map_runs(jax.random.bits)
    np.testing.assert_array_equal(jax.jit(lambda: draw(KEYS))(), jax.vmap(jax.random.bits)(KEYS))


@pytest.mark.parametrize(
    ("function", "obstacle"),
    [
        (lambda x: jnp.linalg.eigvalsh(x + x.T), "primitive `eigh`"),
        (lambda x: x.astype(jnp.bfloat16).astype(float), "type bfloat16"),
        (lambda x: abs(x * 1j), "type complex64"),
        (lambda x: jax.random.bits(jax.random.key(0, impl="rbg")), "type key<rbg>"),
        (lambda x: jax.debug.callback(lambda: None) or x, "side effect"),
        (lambda x: x.at[0].apply(jnp.sin), "apply"),
    ],
)
def test_fused_names_what_is_in_the_way_and_auto_goes_round_it(function, obstacle):
    x = np.ones((3, 2, 2), np.float32)
    with pytest.raises(js.InputError, match=obstacle):
        js.map_runs(function, engine="fused")(x)
    assert_same(js.map_runs(function)(x), jax.vmap(function)(x))


def test_results_too_large_to_index_are_refused_before_any_work():
    with pytest.raises(js.InputError, match="2³¹ entries"):
        js.map_runs(lambda x: jnp.full(2**20, x), engine="fused")(np.ones(2**11))


def test_an_array_that_it_closes_over_is_read_once_as_by_jit():
    table, places = np.arange(20, dtype="float32"), np.arange(3)
    mapped = js.map_runs(lambda place: jnp.take(table, place), engine="fused")
    before = mapped(places).tolist()
    table += 1
    assert mapped(places).tolist() == before == [0, 1, 2]


def test_auto_leaves_large_products_to_xla():
    def fuses(size):
        return Fuser(lambda _, x: x @ x, "auto")(None, np.ones((32, size, size))) is not None

    assert (fuses(12), fuses(200)) == (True, False)


@pytest.mark.parametrize(("size", "fuses"), [(100, True), (5000, False)])
def test_auto_leaves_small_updates_of_a_loops_long_array_to_xla(size, fuses):
    def fill(_, x):
        return jax.lax.fori_loop(1, size, lambda i, x: x.at[i].set(x[i - 1] / 2), x)

    assert (Fuser(fill, "auto")(None, np.ones((32, size))) is not None) == fuses


def test_llvmlite_is_imported_only_when_needed_and_may_be_missing():
    script = (
        "import sys, numpy, jaxstop; square = lambda x: x * x; x = numpy.arange(3); "
        "jaxstop.map_runs(square, engine='xla')(x); assert 'llvmlite' not in sys.modules; "
        "sys.modules['llvmlite'] = None; print(jaxstop.map_runs(square)(x)); "
        "jaxstop.map_runs(square, engine='fused')(x)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, "lack of llvmlite" in result.stderr) == ("[0 1 4]\n", True)


@pytest.mark.parametrize("engine", ["fused", "xla"])
def test_bad_arguments_are_refused(engine):
    with pytest.raises(js.InputError, match="first axis"):
        js.map_runs(jnp.add, engine=engine)(np.ones(3), np.ones(4))
    with pytest.raises(js.InputError, match="first axis"):
        js.map_runs(jnp.add, engine=engine)(np.ones(3), 1.0)
    with pytest.raises(js.InputError, match="auto, fused, xla"):
        js.map_runs(jnp.add, engine=engine.upper())

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxstop as js
from tests.oracles import OPTIMUM

KEY, GRID = jax.random.key(0), js.SigmoidGrid()
TARGET = {"a": jnp.array([1.0, -2.0]), "b": jnp.array(0.5)}
ORIGIN = jax.tree.map(jnp.zeros_like, TARGET)


def bowl(params, key):
    return -sum(jnp.sum((params[name] - TARGET[name]) ** 2) for name in TARGET)


def by_dga(problem):
    value = js.value_function(problem, GRID, js.rate, js.score_function, 256)
    return js.dga(value, optax.adam(0.1)), 2000


def by_cross_entropy(problem):
    return js.cross_entropy(js.value_function(problem, GRID, episodes=4096), std=5.0), 25


def by_ce_dga(problem):
    return js.ce_dga(js.value_function(problem, GRID, episodes=4096), std=5.0, step_size=1.0), 25


@pytest.mark.parametrize("method", [by_dga, by_cross_entropy, by_ce_dga])
@pytest.mark.optimised
@pytest.mark.slow
def test_each_comes_within_half_a_percent_of_the_optimum(method):
    def run(key, overhead):
        problem = js.MailSorter(overhead)
        optimizer, steps = method(problem)
        return problem.exact_rate(GRID, js.train(optimizer, jnp.zeros((5, 5)), key, steps)[0])

    over_both = jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))
    rates = over_both(jax.random.split(KEY, 3), jnp.array(list(OPTIMUM)))
    shares = rates / np.array(list(OPTIMUM.values()))
    assert 0.995 < shares.min() <= shares.max() < 1.0001


@pytest.mark.parametrize(
    "optimizer",
    [
        js.dga(bowl, optax.sgd(0.1)),
        js.dga(bowl, optax.chain(optax.clip(1.0), optax.adamw(0.1, 0.5))),
        js.dga(bowl, optax.lbfgs()),
        js.random_search(bowl, 2.0, population=1000),
        js.cross_entropy(bowl, {"a": 3.0, "b": 1.0}, min_std=0.01),
        js.ce_dga(bowl, 2.0, 0.05, min_std=0.01),
    ],
)
def test_each_finds_the_top_of_any_function(optimizer):
    params, values = js.train(optimizer, ORIGIN, KEY, 100)
    assert bowl(params, KEY) > -0.03
    assert values[-1] > values[0]


def test_dga_takes_the_papers_steps():
    optimizer = js.dga(lambda x, key: 2 * x, optax.sgd(lambda count: 5 / (count + 1)))
    assert js.train(optimizer, 0, KEY, 3)[0] == pytest.approx(2 * (5 + 5 / 2 + 5 / 3))


def test_cross_entropy_blends_in_the_moments_of_the_best_tenth():
    optimizer = js.cross_entropy(lambda x, key: x, 1.0, population=200_000, elites=20_000)
    state, value = optimizer.step(optimizer.init(jnp.zeros(())), KEY)
    mean, variance = 1.75498, 0.16914  # of a standard normal above its 90th percentile
    np.testing.assert_allclose(
        [value, state.params, state.variance], [mean, 0.9 * mean, 0.9 * variance + 0.1], atol=0.01
    )


@pytest.mark.parametrize(("slope", "expected"), [(1.0, [1.2, 1.6]), (1e-30, [1.2, 1.6]), (0, 0)])
def test_ce_dga_moves_elites_a_fixed_distance_uphill(slope, expected):
    optimizer = js.ce_dga(lambda x, key: slope * x @ jnp.array([3.0, 4]), 0.0, 2.0, smoothing=1)
    np.testing.assert_allclose(js.train(optimizer, np.zeros(2), KEY, 1)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("search", [js.random_search, js.cross_entropy])
def test_searches_pass_over_nan_and_ignore_the_chunk_size(search):
    def cliff(x, key):
        return jnp.where(x > 1, jnp.nan, x)

    whole, _ = js.train(search(cliff, 1.0), 0, KEY, 10)
    assert 0.9 < whole <= 1
    assert js.train(search(cliff, 1.0, chunk_size=7), 0, KEY, 10)[0] == pytest.approx(whole)


def test_one_compilation_covers_seeds_and_hyperparameters():
    traced = []

    def run(key, overhead, learning_rate, sharpness, std):
        traced.append(True)
        response = np.linspace(-2, 2, 12).reshape(6, 2)
        traces = js.Traces.from_arrays(response, 1, np.stack([response < 0, response > 0], -1))
        policy = js.Band(2, sharpness)
        value = js.value_function(js.Table(traces, overhead), policy, episodes=8)
        rough, _ = js.train(js.ce_dga(value, std, learning_rate), policy.prior().mean, key, 2)
        return js.train(js.dga(value, optax.sgd(learning_rate)), rough, key, 5)[0]["low"]

    sweep, keys = jax.jit(jax.vmap(run)), jax.random.split(KEY, 3)
    settings = np.random.default_rng(0).uniform(0.5, 2, (2, 4, 3))
    results = [sweep(keys, *each) for each in settings]
    assert len(traced) == 1
    np.testing.assert_allclose(results[1][2], run(keys[2], *settings[1, :, 2]), atol=1e-4)


@pytest.mark.parametrize("settings", [{"elites": 101}, {"smoothing": 1.5}, {"population": 0}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(js.InputError, match=next(iter(settings))):
        js.cross_entropy(bowl, 1.0, **settings)


def test_smoothing_estimates_the_blurred_value_and_its_gradient():
    blurred = js.smoothed(lambda params, key: jnp.sin(params["x"]), 0.8)
    keys = jax.random.split(jax.random.key(0), 20_000)
    values, slopes = jax.vmap(jax.value_and_grad(blurred), (None, 0))({"x": jnp.array(1.0)}, keys)
    damping = np.exp(-(0.8**2) / 2)
    assert values.mean() == pytest.approx(damping * np.sin(1), abs=0.015)
    assert slopes["x"].mean() == pytest.approx(damping * np.cos(1), abs=0.015)

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxstop as js
from tests.oracles import random_traces

KEY, SORTER, GRID = jax.random.key(0), js.MailSorter(), js.SigmoidGrid()
THETA = np.random.default_rng(0).normal(size=(5, 5))
LINE, FAIR_COIN = js.Logistic(1), {"weights": np.zeros((1, 1)), "bias": np.zeros(1)}


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0])


def step(u, k):
    return u, js.Stage(features=u[0], cost=1.0, reward=0.5)


def two_stages(**ranges):
    """Every episode earns 0.5 and takes a time of 1 or 2."""
    declared = js.Ranges(**{"reward": (0, 1), "time": (1, 2), "features": (0, 1)} | ranges)
    return js.Simulator(jnp.asarray, step, stages=2, uniforms=1, ranges=declared)


@pytest.mark.parametrize("objective", [js.rate, js.price(0.3)])
def test_the_bounded_gradient_is_the_score_functions(objective):
    value = js.value_function(SORTER, GRID, objective, js.score_function, 5001)
    worth, gradient = jax.value_and_grad(value)(THETA, KEY)
    estimate = js.bounded_gradient(SORTER, GRID, THETA, KEY, 5001, objective=objective)
    assert (estimate.episodes, estimate.value) == (5001, pytest.approx(float(worth), rel=1e-5))
    np.testing.assert_allclose(estimate.gradient, gradient, atol=1e-5)


def test_too_few_episodes_give_no_bound():
    estimate = js.bounded_gradient(SORTER, GRID, THETA, KEY, 10)
    assert (estimate.radius, estimate.status) == (np.inf, js.Status.CAP_REACHED)


@pytest.mark.optimised
@pytest.mark.slow
def test_both_rules_fire_uphill_and_bernstein_fires_sooner():
    samples = {}
    for inequality in ("hoeffding", "bernstein"):
        for member in range(3):
            params, key = js.random_params(GRID, KEY, member), jax.random.fold_in(KEY, member)
            estimate = js.sample_until_certain(SORTER, GRID, params, key, inequality=inequality)
            truth, length = jax.grad(SORTER.exact_rate, 1)(GRID, params), np.linalg.norm
            assert estimate.status == js.Status.CERTAIN
            assert length(estimate.gradient - truth) < estimate.radius
            assert estimate.radius <= (length(estimate.gradient) - estimate.radius) / 2
            samples[inequality, member] = estimate.episodes
    assert all(10 * samples["bernstein", m] < samples["hoeffding", m] for m in range(3))


def test_delta_is_shared_among_the_looks():
    looking = js.sample_until_certain(SORTER, GRID, THETA, KEY, cap=3 * 2048, delta=0.06)
    once = js.bounded_gradient(SORTER, GRID, THETA, KEY, 3 * 2048, delta=0.06 / 3)
    assert looking.status == js.Status.CAP_REACHED
    assert looking.radius == pytest.approx(float(once.radius))


def test_at_a_zero_gradient_the_rule_stops_at_its_cap():
    # With no price on time the value is 0.5 everywhere, so any claim of a direction is wrong.
    rule = partial(
        js.sample_until_certain, two_stages(), LINE, FAIR_COIN, objective=js.price(0), cap=10_001
    )
    estimates = jax.vmap(partial(rule, tolerance=0.99, batch=100))(jax.random.split(KEY, 200))
    capped = estimates.status == js.Status.CAP_REACHED
    assert capped.mean() >= 0.95
    assert np.all(estimates.episodes[capped] == 10_001)


@pytest.mark.parametrize(
    ("policy", "answers"),
    [(js.Band(3, 2.0), 2), (js.Logistic(2), None), (js.MLP(2, width=3), None)],
)
def test_the_radius_holds_for_every_family_on_a_table(policy, answers):
    table = js.Table(random_traces([3, 3, 2, 1, 3], answers=answers), overhead=0.5)
    params = js.random_params(policy, KEY)
    truth = flat(jax.grad(js.value_function(table, policy))(params, KEY))
    estimate = js.bounded_gradient(table, policy, params, KEY, 500_000)
    assert np.linalg.norm(flat(estimate.gradient) - truth) < estimate.radius < np.linalg.norm(truth)


@pytest.mark.parametrize(
    "policy", [js.SigmoidGrid(3, 2), js.Band(3, 3.0), js.Logistic(1), js.MLP(1, width=2)]
)
def test_no_path_has_a_score_above_the_declared_bound(float64, policy):
    def log_probability(params, features, end, answer):
        chances = [policy.continue_probability(params, k, features[k]) for k in range(3)]
        stop = 1 - chances[end] if end < 2 else 1
        answers = policy.answer_probabilities(params, end, features[end])
        return jnp.log(jnp.array([*chances[:end], stop, answers[answer]])).sum()

    def longest(member, features):
        params = jax.tree.map(lambda leaf: 1.5 * leaf, js.random_params(policy, KEY, member))
        paths = [(end, answer) for end in range(3) for answer in (0, -1)]
        scores = [ravel_pytree(jax.grad(log_probability)(params, features, *p))[0] for p in paths]
        return jnp.linalg.norm(jnp.array(scores), axis=1).max() / policy.score_bound(params, 3, 2.0)

    features = np.random.default_rng(0).uniform(-2, 2, (3000, 3, 1))
    assert 0.7 < jax.jit(jax.vmap(longest))(np.arange(3000), features).max() <= 1 + 1e-6


@pytest.mark.parametrize("objective", [js.rate, js.price(1.0)])
@pytest.mark.parametrize("overhead", [100.0, 2000.0])
def test_rewards_proportional_to_time_do_not_fake_certainty(objective, overhead):
    def step(u, k):  # the reward is the time, give or take a half, so the gradient is 0
        return u, js.Stage(u[0], 1.0 * k, overhead + k + jnp.where(u[0] < 0.5, 0.5, -0.5))

    ranges = js.Ranges((overhead - 0.5, overhead + 1.5), (overhead, overhead + 1))
    problem = js.Simulator(
        jnp.asarray, step, stages=2, uniforms=1, overhead=overhead, ranges=ranges
    )
    rule = partial(js.sample_until_certain, problem, js.SigmoidGrid(2, 1), np.zeros((2, 1)))
    estimates = jax.vmap(partial(rule, objective=objective, cap=100_000))(jax.random.split(KEY, 40))
    assert np.mean(estimates.status == js.Status.CAP_REACHED) >= 0.95


@pytest.mark.parametrize("unit", [1e-24, 1e20])
def test_the_unit_of_time_only_scales_the_answer(unit):
    scaled = js.MailSorter(0.1 * unit, 0.1, 0.002 * unit, 0.2495 * unit)
    ours, plain = (js.sample_until_certain(each, GRID, THETA, KEY) for each in (scaled, SORTER))
    assert (ours.status, ours.episodes) == (js.Status.CERTAIN, plain.episodes)
    np.testing.assert_allclose(ours.radius * unit, plain.radius, rtol=1e-3)


def test_a_traced_delta_out_of_range_gives_no_certainty():
    rule = partial(js.sample_until_certain, SORTER, GRID, THETA, KEY)
    status = jax.vmap(lambda delta: rule(delta=delta).status)(jnp.array([0.05, 50.0]))
    assert status.tolist() == [js.Status.CERTAIN, js.Status.SETTING_OUT_OF_RANGE]


def test_a_rare_stop_is_not_mistaken_for_a_score_out_of_range():
    problem, policy = js.MailSorter(stages=2), js.SigmoidGrid(2, 1)
    for theta in np.linspace(12, 13, 5):  # 1 − q keeps about six of float32's bits
        estimate = js.bounded_gradient(problem, policy, np.full((2, 1), theta), KEY, 2_000_000)
        assert estimate.gradient[0, 0] != 0
        assert np.isfinite(estimate.radius)


@pytest.mark.parametrize(
    ("ranges", "status", "message"),
    [
        ({"reward": (0, 0.4)}, js.Status.REWARD_OUT_OF_RANGE, "Ranges.reward"),
        ({"time": (1, 1.5)}, js.Status.TIME_OUT_OF_RANGE, "Ranges.time"),
        ({"features": (0, 0.1)}, js.Status.SCORE_OUT_OF_RANGE, "Ranges.features"),
    ],
)
def test_a_sample_out_of_range_is_an_error(ranges, status, message):
    params = {**FAIR_COIN, "bias": np.array([3.0])}
    rule = partial(js.sample_until_certain, two_stages(**ranges), LINE, params)
    with pytest.raises(js.InputError, match=message):
        rule(KEY)
    estimate = jax.jit(rule)(KEY)
    assert (estimate.status, estimate.radius) == (status, np.inf)
    with pytest.raises(js.InputError, match=message):
        js.check_status(estimate.status)


@pytest.mark.parametrize(
    "ends", [(0, np.inf), (np.nan, 1), (1, 0), (0, None), 1, (0, 1, 2), ("0", "1"), (0, [1, 2])]
)
def test_an_unbounded_range_is_refused(ends):
    with pytest.raises(js.InputError, match="range of time must be a finite pair"):
        js.Ranges(reward=(0, 1), time=ends)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({"delta": delta}, "delta must be") for delta in (0, 1, -1, np.nan, jnp.array(2.0))),
        ({"tolerance": 1}, "tolerance"),
        ({"cap": 0}, "cap"),
        ({"inequality": "chernoff"}, "'hoeffding' or 'bernstein'"),
        ({"objective": lambda means: means.reward}, "two objectives"),
        ({"problem": js.Simulator(jnp.asarray, step, stages=2, uniforms=1)}, "Declare them"),
        ({"problem": two_stages(features=None)}, "features=\\(low, high\\)"),
        ({"problem": two_stages(features=([0, 0], [1, 1]))}, "2 entries, for 1"),
        ({"policy": js.Hard(LINE)}, "score_bound"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    arguments = {"problem": two_stages(), "policy": LINE, "params": FAIR_COIN, "key": KEY}
    with pytest.raises(js.InputError, match=message):
        js.sample_until_certain(**arguments | change)


@pytest.mark.optimised
@pytest.mark.slow
def test_small_batches_do_not_stall_the_running_mean():
    estimate = js.bounded_gradient(SORTER, GRID, THETA, KEY, 10**8, batch=16)
    assert estimate.value == pytest.approx(float(SORTER.exact_rate(GRID, THETA)), rel=3e-4)

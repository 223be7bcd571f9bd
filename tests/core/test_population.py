from functools import partial
from itertools import product

import jax
import numpy as np
import pytest
from scipy import stats

import jaxstop as js
from tests.oracles import BY_THETA, assert_mean_is, random_traces

KEY = jax.random.key(0)
SORTER, GRID = js.MailSorter(), js.SigmoidGrid()


def test_each_policy_scatters_around_its_own_exact_means():
    population = js.random_params(GRID, KEY, np.arange(500))
    means = js.simulate(SORTER, GRID, population, KEY, 2000)
    exact = jax.vmap(SORTER.exact_means, (None, 0))(GRID, population)
    errors = (means.reward - exact.reward) / np.sqrt(exact.reward * (1 - exact.reward) / 2000)
    assert stats.kstest(errors, "norm").pvalue > 1e-3  # which shared envelopes would fail
    assert_mean_is(means.time / exact.time, 1)


@pytest.mark.parametrize(
    ("problem", "policy", "episodes"),
    [
        (SORTER, GRID, 100),
        (SORTER, GRID, 1009),
        (js.Table(random_traces([12, 3, 7])), js.MLP(2, width=4), 130),
    ],
)
def test_chunk_size_changes_nothing_and_the_engine_only_rounding(problem, policy, episodes):
    population = js.random_params(policy, KEY, np.arange(37))
    simulate = partial(js.simulate, problem, policy, population, KEY, episodes)
    whole = {engine: simulate(engine=engine) for engine in ("fused", "xla")}
    np.testing.assert_allclose(whole["fused"], whole["xla"], rtol=1e-5, atol=1e-6)
    for chunk_size, engine in product((1, 16, 120), whole):
        np.testing.assert_array_equal(simulate(chunk_size=chunk_size, engine=engine), whole[engine])


def test_a_population_can_be_given_in_parts():
    whole = js.simulate(SORTER, GRID, js.random_params(GRID, KEY, np.arange(37)), KEY, 100)
    tail = js.random_params(GRID, KEY, np.arange(30, 37))
    part = js.simulate(SORTER, GRID, tail, KEY, 100, first_member=30)
    np.testing.assert_array_equal(part, np.array(whole)[:, 30:])


def test_the_first_member_runs_the_episodes_of_rollout():
    params = js.random_params(GRID, KEY)
    means = js.simulate(SORTER, GRID, params[None], KEY, 301)
    expected = js.rollout(SORTER, GRID, params, KEY, 301).means()
    np.testing.assert_allclose(np.ravel(means), expected, rtol=1e-5)


def test_long_runs_do_not_drift_in_float32():
    shares = []
    stopping = np.full((1, 5, 5), -40.0)
    means = js.simulate(
        SORTER, GRID, stopping, KEY, 10**7, chunk_size=50_000, progress=shares.append
    )
    assert means.time[0] == pytest.approx(0.1, rel=1e-5)
    assert js.rate(means)[0] == pytest.approx(BY_THETA[-40.0][0.1], rel=1e-3)
    assert 0 < shares[0] < shares[-1] == 1


def test_random_parameters_follow_the_prior():
    params = js.random_params(js.Band(2), KEY, np.arange(20_000))
    assert stats.kstest(params["low"][:, 0], stats.norm(-1, 0.7).cdf).pvalue > 1e-3
    assert stats.kstest(params["high"][:, 1], stats.norm(1, 0.7).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(params["low"].T)[0, 1]) < 0.03


@pytest.mark.parametrize(
    ("population", "episodes", "message"),
    [
        (np.zeros((5, 5)), 10, "for one policy"),
        (np.zeros((0, 5, 5)), 10, "first axis"),
        (np.zeros((2, 5, 5)), 0, "episodes"),
        (np.zeros((2, 5, 5)), 2**40, "episodes"),
    ],
)
def test_bad_arguments_are_refused(population, episodes, message):
    with pytest.raises(js.InputError, match=message):
        js.simulate(SORTER, GRID, population, KEY, episodes)

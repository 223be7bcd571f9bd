import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxstop as js
from tests.oracles import assert_mean_is, random_traces

KEY = jax.random.key(0)
SORTER, GRID = js.MailSorter(), js.SigmoidGrid()
THETA = np.random.default_rng(0).normal(size=(5, 5))
ESTIMATORS = [js.score_function, js.stage_baseline, js.exact_sum]
ON_TABLES = {
    "band": (js.Band(3, sharpness=2.0), {"lengths": [3, 3, 2, 3], "answers": 2}),
    "logistic": (js.Logistic(2, stages=2), {"lengths": [12, 1, 4]}),
    "mlp": (js.MLP(2, width=3), {"lengths": [4, 2, 5]}),
}


def gradients(value, params, count):
    def flat(key):
        return ravel_pytree(jax.grad(value)(params, key))[0]

    return np.asarray(jax.jit(jax.vmap(flat))(jax.random.split(KEY, count)))


def finite_differences(function, params):
    point, unravel = ravel_pytree(params)
    steps = 1e-6 * np.eye(len(point))
    return [(function(unravel(point + h)) - function(unravel(point - h))) / 2e-6 for h in steps]


def test_the_closed_forms_gradient_matches_finite_differences(float64):
    def exact(params):
        return SORTER.exact_rate(GRID, params)

    np.testing.assert_allclose(
        jax.grad(exact)(THETA).ravel(), finite_differences(exact, THETA), atol=1e-8
    )


@pytest.mark.parametrize("family", ON_TABLES)
def test_the_exact_gradient_matches_finite_differences(float64, family):
    policy, shape = ON_TABLES[family]
    value = js.value_function(js.Table(random_traces(**shape), 0.5), policy)
    params = js.random_params(policy, KEY)
    truth = finite_differences(lambda params: value(params, KEY), params)
    assert np.abs(truth).max() > 1e-3
    np.testing.assert_allclose(gradients(value, params, 1)[0], truth, atol=1e-8)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("overhead", [0.1, 5.0])
def test_the_mean_estimate_is_the_gradient_of_the_rate(estimator, overhead):
    problem = js.MailSorter(overhead)
    value = js.value_function(problem, GRID, js.rate, estimator, 10_000)
    truth = jax.grad(problem.exact_rate, 1)(GRID, THETA)
    assert_mean_is(gradients(value, THETA, 200), truth.ravel())


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("family", ON_TABLES)
def test_under_a_price_even_tiny_batches_are_unbiased(estimator, family):
    policy, shape = ON_TABLES[family]
    table, params = js.Table(random_traces(**shape), 0.5), js.random_params(policy, KEY)
    truth = gradients(js.value_function(table, policy, js.price(0.3)), params, 1)[0]
    value = js.value_function(table, policy, js.price(0.3), estimator, 3)
    assert_mean_is(gradients(value, params, 100_000), truth)


def test_the_score_function_is_the_papers_formula():
    shown = [0.1, 0.5, 0.9]  # one instance, so an episode's length tells its whole path
    table = js.Table(js.Traces.from_arrays([shown], [1, 2, 4], [[0.2, 0.9, 1]]), 0.5)
    policy, theta = js.SigmoidGrid(3), THETA[:3]
    reward, time, stages = js.rollout(table, policy, theta, KEY, 10)
    assert len(np.unique(stages)) > 1
    estimate = np.zeros_like(theta)
    for r, t, length in zip(reward, time, stages.astype(int), strict=True):
        for k in range(min(length, 2)):
            cell = k, int(shown[k] * 5)
            score = (k < length - 1) - jax.nn.sigmoid(theta[cell])
            estimate[cell] += (r / time.mean() - reward.mean() * t / time.mean() ** 2) * score / 10
    value = js.value_function(table, policy, js.rate, js.score_function, 10)
    assert value(theta, KEY) == pytest.approx(reward.mean() / time.mean())
    np.testing.assert_allclose(jax.grad(value)(theta, KEY), estimate, atol=1e-6)


@pytest.mark.slow
def test_each_estimator_has_less_variance_than_the_last():
    values = [js.value_function(SORTER, GRID, js.rate, each, 100) for each in ESTIMATORS]
    paper, baseline, exact = (gradients(value, THETA, 2000).var(0).sum() for value in values)
    assert paper > 1.1 * baseline > 2 * exact


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("theta", [-200.0, 200.0])
def test_a_saturated_policy_has_a_zero_gradient(estimator, theta):
    value = js.value_function(SORTER, GRID, js.rate, estimator, 100)
    np.testing.assert_allclose(jax.grad(value)(jnp.full((5, 5), theta), KEY), 0, atol=1e-20)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_estimators_lower_for_cuda(estimator):
    value = js.value_function(SORTER, GRID, js.rate, estimator, 10)
    exported = jax.export.export(jax.jit(jax.grad(value)), platforms=["cuda"])(THETA, KEY)
    assert exported.out_avals[0].shape == (5, 5)
    assert "callback" not in exported.mlir_module()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_using_part_of_a_batch_is_the_same_as_drawing_that_part(estimator):
    problem, policy, key = js.MailSorter(), js.SigmoidGrid(), jax.random.key(3)

    def rate(params, episodes, **options):
        return js.rate(estimator(problem, policy, params, key, episodes, **options))

    params, both = js.random_params(policy, key), jax.value_and_grad(rate)
    found, expected = both(params, 12, used=5), both(params, 5)
    np.testing.assert_allclose(ravel_pytree(found)[0], ravel_pytree(expected)[0], 1e-4, 1e-5)

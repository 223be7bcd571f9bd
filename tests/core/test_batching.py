import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstop as js

policy, KEY = js.SigmoidGrid(), jax.random.key(0)
RUNS, EPISODES = 7, 4  # more runs than episodes, so the axes change places


def value(estimator, params, overhead, key):
    return js.rate(estimator(js.MailSorter(overhead), policy, params, key, EPISODES))


@pytest.mark.parametrize("estimator", [js.score_function, js.stage_baseline, js.exact_sum])
@pytest.mark.parametrize("axes", [(0, 0, 0), (None, None, 0)], ids=["all", "keys"])
def test_vmapped_runs_equal_a_loop_over_them(estimator, axes):
    runs = js.random_params(policy, KEY, np.arange(RUNS)), jnp.linspace(0.1, 3, RUNS)
    runs = [x if axis == 0 else x[0] for x, axis in zip(runs, axes, strict=False)]
    runs.append(jax.random.split(KEY, RUNS))
    both = jax.jit(jax.value_and_grad(lambda *run: value(estimator, *run), (0, 1)))
    together = jax.vmap(both, axes)(*runs)
    for run in range(RUNS):
        alone = both(*(x[run] if axis == 0 else x for x, axis in zip(runs, axes, strict=True)))
        for ours, theirs in zip(jax.tree.leaves(together), jax.tree.leaves(alone), strict=True):
            np.testing.assert_allclose(ours[run], theirs, rtol=1e-3, atol=1e-5)


def test_a_gradient_taken_outside_nested_vmaps_is_that_of_plain_expectations():
    params, keys = js.random_params(policy, KEY, np.arange(RUNS)), jax.random.split(KEY, 2)

    def gradient(estimator):
        over_runs = jax.vmap(lambda x, key: value(estimator, x, 0.5, key), (0, None))
        return jax.jit(jax.grad(lambda x: jax.vmap(over_runs, (None, 0))(x, keys).sum()))(params)

    plain = gradient(lambda *arguments: js.expectation(*arguments).means())
    np.testing.assert_allclose(gradient(js.exact_sum), plain, rtol=1e-3, atol=1e-6)


def test_a_users_functions_may_close_over_what_is_vmapped_and_differentiated():
    def mean_time(cost, extra):
        def step(state, stage):
            return state, js.Stage(state[0], cost + extra, reward=1.0)

        problem = js.Simulator(lambda uniforms: uniforms, step, stages=2, uniforms=1)
        return js.exact_sum(problem, policy, policy.prior().mean, KEY, EPISODES).time

    times, slopes = jax.vmap(jax.value_and_grad(mean_time))(jnp.ones(RUNS), jnp.arange(RUNS))
    np.testing.assert_allclose(times, 1.5 * (1 + np.arange(RUNS)))
    np.testing.assert_allclose(slopes, 1.5)


@pytest.mark.parametrize(
    "derivative",
    [jax.jacfwd, jax.hessian, lambda f: jax.grad(lambda x: (jax.grad(f)(x) ** 2).sum())],
    ids=["forward", "hessian", "reverse twice"],
)
def test_every_derivative_of_a_short_batch_is_that_of_plain_expectations(derivative):
    small, keys = js.Logistic(1), jax.random.split(KEY, RUNS)

    def by_run(estimator):
        def run(key):
            def rate(x):
                params = {"weights": x[None, :1], "bias": x[1:]}
                return js.rate(estimator(js.MailSorter(stages=3), small, params, key, EPISODES))

            return derivative(rate)(jnp.array([0.5, -1.0]))

        return jax.jit(jax.vmap(run))(keys), jax.jit(run)(keys[0])

    (together, alone), (plain, _) = (
        by_run(js.exact_sum),
        by_run(lambda *x: js.expectation(*x).means()),
    )
    np.testing.assert_allclose(together, plain, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(alone, plain[0], rtol=1e-3, atol=1e-5)

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxstop as js

KEY = jax.random.key(0)


@pytest.mark.slow
def test_batches_grow_as_it_climbs_and_the_cap_ends_it():
    problem, policy = js.MailSorter(), js.SigmoidGrid()
    rule = partial(js.sample_until_certain, problem, policy, cap=400_000)
    run = js.adaptive_dga(rule, optax.adam(0.5), np.zeros((5, 5)), KEY, 50)
    steps = int(run.steps)
    assert run.status == js.Status.CAP_REACHED
    assert 5 * run.episodes[0] < run.episodes[steps] == 400_000
    assert np.all(np.diff(run.values[: steps + 1]) > 0)
    assert not run.episodes[steps + 1 :].any()
    np.testing.assert_allclose(problem.exact_rate(policy, run.params), run.values[steps], rtol=0.01)
    assert run.values[steps] > 6


def certain_below(limit, otherwise):
    def rule(x, key):
        status = jnp.where(x < limit, js.Status.CERTAIN, otherwise)
        return js.BoundedGradient(jnp.ones(()), jnp.zeros(()), x, jnp.array(7), status)

    return rule


def test_only_certain_estimates_are_followed():
    def run(limit):
        return js.adaptive_dga(certain_below(limit, js.Status.CAP_REACHED), optax.sgd(1), 0, KEY, 5)

    runs = jax.vmap(run)(jnp.array([0, 3, 9]))
    assert runs.params.tolist() == runs.steps.tolist() == [0, 3, 5]
    assert runs.status.tolist() == [js.Status.CAP_REACHED] * 2 + [js.Status.CERTAIN]


def test_a_sample_out_of_range_is_an_error():
    with pytest.raises(js.InputError, match="reward was outside"):
        js.adaptive_dga(certain_below(2, js.Status.REWARD_OUT_OF_RANGE), optax.sgd(1), 0, KEY, 5)

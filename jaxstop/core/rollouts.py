"""The outcomes of one policy on a batch of instances.

`rollout` samples the policy's choices, and `expectation` sums over them. Both map the functions of
`episode`, and give a result for each instance, where the estimators give means.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxstop.core.bits import Address, seed_from
from jaxstop.core.episode import Outcome, expect_drawn_episode, expect_episode, sample_episode
from jaxstop.core.params import check_params, nan_if_diverged, with_float_params
from jaxstop.core.problem import Problem
from jaxstop.errors import InputError, require_count
from jaxstop.policies import Params, Policy


def _drawn(
    episode: Callable[[Address], Outcome], params: Params, key: PRNGKeyArray, count: int
) -> Outcome:
    """Stack the outcomes of `count` calls of `episode`, each with its own draws from `key`."""
    seed = seed_from(key)
    outcome = jax.vmap(lambda index: episode(Address(seed, 0, index)))(jnp.arange(count))
    return _spoiled_if_diverged(outcome, params)


def _spoiled_if_diverged(outcome: Outcome, params: Params) -> Outcome:
    """Return the outcome, with every field set to NaN if any parameter is NaN."""
    return Outcome(*(field + nan_if_diverged(params) for field in outcome))


@with_float_params
@partial(jax.jit, static_argnames="episodes")
def rollout(
    problem: Problem, policy: Policy, params: Params, key: PRNGKeyArray, episodes: int
) -> Outcome:
    """Run a policy on random instances, sampling each of its choices.

    Args:
        problem: The staged computation to run.
        policy: A policy that fits the problem.
        params: The policy's parameters.
        key: The PRNG key for the instances and the policy's choices.
        episodes: The number of instances to draw.

    Returns:
        The reward, the time and the stages of each episode.

    Examples:
        >>> from jaxstop import MailSorter, SigmoidGrid
        >>> stop_at_once = jnp.full((5, 5), -40.0)
        >>> rollout(MailSorter(), SigmoidGrid(), stop_at_once, jax.random.key(0), 3).stages.tolist()
        [1.0, 1.0, 1.0]
    """
    require_count("episodes", episodes)
    check_params(policy, params)
    return _drawn(lambda at: sample_episode(problem, policy, params, at)[0], params, key, episodes)


@with_float_params
@partial(jax.jit, static_argnames="episodes")
def expectation(
    problem: Problem,
    policy: Policy,
    params: Params,
    key: PRNGKeyArray | None = None,
    episodes: int | None = None,
) -> Outcome:
    """Compute the expected outcome on each instance, summed exactly over the policy's choices.

    Args:
        problem: The staged computation to run.
        policy: A policy that fits the problem.
        params: The policy's parameters.
        key: The PRNG key for the instances, which are those that `rollout` draws from it.
        episodes: The number of instances to draw. With None it takes all of a table's, in order,
            and their means are `.means(table.instance_weights)`.

    Returns:
        The expected reward, time and stages of each instance.
    """
    check_params(policy, params)

    def expect(instance: Any, stages: int) -> Outcome:
        outcome = expect_episode(problem, policy, params, instance, stages)
        return _spoiled_if_diverged(outcome, params)

    if episodes is not None:
        require_count("episodes", episodes)
        if key is None:
            raise InputError("Drawing `episodes` instances needs a `key`.")
        return _drawn(partial(expect_drawn_episode, problem, policy, params), params, key, episodes)
    buckets = problem.buckets
    parts = [jax.vmap(partial(expect, stages=b.stages))(b.instances) for b in buckets]
    if len(parts) == 1:
        return parts[0]
    order = jnp.concatenate([bucket.instances for bucket in buckets])
    places = jnp.arange(len(order), dtype=order.dtype)
    position = jnp.zeros_like(order).at[order].set(places, unique_indices=True)
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves)[position], *parts)

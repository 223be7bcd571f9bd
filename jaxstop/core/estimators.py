"""Estimators of (E[r], E[T]) whose derivatives are estimates too.

Each returns `Means`, so `jax.grad` of any objective of its result estimates that objective's
gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxstop.core.batching import MOST_IN_SHORT_BATCH, summarise_episodes
from jaxstop.core.bits import Address, seed_from
from jaxstop.core.episode import Outcome, Path, expect_drawn_episode, sample_episode
from jaxstop.core.objectives import Means, Objective, rate
from jaxstop.core.params import check_params, nan_if_diverged, with_float_params
from jaxstop.core.problem import Problem
from jaxstop.core.rollouts import expectation
from jaxstop.errors import require_count
from jaxstop.policies import Params, Policy

Estimator: TypeAlias = Callable[..., Means]
ValueFunction: TypeAlias = Callable[[Params, PRNGKeyArray], Array]


@with_float_params
@partial(jax.jit, static_argnames="episodes")
def score_function(
    problem: Problem, policy: Policy, params: Params, key: PRNGKeyArray, episodes: int
) -> Means:
    """The batch's means r̂ and T̂, with the gradients mean(r s) and mean(T s).

    s is the gradient of an episode's log-probability. Through `rate` this gives the estimate of
    Póczos et al. (2009, section 3.1): Ĝ = mean((r / T̂ − r̂ T / T̂²) s).

    Args:
        problem: Any.
        policy: One that fits the problem.
        params: Its parameters.
        key: For the instances and the policy's choices.
        episodes: How many to draw.

    Returns:
        The batch's means, with those gradients attached.
    """

    def summary(episodes: tuple[Outcome, Path]) -> Means:
        outcome, path = episodes
        weights = Means(outcome.reward[:, None], outcome.time[:, None])
        return _with_score_gradient(outcome, weights, path.log_probability)

    return _estimate(sample_episode, summary, problem, policy, params, key, episodes)


@with_float_params
@partial(jax.jit, static_argnames="episodes")
def stage_baseline(
    problem: Problem, policy: Policy, params: Params, key: PRNGKeyArray, episodes: int
) -> Means:
    """`score_function` with less variance.

    Each decision is credited with the reward and the time still to come, less their means over
    the other episodes that reached its stage. Leaving its own episode out adds no bias.

    Args:
        problem: Any.
        policy: One that fits the problem.
        params: Its parameters.
        key: For the instances and the policy's choices.
        episodes: How many to draw.

    Returns:
        The batch's means, with those gradients attached.
    """

    def summary(episodes: tuple[Outcome, Path]) -> Means:
        outcome, path = episodes
        reward = outcome.reward[:, None]
        time_to_come = jax.lax.cumsum(path.cost, axis=1, reverse=True) - path.cost
        batch_reward = _mean_of_others(reward, path.reached[:, :1], otherwise=0)
        weights = Means(
            reward - _mean_of_others(reward, path.reached, otherwise=batch_reward),
            time_to_come - _mean_of_others(time_to_come, path.reached, otherwise=0),
        )
        return _with_score_gradient(outcome, weights, path.log_probability)

    return _estimate(sample_episode, summary, problem, policy, params, key, episodes)


@with_float_params
@partial(jax.jit, static_argnames="episodes")
def exact_sum(
    problem: Problem,
    policy: Policy,
    params: Params,
    key: PRNGKeyArray | None = None,
    episodes: int | None = None,
) -> Means:
    """The means of `expectation`, which have no noise from the policy's own choices.

    Args:
        problem: Any.
        policy: One that fits the problem.
        params: Its parameters.
        key: For the instances.
        episodes: How many to draw. With None it takes all of a table's, and so has no noise at all.

    Returns:
        E[r] and E[T].
    """
    if key is None or episodes is None:
        return expectation(problem, policy, params, key, episodes).means(problem.instance_weights)
    return _estimate(expect_drawn_episode, _means, problem, policy, params, key, episodes)


def value_function(
    problem: Problem,
    policy: Policy,
    objective: Objective = rate,
    estimator: Estimator = exact_sum,
    episodes: int | None = None,
) -> ValueFunction:
    """Bind the parts into the function that optimisers climb.

    Args:
        problem: Any.
        policy: One that fits the problem.
        objective: Any function of `Means`.
        estimator: `exact_sum`, `score_function` or `stage_baseline`.
        episodes: Drawn for each value. With None, `exact_sum` takes all of a table.

    Returns:
        `(params, key) → value`, whose `jax.grad` estimates the objective's gradient.
    """
    return lambda params, key: objective(estimator(problem, policy, params, key, episodes))


def _estimate(
    episode: Callable[[Problem, Policy, Params, Address], Any],
    summary: Callable[[Any], Means],
    problem: Problem,
    policy: Policy,
    params: Params,
    key: PRNGKeyArray,
    episodes: int,
) -> Means:
    require_count("episodes", episodes)
    check_params(policy, params)
    seed = seed_from(key)
    means = summarise_episodes(
        lambda index: episode(problem, policy, params, Address(seed, 0, index)), summary, episodes
    )
    return Means(*(mean + nan_if_diverged(params) for mean in means))


def _means(outcome: Outcome) -> Means:
    count = len(outcome.time)
    if count > MOST_IN_SHORT_BATCH:
        return Means(outcome.reward.mean(axis=0), outcome.time.mean(axis=0))
    # XLA's CPU backend would fuse the selects behind a sum into it, and run them slowly.
    return Means(*(jnp.dot(jnp.ones(count), x, precision="highest") / count for x in outcome[:2]))


@jax.custom_jvp
def _zero_with_gradient_of(values: Array) -> Array:
    return jnp.zeros_like(values)


_zero_with_gradient_of.defjvps(lambda tangent, *_: tangent)


def _with_score_gradient(
    outcome: Outcome, weights: Means, log_probability: Float[Array, "episodes stages *runs"]
) -> Means:
    def correction(weight: Array) -> Array:
        return _zero_with_gradient_of((stop_gradient(weight) * log_probability).sum(1).mean(0))

    return jax.tree.map(lambda mean, weight: mean + correction(weight), _means(outcome), weights)


def _mean_of_others(
    values: Array, included: Bool[Array, "episodes stages"], otherwise: ArrayLike
) -> Float[Array, "episodes stages"]:
    values, counts = jnp.where(included, values, 0), included.astype(float)
    others = counts.sum(axis=0, keepdims=True) - counts
    mean = (values.sum(axis=0, keepdims=True) - values) / jnp.maximum(others, 1)
    return jnp.where(others > 0, mean, otherwise)

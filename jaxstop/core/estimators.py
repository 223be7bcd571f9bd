"""Differentiable estimators of a policy's mean reward E[r] and mean time E[T].

Each runs a batch of episodes and returns `Means` whose derivatives are estimates too. So `jax.grad`
of any objective of the result estimates that objective's gradient. `value_function` binds an
estimator and an objective into the function that `jaxstop.optim` maximises.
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
    problem: Problem,
    policy: Policy,
    params: Params,
    key: PRNGKeyArray,
    episodes: int,
    *,
    used: ArrayLike | None = None,
) -> Means:
    """Estimate E[r] and E[T], and their gradients by the score-function (REINFORCE) method.

    The values are the batch's means r̂ and T̂, and their gradients are mean(r s) and mean(T s).

    The score s is the gradient of an episode's log-probability. Through `rate` this gives the
    estimate of Póczos et al. (2009, section 3.1): Ĝ = mean((r / T̂ − r̂ T / T̂²) s).

    Args:
        problem: The staged computation to run.
        policy: A stochastic policy that fits the problem.
        params: The policy's parameters.
        key: The PRNG key for the instances and the policy's choices.
        episodes: The number of episodes to draw.
        used: How many of those count, as for `exact_sum`.

    Returns:
        The batch's mean reward and time, whose derivatives in `params` are the gradient estimates.
    """

    def summary(episodes: tuple[Outcome, Path]) -> Means:
        outcome, path = episodes
        weights = Means(outcome.reward[:, None], outcome.time[:, None])
        return _with_score_gradient(outcome, weights, path.log_probability)

    return _estimate(sample_episode, summary, problem, policy, params, key, episodes, used)


@with_float_params
@partial(jax.jit, static_argnames="episodes")
def stage_baseline(
    problem: Problem,
    policy: Policy,
    params: Params,
    key: PRNGKeyArray,
    episodes: int,
    *,
    used: ArrayLike | None = None,
) -> Means:
    """Estimate E[r], E[T] and their gradients, with a baseline for each stage to reduce variance.

    This is the method of `score_function`, with leave-one-out baselines.

    Each decision is credited with the reward and the time still to come, less their means over the
    other episodes that reached its stage. Leaving its own episode out adds no bias.

    Args:
        problem: The staged computation to run.
        policy: A stochastic policy that fits the problem.
        params: The policy's parameters.
        key: The PRNG key for the instances and the policy's choices.
        episodes: The number of episodes to draw.
        used: How many of those count, as for `exact_sum`.

    Returns:
        The batch's mean reward and time, whose derivatives in `params` are the gradient estimates.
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

    return _estimate(sample_episode, summary, problem, policy, params, key, episodes, used)


@with_float_params
@partial(jax.jit, static_argnames="episodes")
def exact_sum(
    problem: Problem,
    policy: Policy,
    params: Params,
    key: PRNGKeyArray | None = None,
    episodes: int | None = None,
    *,
    used: ArrayLike | None = None,
) -> Means:
    """Estimate E[r] and E[T] by summing exactly over the policy's choices on each instance.

    These are the means of `expectation`. Only the draw of the instances adds noise, but every stage
    of each instance must be run.

    Args:
        problem: The staged computation to run.
        policy: A policy that fits the problem.
        params: The policy's parameters.
        key: The PRNG key for the instances.
        episodes: The number of instances to draw. With None it takes all of a table's, and so has
            no noise at all.
        used: If given, only the first so many of the drawn `episodes` count. It may be traced, so
            that batches of different sizes share a compilation.

    Returns:
        The mean reward and time, which are differentiable in `params`.
    """
    if key is None or episodes is None:
        return expectation(problem, policy, params, key, episodes).means(problem.instance_weights)
    return _estimate(expect_drawn_episode, _means, problem, policy, params, key, episodes, used)


def value_function(
    problem: Problem,
    policy: Policy,
    objective: Objective = rate,
    estimator: Estimator = exact_sum,
    episodes: int | None = None,
) -> ValueFunction:
    """Combine a problem, a policy, an objective and an estimator into a function to maximise.

    Args:
        problem: The staged computation to run.
        policy: A policy that fits the problem.
        objective: Any function from `Means` to a scalar.
        estimator: `exact_sum`, `score_function` or `stage_baseline`.
        episodes: The number of episodes to draw for each value. With None, `exact_sum` takes all of
            a table.

    Returns:
        A function `(params, key) → value`, whose `jax.grad` estimates the objective's gradient.

    Examples:
        >>> from jaxstop import MailSorter, SigmoidGrid
        >>> value = value_function(MailSorter(), SigmoidGrid(), episodes=64)
        >>> jax.grad(value)(jnp.zeros((5, 5)), jax.random.key(0)).shape
        (5, 5)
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
    used: ArrayLike | None,
) -> Means:
    """Estimate a policy's mean reward and time, by running `episode` `episodes` times.

    Each call gets its own random numbers from `key`, and `summary` reduces the stacked results to
    the two means. They are NaN if any parameter is. Episodes past `used` are set to zeros.
    """
    require_count("episodes", episodes)
    check_params(policy, params)
    seed = seed_from(key)

    def run(index: Array) -> Any:
        found = episode(problem, policy, params, Address(seed, 0, index))
        if used is None:
            return found
        return jax.tree.map(lambda x: jnp.where(index < used, x, jnp.zeros_like(x)), found)

    means = summarise_episodes(run, summary, episodes)
    if used is not None:
        means = Means(*(mean * jnp.divide(episodes, used) for mean in means))
    return Means(*(mean + nan_if_diverged(params) for mean in means))


def _means(outcome: Outcome) -> Means:
    """Average the reward and the time over the first axis, which holds the episodes."""
    count = len(outcome.time)
    if count > MOST_IN_SHORT_BATCH:
        return Means(outcome.reward.mean(axis=0), outcome.time.mean(axis=0))
    # XLA's CPU backend would fuse the selects behind a sum into it, and run them slowly.
    return Means(*(jnp.dot(jnp.ones(count), x, precision="highest") / count for x in outcome[:2]))


@jax.custom_jvp
def _zero_with_gradient_of(values: Array) -> Array:
    """Return zeros that have the derivative of `values`, to attach a gradient to another value."""
    return jnp.zeros_like(values)


_zero_with_gradient_of.defjvps(lambda tangent, *_: tangent)


def _with_score_gradient(
    outcome: Outcome, weights: Means, log_probability: Float[Array, "episodes stages *runs"]
) -> Means:
    """Return the batch's means, with score-function gradients attached.

    The gradient of each mean is the average over episodes of Σ weight · ∇ log-probability, summed
    over the stages. `weights` holds one array for the reward and one for the time.
    """

    def correction(weight: Array) -> Array:
        return _zero_with_gradient_of((stop_gradient(weight) * log_probability).sum(1).mean(0))

    return jax.tree.map(lambda mean, weight: mean + correction(weight), _means(outcome), weights)


def _mean_of_others(
    values: Array, included: Bool[Array, "episodes stages"], otherwise: ArrayLike
) -> Float[Array, "episodes stages"]:
    """Compute a leave-one-out baseline: each stage's mean over the other `included` episodes.

    Where no other episode is included, the result is `otherwise`.
    """
    values, counts = jnp.where(included, values, 0), included.astype(float)
    others = counts.sum(axis=0, keepdims=True) - counts
    mean = (values.sum(axis=0, keepdims=True) - values) / jnp.maximum(others, 1)
    return jnp.where(others > 0, mean, otherwise)

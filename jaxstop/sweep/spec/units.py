"""An objective in the problem's own units, so that training does not depend on the user's."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstop.core.objectives import Means, Objective, rate
from jaxstop.core.problem import Problem
from jaxstop.core.rollouts import expectation
from jaxstop.policies import Policy

_EPISODES = 256


def typical_sizes(problem: Problem, policy: Policy) -> Means:
    """Of the reward and the time, under the prior's mean. One that is 0 there counts as 1."""
    outcome = expectation(problem, policy, policy.prior().mean, jax.random.key(0), _EPISODES)
    return Means(*(_or_one(jnp.abs(values).mean()) for values in (outcome.reward, outcome.time)))


def in_natural_units(objective: Objective, typical: Means) -> tuple[Objective, Array]:
    """The objective divided by its unit, and that unit: the worth of a typical reward and time."""
    if objective is rate:  # apart, the two stay within float32
        unit = typical.reward / typical.time
        return lambda means: rate(jax.tree.map(jnp.divide, means, typical)), unit
    slopes = jax.grad(objective)(typical)
    unit = _or_one(jnp.abs(slopes.reward * typical.reward) + jnp.abs(slopes.time * typical.time))
    return lambda means: objective(means) / unit, unit


def _or_one(size: Array) -> Array:
    return jnp.where(jnp.isfinite(size) & (size > 0), size, 1.0)

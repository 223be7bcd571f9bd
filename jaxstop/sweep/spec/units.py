"""Scaling an objective to about unit size, so that training does not depend on the user's units.

Its *natural unit* is the worth of a typical reward and a typical time. A `Recipe` divides by that,
so the same learning rate serves for seconds and for nanoseconds.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxstop.core.objectives import Means, Objective, rate
from jaxstop.core.problem import Problem
from jaxstop.core.rollouts import expectation
from jaxstop.policies import Policy

_EPISODES = 256


def typical_sizes(problem: Problem, policy: Policy) -> Means:
    """Estimate a policy's mean absolute reward and time, with its parameters at the prior's mean.

    They serve as scales, so one that is 0 is replaced by 1.
    """
    outcome = expectation(problem, policy, policy.prior().mean, jax.random.key(0), _EPISODES)
    return Means(*(_or_one(jnp.abs(values).mean()) for values in (outcome.reward, outcome.time)))


def in_natural_units(objective: Objective, typical: Means) -> tuple[Objective, Array]:
    """Rescale an objective to be of order 1, and return it with the scale that it was divided by.

    `typical` is a typical reward r and time T. For the rate, the scale is r / T. For any other
    objective f, it is |r ∂f/∂r| + |T ∂f/∂T| at those values.
    """
    if objective is rate:  # apart, the two stay within float32
        unit = typical.reward / typical.time
        return lambda means: rate(jax.tree.map(jnp.divide, means, typical)), unit
    slopes = jax.grad(objective)(typical)
    unit = _or_one(jnp.abs(slopes.reward * typical.reward) + jnp.abs(slopes.time * typical.time))
    return lambda means: objective(means) / unit, unit


def _or_one(size: Array) -> Array:
    """Return a size, or 1 if it is not positive and finite."""
    return jnp.where(jnp.isfinite(size) & (size > 0), size, 1.0)

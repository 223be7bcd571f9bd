"""Counting the episodes that training takes, so that unlike optimisers can be given the same.

A step estimates the objective some number of times, each on a batch of episodes. That number is
known for the built-in optimisers, and counted for a user's own.
"""

from typing import Any

import jax
import numpy as np

from jaxstop.core.params import float_params
from jaxstop.errors import InputError
from jaxstop.sweep.runs.programs import stand_in_value
from jaxstop.sweep.spec.parts.own import failure
from jaxstop.sweep.spec.recipe import Recipe


def count_estimates(recipe: Recipe) -> int:
    """Count the values and gradients that an optimiser asks for in its first step."""
    policy, sizes = recipe.policy(recipe.problem(recipe.data.splits[0])), []

    def note(values: np.ndarray) -> np.ndarray:
        sizes.append(values.size)
        return np.ones_like(values)

    def counted(params: Any, key: Any) -> Any:
        seen = jax.lax.stop_gradient(value := stand_in_value(params, key))
        return value * jax.pure_callback(note, seen, seen, vmap_method="expand_dims")

    def first_step() -> Any:
        optimizer = recipe.part("optimizer").optimizer(counted, policy, False)
        return optimizer.step(optimizer.init(float_params(policy.prior().mean)), jax.random.key(0))

    try:
        jax.block_until_ready(jax.jit(first_step)())
    except InputError:
        raise
    except Exception as error:
        raise failure("the optimizer", error) from error
    return sum(sizes)


def steps_within(episodes: int, a_step: int) -> int:
    """Return the most steps that a budget of episodes pays for."""
    if not 1 <= (steps := episodes // max(a_step, 1)) <= 10**9:
        raise InputError(
            f"optimizer.episodes is {episodes:,}, and a step takes {a_step:,}. Give enough for "
            "1 to 1,000,000,000 steps."
        )
    return steps

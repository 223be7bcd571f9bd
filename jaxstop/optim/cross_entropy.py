"""The cross-entropy method, alone and with a gradient step (Póczos et al., 2009, section 3.5).

Each step draws and scores a population with `candidates`, and refits the search distribution to the
best few, which are called the *elites*.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxstop.core.estimators import ValueFunction
from jaxstop.errors import require_count, require_number
from jaxstop.optim.base import Optimizer
from jaxstop.optim.candidates import draw_candidates, score_candidates, select, spread_like
from jaxstop.policies import Params


class CrossEntropyState(NamedTuple):
    """The diagonal normal from which the cross-entropy method draws its next population."""

    params: Params
    """The mean of the search distribution."""
    variance: Params


def cross_entropy(
    value: ValueFunction,
    std: Params,
    *,
    population: int = 100,
    elites: int = 10,
    smoothing: ArrayLike = 0.9,
    min_std: ArrayLike = 0.0,
    chunk_size: int | None = None,
    sharded: bool = False,
    refine: Callable[[Params, PRNGKeyArray], Params] | None = None,
) -> Optimizer:
    """Build a cross-entropy optimiser, which refits a diagonal normal to the best of its own draws.

    The new mean and variance are smoothing × the elites' + (1 − smoothing) × the old. A step's
    value is the elites' mean.

    Args:
        value: The function `(params, key) → value` to maximise. It needs no gradient.
        std: The initial standard deviation: one number, or a tree like the parameters.
        population: The number of candidates in each step.
        elites: How many of the best are kept.
        smoothing: The weight of the elites, from 0 to 1.
        min_std: A floor on the deviation, against collapsing too early. The paper has none.
        chunk_size: A cap on how many candidates are scored at once.
        sharded: Whether to share the candidates among all the devices.
        refine: A local search, applied to each elite before the refit.

    Returns:
        An `Optimizer`, for `train`.
    """
    require_count("population", population)
    require_count("elites", elites, most=population)
    require_number("smoothing", smoothing, most=1)
    require_number("min_std", min_std)

    def init(params: Params) -> CrossEntropyState:
        return CrossEntropyState(params, jax.tree.map(jnp.square, spread_like(std, params)))

    def blend(old: Array, new: Array) -> Array:
        return old + smoothing * (new - old)

    def step(state: CrossEntropyState, key: PRNGKeyArray) -> tuple[CrossEntropyState, Array]:
        draw_key, value_key, refine_key = jax.random.split(key, 3)
        spread = jax.tree.map(lambda v: jnp.maximum(jnp.sqrt(v), min_std), state.variance)
        candidates = draw_candidates(draw_key, state.params, spread, population)
        values = score_candidates(value, candidates, value_key, chunk_size, sharded)
        best_values, ranking = jax.lax.top_k(values, elites)
        best = select(candidates, ranking)
        if refine is not None:
            best = jax.vmap(refine, in_axes=(0, None))(best, refine_key)
        mean = jax.tree.map(lambda old, x: blend(old, x.mean(axis=0)), state.params, best)
        variance = jax.tree.map(lambda old, x: blend(old, x.var(axis=0)), state.variance, best)
        return CrossEntropyState(mean, variance), best_values.mean()

    return Optimizer(init, step)


def ce_dga(
    value: ValueFunction,
    std: Params,
    step_size: ArrayLike,
    *,
    population: int = 100,
    elites: int = 10,
    smoothing: ArrayLike = 0.9,
    min_std: ArrayLike = 0.0,
    chunk_size: int | None = None,
    sharded: bool = False,
) -> Optimizer:
    """Build a cross-entropy optimiser that moves each elite along its gradient before the refit.

    This is the hybrid of `cross_entropy` and `dga` in Póczos et al. (2009, section 3.5).

    Args:
        value: The function `(params, key) → value` to maximise. It must be differentiable.
        std: The initial standard deviation: one number, or a tree like the parameters.
        step_size: The distance that each elite moves.
        population: The number of candidates in each step.
        elites: How many of the best are kept.
        smoothing: The weight of the elites, from 0 to 1.
        min_std: A floor on the deviation.
        chunk_size: A cap on how many candidates are scored at once.
        sharded: Whether to share the candidates among all the devices.

    Returns:
        An `Optimizer`, for `train`.
    """
    require_number("step_size", step_size)

    def climb(params: Params, key: PRNGKeyArray) -> Params:
        gradient, _ = ravel_pytree(jax.grad(value)(params, key))
        gradient /= jnp.abs(gradient).max()  # the squares of a saturated gradient underflow
        direction = jnp.nan_to_num(gradient / jnp.linalg.norm(gradient))
        position, unravel = ravel_pytree(params)
        return unravel(position + step_size * direction)

    return cross_entropy(
        value,
        std,
        population=population,
        elites=elites,
        smoothing=smoothing,
        min_std=min_std,
        chunk_size=chunk_size,
        sharded=sharded,
        refine=climb,
    )

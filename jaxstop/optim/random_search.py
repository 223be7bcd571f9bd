"""Random search, which keeps the best of many draws around the initial parameters.

It needs no gradient, and draws and scores its populations with `candidates`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxstop.core.estimators import ValueFunction
from jaxstop.errors import require_count
from jaxstop.optim.base import Optimizer
from jaxstop.optim.candidates import draw_candidates, score_candidates, select, spread_like
from jaxstop.policies import Params


class SearchState(NamedTuple):
    """The best parameters that a random search has found, and the fixed centre of its draws."""

    params: Params
    centre: Params


def random_search(
    value: ValueFunction,
    std: Params,
    *,
    population: int = 100,
    chunk_size: int | None = None,
    sharded: bool = False,
) -> Optimizer:
    """Build an optimiser that draws from a normal around the starting point, and keeps the best.

    The best so far is scored again beside each new population, so one lucky score cannot hold the
    lead.

    Args:
        value: The function `(params, key) → value` to maximise. It needs no gradient.
        std: The standard deviation of the draws: one number, or a tree like the parameters.
        population: The number of new candidates in each step.
        chunk_size: A cap on how many are scored at once.
        sharded: Whether to share them among all the devices.

    Returns:
        An `Optimizer`, for `train`.
    """
    require_count("population", population)

    def init(params: Params) -> SearchState:
        return SearchState(params, params)

    def step(state: SearchState, key: PRNGKeyArray) -> tuple[SearchState, Array]:
        draw_key, value_key = jax.random.split(key)
        fresh = draw_candidates(draw_key, state.centre, spread_like(std, state.centre), population)
        candidates = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), state.params, fresh)
        values = score_candidates(value, candidates, value_key, chunk_size, sharded)
        return state._replace(params=select(candidates, values.argmax())), values.max()

    return Optimizer(init, step)

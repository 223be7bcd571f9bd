"""Drawing and scoring a population of parameters, for the optimisers that search.

A population is a pytree of parameters with the candidates on the first axis of every leaf.
"""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstop.core.estimators import ValueFunction
from jaxstop.engine.devices import across_devices
from jaxstop.errors import require_number
from jaxstop.policies import Params


def spread_like(std: Params, params: Params) -> Params:
    """Broadcast standard deviations, given as one number or a pytree, to the shapes of `params`."""
    for leaf in jax.tree.leaves(std):
        require_number("std", leaf)
    return jax.tree.map(
        lambda scale, leaf: jnp.full_like(leaf, scale, float),
        jax.tree.broadcast(std, params),
        params,
    )


def draw_candidates(key: PRNGKeyArray, mean: Params, std: Params, count: int) -> Params:
    """Draw `count` sets of parameters from a diagonal normal, stacked on a new first axis."""
    centre, unravel = ravel_pytree(mean)
    noise = jax.random.normal(key, (count, centre.size), centre.dtype)
    return jax.vmap(unravel)(centre + ravel_pytree(std)[0] * noise)


def score_candidates(
    value: ValueFunction,
    candidates: Params,
    key: PRNGKeyArray,
    chunk_size: int | None,
    sharded: bool,
) -> Float[Array, " count"]:
    """Evaluate `value` for every candidate, with NaN counted as −∞.

    All get the same key (common random numbers), so that luck is shared and does not decide the
    ranking. `chunk_size` caps how many are scored at once, and `sharded` divides them among the
    devices.
    """

    def score(some: Params) -> Array:
        if chunk_size is None:
            return jax.vmap(value, in_axes=(0, None))(some, key)
        return jax.lax.map(lambda params: value(params, key), some, batch_size=chunk_size)

    values = across_devices(score, candidates) if sharded else score(candidates)
    return jnp.where(jnp.isnan(values), -jnp.inf, values)


def select(candidates: Params, index: Array | int) -> Params:
    """Take one candidate, or an array of them, from a population by index."""
    return jax.tree.map(lambda leaf: leaf[index], candidates)

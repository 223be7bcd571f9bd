"""Drawing and scoring a population, for the optimisers that search."""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstop.core.estimators import ValueFunction
from jaxstop.engine.devices import across_devices
from jaxstop.errors import require_number
from jaxstop.policies import Params


def spread_like(std: Params, params: Params) -> Params:
    """`std`, which is one number or a tree like `params`, at the full shape of `params`."""
    for leaf in jax.tree.leaves(std):
        require_number("std", leaf)
    return jax.tree.map(
        lambda scale, leaf: jnp.full_like(leaf, scale, float),
        jax.tree.broadcast(std, params),
        params,
    )


def draw_candidates(key: PRNGKeyArray, mean: Params, std: Params, count: int) -> Params:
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
    """Score all on the same key, so that luck is shared and does not decide the ranking."""

    def score(some: Params) -> Array:
        if chunk_size is None:
            return jax.vmap(value, in_axes=(0, None))(some, key)
        return jax.lax.map(lambda params: value(params, key), some, batch_size=chunk_size)

    values = across_devices(score, candidates) if sharded else score(candidates)
    return jnp.where(jnp.isnan(values), -jnp.inf, values)


def select(candidates: Params, index: Array | int) -> Params:
    return jax.tree.map(lambda leaf: leaf[index], candidates)

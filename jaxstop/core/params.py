"""Drawing, converting and checking a policy's parameters.

Parameters are a pytree of float arrays, with the shapes of the policy's prior. Rollouts, estimators
and optimisers pass what users give them through these functions.
"""

from collections.abc import Callable
from functools import wraps
from itertools import accumulate, pairwise
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxstop._util.floats import held_as_float
from jaxstop.core.bits import Address, seed_from, uniforms
from jaxstop.errors import InputError
from jaxstop.policies import Params, Policy

Function = TypeVar("Function", bound=Callable[..., Any])


def random_params(policy: Policy, key: PRNGKeyArray, members: ArrayLike = 0) -> Params:
    """Draw parameters from a policy's prior, for one policy or for a population.

    Args:
        policy: The policy whose prior to draw from.
        key: The PRNG key for the draws.
        members: The numbers of the draws. A member is the same whichever others are drawn with it.

    Returns:
        Parameters, with the shape of `members` in front.

    Examples:
        >>> from jaxstop import SigmoidGrid
        >>> random_params(SigmoidGrid(), jax.random.key(0), jnp.arange(100)).shape
        (100, 5, 5)
    """
    # Reshaped outside the jitted draw: fused with it, short last axes make it six times slower.
    return jax.tree.map(
        lambda flat, mean: flat.reshape(jnp.shape(members) + jnp.shape(mean)),
        _draw_flat(policy, key, jnp.asarray(members)),
        policy.prior().mean,
    )


@jax.jit
def _draw_flat(policy: Policy, key: PRNGKeyArray, members: Array) -> Params:
    """Draw each array of parameters from its normal prior, flattened to [*members, size]."""
    seed = ~seed_from(key)  # apart from the episodes, should the same key be used for both
    drawn = 0

    def draw(mean: Array, std: Array) -> Array:
        nonlocal drawn
        first, drawn = drawn, drawn + jnp.size(mean)
        (uniform,) = uniforms(Address(seed, members[..., None], jnp.arange(first, drawn)), 1)
        return jnp.ravel(mean) + jnp.ravel(std) * 2**0.5 * jax.lax.erf_inv(2 * uniform - 1)

    return jax.tree.map(draw, *policy.prior())


def float_params(params: Params) -> Params:
    """Convert every leaf of the parameters to a JAX array of the default float type."""
    return jax.tree.map(lambda leaf: jnp.asarray(held_as_float(leaf), float), params)


def with_float_params(jitted: Function) -> Function:
    """Wrap a jitted function so that its third argument, `params`, is first converted to floats.

    Otherwise `jit` would narrow a large integer to 32 bits.
    """

    @wraps(jitted)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "params" in kwargs:
            return jitted(
                *args, **kwargs | {"params": jax.tree.map(held_as_float, kwargs["params"])}
            )
        return jitted(*args[:2], *jax.tree.map(held_as_float, args[2:3]), *args[3:], **kwargs)

    return cast(Function, call)


def check_params(policy: Policy, params: Params) -> None:
    """Refuse parameters of the wrong shape, which JAX's clamped indexing would read in silence."""
    wanted, given = (jax.tree.map(jnp.shape, tree) for tree in (policy.prior().mean, params))
    if wanted != given:
        name = type(policy).__name__
        raise InputError(f"{name} needs parameters of shape {wanted} for one policy, not {given}.")


def nan_if_diverged(params: Params) -> Array:
    """Return NaN if any parameter is NaN, and otherwise 0.

    Callers add it to their results. A comparison with NaN is merely false, so a diverged policy's
    results would otherwise look plausible.
    """
    diverged = sum(jnp.isnan(leaf).any() for leaf in jax.tree.leaves(params))
    return jnp.where(diverged, jnp.nan, 0.0)


def keys_as_numbers(tree: Any) -> Any:
    """Replace each PRNG key in a pytree by its integer data, which NumPy and JSON can hold.

    An optimiser's state may contain such keys.
    """
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, tree)


def numbers_as_keys(tree: Any, *, like: Any) -> Any:
    """Undo `keys_as_numbers`, by restoring a PRNG key wherever the pytree `like` has one."""

    def restored(leaf: Any, old: Any) -> Any:
        return (
            jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(old)) if _is_key(old) else leaf
        )

    return jax.tree.map(restored, tree, like)


def _is_key(leaf: Any) -> bool:
    """Tell whether a leaf is a typed JAX PRNG key."""
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def unflatten(flat: Any, like: Params) -> Params:
    """Reshape a NumPy or JAX vector into parameters with the structure and shapes of `like`."""
    leaves, structure = jax.tree.flatten(like)
    ends = accumulate(map(jnp.size, leaves), initial=0)
    parts = zip(pairwise(ends), map(jnp.shape, leaves), strict=True)
    return jax.tree.unflatten(structure, (flat[a:b].reshape(shape) for (a, b), shape in parts))

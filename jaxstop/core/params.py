"""Drawing and checking a policy's parameters."""

from collections.abc import Callable
from functools import wraps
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
    """Parameters from the policy's prior.

    Args:
        policy: Any.
        key: For the draws.
        members: The numbers of the draws. A member is the same whichever others are drawn with it.

    Returns:
        Parameters, with the shape of `members` in front.

    Example:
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
    seed = ~seed_from(key)  # apart from the episodes, should the same key be used for both
    drawn = 0

    def draw(mean: Array, std: Array) -> Array:
        nonlocal drawn
        first, drawn = drawn, drawn + jnp.size(mean)
        (uniform,) = uniforms(Address(seed, members[..., None], jnp.arange(first, drawn)), 1)
        return jnp.ravel(mean) + jnp.ravel(std) * 2**0.5 * jax.lax.erf_inv(2 * uniform - 1)

    return jax.tree.map(draw, *policy.prior())


def float_params(params: Params) -> Params:
    return jax.tree.map(lambda leaf: jnp.asarray(held_as_float(leaf), float), params)


def with_float_params(jitted: Function) -> Function:
    """Make floats of its third argument, `params`, before `jit` can narrow an integer."""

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
    """0, or NaN if any parameter is. Added to results, which comparisons would leave plausible."""
    diverged = sum(jnp.isnan(leaf).any() for leaf in jax.tree.leaves(params))
    return jnp.where(diverged, jnp.nan, 0.0)


def keys_as_numbers(tree: Any) -> Any:
    """An optimiser's state may hold PRNG keys, which NumPy and JSON cannot."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, tree)


def numbers_as_keys(tree: Any, *, like: Any) -> Any:
    def restored(leaf: Any, old: Any) -> Any:
        return (
            jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(old)) if _is_key(old) else leaf
        )

    return jax.tree.map(restored, tree, like)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)

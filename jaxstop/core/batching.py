"""A summary of a batch of episodes that stays fast when many runs are vmapped around it.

`vmap` puts its axis first, which would leave a CPU's vector units with a short axis of episodes.
Here the longer axis goes last. A batching rule cannot be transposed, so the gradient has its own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

Leaves = list[Any]

MOST_IN_SHORT_BATCH = 48
"""More episodes than this fill the vector units themselves."""


def summarise_episodes(
    episode: Callable[[Any], Any], summary: Callable[[Any], Any], count: int
) -> Any:
    """`summary` of `episode(i)` for i below `count`, stacked on the first axis.

    `summary` must carry along a last axis of runs, and close over nothing that is traced.
    """
    indices = jnp.arange(count, dtype="uint32")
    if count > MOST_IN_SHORT_BATCH:
        return summary(jax.vmap(episode)(indices))
    # The rules must see all that an episode closes over, which includes a user's own functions.
    traced, shapes = jax.make_jaxpr(episode, return_shape=True)(indices[0])

    def closed(constants: Leaves, index: Any) -> Any:
        outputs = jax.core.eval_jaxpr(traced.jaxpr, constants, index)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    def summarise(episode: Callable[[Leaves, Any], Any], leaves: Leaves) -> Any:
        return summary(jax.vmap(episode, (None, 0))(leaves[:-1], leaves[-1]))

    def many_runs(runs: int, batched: list[bool], leaves: Leaves) -> Any:
        if runs <= count or batched[-1]:
            axes = [0 if each else None for each in batched]
            return jax.vmap(partial(summarise, closed), (axes,), axis_size=runs)(leaves)
        last = [-1 if each else None for each in batched[:-1]]
        return summarise(
            jax.vmap(closed, (last, None), -1, axis_size=runs),
            [
                jnp.moveaxis(x, 0, -1) if each else x
                for x, each in zip(leaves, batched, strict=True)
            ],
        )

    # With the indices as an argument, XLA sees the same episodes in the value and the gradient.
    return _with_batching_rule(partial(summarise, closed), many_runs)([*traced.consts, indices])


def _with_batching_rule(one_run: Callable, many_runs: Callable) -> Callable:
    def all_batched(result: Any) -> tuple[Any, Any]:
        return result, jax.tree.map(lambda _: True, result)

    value = custom_vmap(one_run)
    value.def_vmap(lambda runs, batched, leaves: all_batched(many_runs(runs, batched[0], leaves)))

    def pull_back(function: Callable, varied: Leaves, fixed: Leaves, cotangent: Any) -> Leaves:
        return jax.vjp(lambda varied: function(_merge(varied, fixed)), varied)[1](cotangent)[0]

    gradient = custom_vmap(partial(pull_back, one_run))

    @gradient.def_vmap
    def gradients(runs: int, batched: Any, varied: Leaves, fixed: Leaves, cotangent: Any) -> Any:
        def by_run(is_batched: bool, leaf: Any) -> Any:
            return leaf if is_batched else jnp.broadcast_to(leaf, (runs, *jnp.shape(leaf)))

        varied, cotangent = jax.tree.map(by_run, (batched[0], batched[2]), (varied, cotangent))
        function = partial(many_runs, runs, [each is None or each for each in batched[1]])
        return all_batched(pull_back(function, varied, fixed, cotangent))

    def forward(leaves: Leaves) -> tuple[Any, Any]:
        varied = [leaf.value if leaf.perturbed else None for leaf in leaves]
        fixed = [None if leaf.perturbed else leaf.value for leaf in leaves]
        return value(_merge(varied, fixed)), (varied, fixed)

    def backward(saved: tuple[Leaves, Leaves], cotangent: Any) -> tuple[Leaves]:
        cotangent = jax.tree.map(
            lambda x: jnp.zeros(x.shape, x.dtype) if isinstance(x, SymbolicZero) else x, cotangent
        )
        return (gradient(*saved, cotangent),)

    differentiable = jax.custom_vjp(lambda leaves: value(leaves))
    differentiable.defvjp(forward, backward, symbolic_zeros=True)
    return differentiable


def _merge(varied: Leaves, fixed: Leaves) -> Leaves:
    return [other if one is None else one for one, other in zip(varied, fixed, strict=True)]

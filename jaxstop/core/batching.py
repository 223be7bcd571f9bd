"""A reduction over a short batch of episodes that stays fast on XLA when many runs are vmapped.

The estimators call `summarise_episodes`. `vmap` puts its axis first, which would leave a CPU's
vector units with a short axis of episodes. Here the longer axis goes last. Derivatives are taken
before `vmap` is met, so the reduction is a JAX primitive, whose derivatives are the same primitive
with the order of the axes still open.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxstop.engine.tracing import tracing_for_xla

Leaves = list[Any]

MOST_IN_SHORT_BATCH = 48
"""More episodes than this fill the vector units themselves."""


class _Forms(NamedTuple):
    """A function from arrays to arrays, with a second version that is batched over many runs.

    It is the parameter of the JAX primitive behind `summarise_episodes`, whose `vmap` rule calls
    the batched version.
    """

    one_run: Callable[[Leaves], Leaves]
    many_runs: Callable[[int, list[bool], Leaves], Leaves]
    """Takes the number of runs, a flag for each array that has them on its first axis, and the
    arrays. Every result has the runs on its first axis."""
    result_types: tuple[Any, ...]
    transposed: "_Forms | None" = None


def summarise_episodes(
    episode: Callable[[Any], Any], summary: Callable[[Any], Any], count: int
) -> Any:
    """Compute `summary(vmap(episode)(arange(count)))`, in a form that stays fast under `vmap`.

    If the call is vmapped over many runs and has few episodes, the runs' axis is put last, where
    XLA can vectorise it. So `summary` must reduce the first axis, of episodes, and pass through any
    extra last axis. It must not close over a tracer.
    """
    indices = jnp.arange(count, dtype="uint32")
    if count > MOST_IN_SHORT_BATCH or not tracing_for_xla():
        return summary(jax.vmap(episode)(indices))
    # The rules must see all that an episode closes over, which includes a user's own functions.
    traced, shapes = jax.make_jaxpr(episode, return_shape=True)(indices[0])
    jaxpr, structure = traced.jaxpr, jax.tree.structure(shapes)

    def closed(constants: Leaves, index: Any) -> Any:
        return jax.tree.unflatten(structure, jax.core.eval_jaxpr(jaxpr, constants, index))

    def summarise(episode: Callable[[Leaves, Any], Any], leaves: Leaves) -> Any:
        return summary(jax.vmap(episode, (None, 0))(leaves[:-1], leaves[-1]))

    # With the indices as an argument, XLA sees the same episodes in the value and the gradient.
    leaves = [*traced.consts, indices]
    if traced.effects:
        return summarise(closed, leaves)
    whole, result = jax.make_jaxpr(partial(summarise, closed), return_shape=True)(leaves)

    def one_run(leaves: Leaves) -> Leaves:
        return jax.core.eval_jaxpr(whole.jaxpr, whole.consts, *leaves)

    def many_runs(runs: int, batched: list[bool], leaves: Leaves) -> Leaves:
        if runs <= count or batched[-1]:
            axes = [0 if each else None for each in batched]
            return jax.vmap(one_run, (axes,), axis_size=runs)(leaves)
        last = [-1 if each else None for each in batched[:-1]]
        pairs = zip(leaves, batched, strict=True)
        moved = [jnp.moveaxis(x, 0, -1) if each else x for x, each in pairs]
        return jax.tree.leaves(summarise(jax.vmap(closed, (last, None), -1, axis_size=runs), moved))

    forms = _Forms(one_run, many_runs, tuple(whole.out_avals))
    return jax.tree.unflatten(jax.tree.structure(result), _summary_p.bind(*leaves, forms=forms))


def _derivative(forms: _Forms, count: int, varied: list[int], mode: Callable, types: Any) -> _Forms:
    """Build the JVP or VJP of a function, in both its single-run and its batched version.

    Args:
        forms: The two versions of the function to differentiate.
        count: How many arrays it takes. The derivative takes those, and then the tangents or
            cotangents.
        varied: The positions of the arrays to differentiate with respect to.
        mode: `_push_forward` or `_pull_back`.
        types: The abstract values of the derivative's results.
    """

    def differentiate(function: Callable[[Leaves], Leaves], leaves: Leaves) -> Leaves:
        def of_varied(values: Leaves) -> Leaves:
            given = dict(zip(varied, values, strict=True))
            return list(function([given.get(place, leaves[place]) for place in range(count)]))

        return mode(of_varied, [leaves[place] for place in varied], leaves[count:])

    def many_runs(runs: int, batched: list[bool], leaves: Leaves) -> Leaves:
        wanted = [each or place in varied or place >= count for place, each in enumerate(batched)]
        leaves = [
            x if has == wants else jnp.broadcast_to(x, (runs, *jnp.shape(x)))
            for x, has, wants in zip(leaves, batched, wanted, strict=True)
        ]
        return differentiate(partial(forms.many_runs, runs, wanted[:count]), leaves)

    return _Forms(partial(differentiate, forms.one_run), many_runs, tuple(types))


def _push_forward(function: Callable, values: Leaves, tangents: Leaves) -> Leaves:
    """Compute the Jacobian-vector product of `function` at `values`."""
    return jax.jvp(function, (values,), (tangents,))[1]


def _pull_back(function: Callable, values: Leaves, cotangents: Leaves) -> Leaves:
    """Compute the vector-Jacobian product of `function` at `values`."""
    return jax.vjp(function, values)[1](cotangents)[0]


def _jvp(leaves: Sequence[Any], tangents: Sequence[Any], *, forms: _Forms) -> tuple[Leaves, Leaves]:
    """Apply the JVP rule of the JAX primitive behind `summarise_episodes`.

    The tangents come from the same primitive, bound with the derivative of the function in `forms`.
    """
    varied = [place for place, each in enumerate(tangents) if type(each) is not ad.Zero]
    derivative = partial(_derivative, forms, len(leaves), varied)
    backward = derivative(_pull_back, [jax.typeof(leaves[place]) for place in varied])
    forward = derivative(_push_forward, forms.result_types)._replace(transposed=backward)
    direction = [tangents[place] for place in varied]
    values = _summary_p.bind(*leaves, forms=forms)
    return values, _summary_p.bind(*leaves, *direction, forms=forward)


def _transpose(cotangents: Leaves, *arrays: Any, forms: _Forms) -> Leaves:
    """Apply the transpose rule of the primitive behind `summarise_episodes`, for reverse mode."""
    assert forms.transposed is not None, "only a derivative is linear"
    leaves = arrays[: -len(forms.transposed.result_types)]
    pulled = _summary_p.bind(
        *leaves, *map(ad.instantiate_zeros, cotangents), forms=forms.transposed
    )
    pairs = zip(arrays[len(leaves) :], pulled, strict=True)
    return [None] * len(leaves) + [ct if ad.is_undefined_primal(x) else None for x, ct in pairs]


def _batch(leaves: Leaves, axes: Sequence[int | None], *, forms: _Forms) -> tuple[Leaves, Leaves]:
    """Apply the `vmap` rule of the primitive behind `summarise_episodes`, by its batched form."""
    pairs = list(zip(leaves, axes, strict=True))
    runs = next(x.shape[axis] for x, axis in pairs if axis is not None)
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    results = forms.many_runs(runs, [axis is not None for axis in axes], moved)
    return results, [0] * len(results)


def _one_run(*leaves: Any, forms: _Forms) -> Leaves:
    """Evaluate or lower the primitive behind `summarise_episodes`, where it is not vmapped."""
    return forms.one_run(list(leaves))


_summary_p = Primitive("summarise_episodes")
_summary_p.multiple_results = True
_summary_p.def_impl(_one_run)
_summary_p.def_abstract_eval(lambda *_, forms: forms.result_types)
mlir.register_lowering(_summary_p, mlir.lower_fun(_one_run))
ad.primitive_jvps[_summary_p] = _jvp
ad.primitive_transposes[_summary_p] = _transpose
batching.primitive_batchers[_summary_p] = _batch

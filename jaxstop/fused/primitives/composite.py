"""Primitives that JAX itself writes with simpler ones, which the engine then translates.

The samplers that loop are JAX's own, so that a key gives the draws that it gives on XLA. JAX has no
public way to ask for them. Where a release has moved one, the program goes to XLA.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import jax

from jaxstop.fused.graph import Unsupported


def _sampler(*names: str) -> Callable[..., Any]:
    """Find a private sampler of `jax.random`, such as `_gamma_impl`, trying each name in turn."""
    module = import_module("jax._src.random.core")
    found = next(getattr(module, name) for name in names if hasattr(module, name))
    return lambda *operands, out_sharding=None, **parameters: found(*operands, **parameters)


COMPOSITES: dict[str, Callable[[Any], Callable[..., Any]]] = {
    "call_hi_primitive": lambda primitive: primitive.to_lojax,
    "random_gamma": lambda _: _sampler("_gamma_impl_local", "_gamma_impl"),
    "random_poisson": lambda _: _sampler("_poisson_impl_local"),
}
"""From the primitive, to the function that writes it out."""


def written_out(equation: Any) -> Any:
    """Expand an equation, such as a `random_gamma`, into an equivalent jaxpr of simpler primitives.

    It does so by tracing JAX's own implementation of the primitive.
    """
    shapes = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in equation.invars]
    try:
        function = COMPOSITES[equation.primitive.name](equation.primitive)
        return jax.make_jaxpr(partial(function, **equation.params))(*shapes)
    except Exception as error:
        raise Unsupported(f"the primitive `{equation.primitive.name}`") from error

"""Estimates of how much device memory a function needs, from which batches are sized.

`bytes_needed` asks XLA about a compiled program, and `intermediate_bytes` only traces one.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params


def bytes_needed(compiled: Any) -> int:
    """Return the bytes that a compiled XLA program needs for its temporaries and its results.

    The results count three times, since a caller may still hold those of the last two calls. It is
    0 if XLA gives no memory analysis.
    """
    usage = compiled.memory_analysis()
    return usage.temp_size_in_bytes + 3 * usage.output_size_in_bytes if usage else 0


def intermediate_bytes(function: Callable[..., Any], *arguments: Any) -> list[int]:
    """List the size in bytes of every value that a function computes, by tracing it.

    This compiles nothing. Most of the values are never held in memory, so their sum is no estimate.
    """
    return _sizes(jax.jit(function).trace(*arguments).jaxpr.jaxpr)


@lru_cache(256)
def _sizes(jaxpr: Jaxpr) -> list[int]:
    """List the size in bytes of each equation's outputs in a jaxpr, nested jaxprs included."""
    sizes = []
    for equation in jaxpr.eqns:
        sizes += [size for inner in jaxprs_in_params(equation.params) for size in _sizes(inner)]
        values: Any = [each.aval for each in equation.outvars]
        sizes += [math.prod(x.shape) * x.dtype.itemsize for x in values if hasattr(x, "shape")]
    return sizes

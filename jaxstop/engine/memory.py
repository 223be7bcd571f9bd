"""How much of a device's memory a function takes."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params


def bytes_needed(compiled: Any) -> int:
    """With room for its last two results, which a caller may still hold."""
    usage = compiled.memory_analysis()
    return usage.temp_size_in_bytes + 3 * usage.output_size_in_bytes if usage else 0


def intermediate_bytes(function: Callable[..., Any], *arguments: Any) -> list[int]:
    """The size of each value that it computes. This compiles nothing, and most are never kept."""
    return _sizes(jax.jit(function).trace(*arguments).jaxpr.jaxpr)


@lru_cache(256)
def _sizes(jaxpr: Jaxpr) -> list[int]:
    sizes = []
    for equation in jaxpr.eqns:
        sizes += [size for inner in jaxprs_in_params(equation.params) for size in _sizes(inner)]
        values: Any = [each.aval for each in equation.outvars]
        sizes += [math.prod(x.shape) * x.dtype.itemsize for x in values if hasattr(x, "shape")]
    return sizes

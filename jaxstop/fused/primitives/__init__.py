"""The rules by which the interpreter translates JAX's primitives, one for each that it supports.

A rule takes the primitive's operands as tensors, and names each parameter that it reads. JAX adds
primitives and parameters in most releases. One that is not known here is refused, never ignored, so
that the program goes to XLA and keeps its meaning.

`elementwise`, `layout`, `lookups`, `random` and `reductions` each give a table of rules.
`composite` has the primitives that JAX itself can rewrite in simpler ones.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from jaxstop.fused.graph import Unsupported
from jaxstop.fused.primitives import elementwise, layout, lookups, random, reductions

RULES: dict[str, Callable[..., Any]] = {
    **elementwise.RULES,
    **layout.RULES,
    **lookups.RULES,
    **random.RULES,
    **reductions.RULES,
}

_HINTS = {
    *("sharding", "out_sharding", "out_shardings", "devices", "srcs", "copy_semantics"),
    *("precision", "accuracy", "unroll", "indices_are_sorted", "unique_indices", "is_stable"),
    *("weak_type", "name", "impl", "update_consts", "branches_platforms", "ft_out"),
}
"""Parameters that steer XLA, or that say what an array's type says already."""


def parameters_for(name: str, rule: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Pick from a JAX primitive's parameters those that `rule`, the function translating it, takes.

    Any other must be None or safe to ignore, as `sharding` is, or else this raises `Unsupported`.
    """
    read = _parameter_names(rule)
    for key, value in given.items():
        if key not in read and key not in _HINTS and value is not None:
            raise Unsupported(f"the parameter `{key}` of the primitive `{name}`")
    return {key: value for key, value in given.items() if key in read}


@lru_cache(256)
def _parameter_names(rule: Callable[..., Any]) -> frozenset[str]:
    """Return the argument names of a function that translates a JAX primitive."""
    return frozenset(inspect.signature(rule).parameters)

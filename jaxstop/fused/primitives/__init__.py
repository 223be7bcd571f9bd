"""A rule for each of JAX's primitives that the engine has.

A rule takes the primitive's operands as tensors and its parameters as keywords.
"""

from collections.abc import Callable
from typing import Any

from jaxstop.fused.primitives import elementwise, layout, lookups, random, reductions

RULES: dict[str, Callable[..., Any]] = {
    **elementwise.RULES,
    **layout.RULES,
    **lookups.RULES,
    **random.RULES,
    **reductions.RULES,
}

"""The rewrites by which XLA gives a number where plain arithmetic gives a NaN or overflows.

Programs lean on them unawares, as in `log(p) * (p > 0)`, so this engine makes them too. It leaves
out those that lose a number which eager JAX gives, such as `1 - p + 1e-12` to `1 - p`.
"""

import numpy as np

from jaxstop.fused import elementary
from jaxstop.fused.graph import Node, apply, constant, convert, current, equal, flag_of, where


def _noted(result: Node, function: str, *arguments: Node) -> Node:
    """An elementary function is many nodes, in which nothing else would recognise it."""
    if result.op != "constant":  # which other expressions share
        current().known[function, result] = arguments
    return result


def _arguments(function: str, x: Node) -> tuple[Node, ...]:
    """Those of the call that gave `x`, if it was one of this function."""
    return current().known.get((function, x), ())


def exp(x: Node) -> Node:
    return _noted(elementary.exp(x), "exp", x)


def log(x: Node) -> Node:
    if exponent := _arguments("exp", x):
        return exponent[0]
    if raised := _arguments("pow", x):
        base, by = raised
        return where(equal(by, 0), 0, by * elementary.log(abs(base)))
    return elementary.log(x)


def sqrt(x: Node) -> Node:
    return abs(x.args[0]) if _is_square(x) else apply("sqrt", x)


def _is_square(x: Node) -> bool:
    return x.op == "mul" and x.args[0] is x.args[1]


def power(x: Node, y: Node) -> Node:
    y = convert(y, x.dtype)
    if y.op == "constant" and y.detail in (-1, 0, 1, 2, 3):
        return elementary.integer_power(x, int(y.detail))
    if y.op == "constant" and y.detail == 0.5 and _is_square(x):
        return sqrt(x)
    if exponent := _arguments("exp", x):
        return exp(exponent[0] * y)
    return _noted(elementary.power(x, y), "pow", x, y)


def multiply(x: Node, y: Node) -> Node:
    if constant(1, x.dtype) in (x, y):  # so a mask is still one, as a gradient needs
        return x * y
    for mask, other in ((x, y), (y, x)):
        if (kept := flag_of(mask)) is not None:
            return where(kept, other, 0)
    if exponents := _exponents(x, y):
        return exp(exponents[0] + exponents[1])
    return _scaled(y, x) if x.op == "constant" else _scaled(x, y)


def divide(x: Node, y: Node) -> Node:
    if exponents := _exponents(x, y):
        return exp(exponents[0] - exponents[1])
    if x is constant(1, x.dtype) and (exponent := _arguments("exp", y)):
        return _noted(x / y, "exp", -exponent[0])
    # XLA's rounding, which shows in whole numbers such as the draws of `geometric`.
    return _scaled(x, 1 / y) if y.op == "constant" and x.op != "constant" else x / y


def _exponents(x: Node, y: Node) -> tuple[Node, ...]:
    """Where both are exponentials."""
    found = _arguments("exp", x) + _arguments("exp", y)
    return found if len(found) == 2 else ()


def _scaled(x: Node, by: Node) -> Node:
    """Two constant factors that pull opposite ways are made one, so nothing overflows between."""
    if by.op == "constant" and x.op == "mul" and x.args[1].op == "constant":
        first, second = x.args[1].detail, by.detail
        if -np.inf < np.log(abs(first)) * np.log(abs(second)) < 0:
            return x.args[0] * (first * second)
    return x * by

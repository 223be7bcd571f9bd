"""The algebraic rewrites by which XLA gives a number where plain arithmetic gives NaN or overflows.

Programs lean on them unawares, as in `log(p) * (p > 0)`, so the elementwise rules make them too.
They leave out those that lose a number which eager JAX gives, such as `1 - p + 1e-12` to `1 - p`.
"""

import numpy as np

from jaxstop.fused import elementary
from jaxstop.fused.graph import Node, apply, constant, convert, current, equal, flag_of, where


def _noted(result: Node, function: str, *arguments: Node) -> Node:
    """Record that the node `result` is `function(*arguments)`, such as exp(x), and return it.

    Such a function expands into many nodes, so a later simplification, such as log(eˣ) = x, could
    not otherwise recognise it.
    """
    if result.op != "constant":  # which other expressions share
        current().known[function, result] = arguments
    return result


def _arguments(function: str, x: Node) -> tuple[Node, ...]:
    """Return the arguments if the node `x` is a recorded result of "exp" or "pow", or else ().

    `function` says which of the two to look for.
    """
    return current().known.get((function, x), ())


def exp(x: Node) -> Node:
    """Compute eˣ, and record x, so that expressions such as log(eˣ) can be simplified later."""
    return _noted(elementary.exp(x), "exp", x)


def log(x: Node) -> Node:
    """Compute a logarithm, with log(eˣ) rewritten as x, and log(xʸ) as y log |x|."""
    if exponent := _arguments("exp", x):
        return exponent[0]
    if raised := _arguments("pow", x):
        base, by = raised
        return where(equal(by, 0), 0, by * elementary.log(abs(base)))
    return elementary.log(x)


def sqrt(x: Node) -> Node:
    """Compute a square root, with √(x·x) rewritten as |x|."""
    return abs(x.args[0]) if _is_square(x) else apply("sqrt", x)


def _is_square(x: Node) -> bool:
    """Tell whether a node is the product of a value with itself."""
    return x.op == "mul" and x.args[0] is x.args[1]


def power(x: Node, y: Node) -> Node:
    """Compute xʸ, with small whole powers multiplied out, and (eᵃ)ʸ rewritten as exp(a·y)."""
    y = convert(y, x.dtype)
    if y.op == "constant" and y.detail in (-1, 0, 1, 2, 3):
        return elementary.integer_power(x, int(y.detail))
    if y.op == "constant" and y.detail == 0.5 and _is_square(x):
        return sqrt(x)
    if exponent := _arguments("exp", x):
        return exp(exponent[0] * y)
    return _noted(elementary.power(x, y), "pow", x, y)


def multiply(x: Node, y: Node) -> Node:
    """Multiply floats, with XLA's algebraic simplifications.

    A product with a boolean b that was converted to 0 or 1 becomes `where(b, other, 0)`, and eᵃ·eᶜ
    becomes exp(a + c).
    """
    if constant(1, x.dtype) in (x, y):  # so a mask is still one, as a gradient needs
        return x * y
    for mask, other in ((x, y), (y, x)):
        if (kept := flag_of(mask)) is not None:
            return where(kept, other, 0)
    if exponents := _exponents(x, y):
        return exp(exponents[0] + exponents[1])
    return _scaled(y, x) if x.op == "constant" else _scaled(x, y)


def divide(x: Node, y: Node) -> Node:
    """Divide floats, rewriting eᵃ/eᵇ as exp(a − b), and x / c as x · (1/c) for a constant c."""
    if exponents := _exponents(x, y):
        return exp(exponents[0] - exponents[1])
    if x is constant(1, x.dtype) and (exponent := _arguments("exp", y)):
        return _noted(x / y, "exp", -exponent[0])
    # XLA's rounding, which shows in whole numbers such as the draws of `geometric`.
    return _scaled(x, 1 / y) if y.op == "constant" and x.op != "constant" else x / y


def _exponents(x: Node, y: Node) -> tuple[Node, ...]:
    """Return (a, b) if x is eᵃ and y is eᵇ, or else an empty tuple."""
    found = _arguments("exp", x) + _arguments("exp", y)
    return found if len(found) == 2 else ()


def _scaled(x: Node, by: Node) -> Node:
    """Multiply x by `by`, rewriting (a·c)·d as a·(c·d) if c and d are constants that offset.

    That means one is above 1 in magnitude and the other below, so that c·d cannot overflow.
    """
    if by.op == "constant" and x.op == "mul" and x.args[1].op == "constant":
        first, second = x.args[1].detail, by.detail
        if -np.inf < np.log(abs(first)) * np.log(abs(second)) < 0:
            return x.args[0] * (first * second)
    return x * by

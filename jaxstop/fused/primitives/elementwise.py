"""Rules for the primitives that treat each entry alone, such as arithmetic and comparisons.

Where the machine leaves a result undefined, as in dividing an integer by 0, they give XLA's. The
mathematical functions come from `elementary` and `rewrites`.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from jaxstop.fused import elementary, rewrites
from jaxstop.fused.elementary import exp, from_libm
from jaxstop.fused.graph import (
    BOOL,
    Node,
    Unsupported,
    apply,
    bitcast,
    constant,
    convert,
    equal,
    is_nan,
    where,
)
from jaxstop.fused.tensor import Tensor, tabulate


def broadcast(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Stretch a scalar, or an array of the same rank, to `shape`."""
    if x.shape == shape:
        return x
    return x.view(shape, lambda i: (i[d] if size > 1 else 0 for d, size in enumerate(x.shape)))


def each(function: Callable[..., Node], *operands: Tensor) -> Tensor:
    """Map a scalar `function`, from graph nodes to a node, over tensors, with broadcasting."""
    shapes = {x.shape for x in operands if x.shape}
    shape = tuple(map(max, zip(*shapes, strict=True)))
    spread = [broadcast(x, shape) for x in operands]
    return tabulate(shape, lambda index: function(*[x.at(index) for x in spread]))


def combine(op: str, x: Node, y: Node) -> Node:
    """Build the binary operation `op`, such as "add" or "max", on two scalar nodes of one dtype.

    Booleans get its logical counterpart, and a product of floats is simplified as XLA would.
    """
    if op == "mul" and x.dtype.kind == "f":
        return rewrites.multiply(x, y)
    return apply(on_type(op, x.dtype), x, y)


def on_type(op: str, dtype: np.dtype) -> str:
    """Return the operation that stands for `op` on a dtype, such as "or" for adding booleans."""
    for_booleans = {"add": "or", "max": "or", "mul": "and", "min": "and"}
    return for_booleans.get(op, op) if dtype == BOOL else op


def _divide(op: str, x: Node, y: Node) -> Node:
    """Compute a quotient ("div") or a remainder ("rem"), with XLA's results for integers.

    Dividing an integer by 0, or the lowest by −1, would otherwise stop the process.
    """
    if x.dtype.kind == "f":
        return rewrites.divide(x, y) if op == "div" else apply(op, x, y)
    undefined = equal(y, 0)
    if x.dtype.kind == "i":
        undefined |= equal(x, np.iinfo(x.dtype).min) & equal(y, -1)
    by_zero = ~constant(0, x.dtype) if op == "div" else x
    return where(equal(y, 0), by_zero, apply(op, x, where(undefined, 1, y)))


def _shift(op: str, kind: str, x: Node, by: Node) -> Node:
    """Shift bits, logically if `kind` is "u" and arithmetically if it is "i".

    A shift by the whole width or more gives 0, or the sign if it is arithmetic.
    """
    size, last = x.dtype.itemsize, 8 * x.dtype.itemsize - 1
    by = bitcast(by, f"u{size}")
    within = bitcast(apply("min", by, last), f"{kind}{size}")
    shifted = bitcast(apply(op, bitcast(x, within.dtype), within), x.dtype)
    return shifted if kind == "i" else where(by > last, 0, shifted)


def _convert(x: Node, dtype: np.dtype) -> Node:
    """Convert to a dtype as XLA does: floats saturate an integer type, and NaN becomes 0."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return convert(x, dtype)
    info = np.iinfo(dtype)
    rounded = convert(apply("max", x, info.min), dtype)
    return where(x >= float(info.max), info.max, where(is_nan(x), 0, rounded))


def _bitcast(x: Node, dtype: np.dtype) -> Node:
    """Reinterpret a value's bits, or raise `Unsupported` if the two dtypes differ in size."""
    if x.dtype.itemsize != dtype.itemsize:
        raise Unsupported("a bitcast between types of different sizes")
    return bitcast(x, dtype)


def total_order(x: Node) -> Node:
    """Map a float to an integer that sorts as −NaN < −∞ < −0 < 0 < ∞ < NaN. Leave other dtypes."""
    if x.dtype.kind != "f":
        return x
    bits = bitcast(x, f"i{x.dtype.itemsize}")
    return where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _select(which: Node, *cases: Node) -> Node:
    """Choose among `cases` by a boolean or an integer index, as `select_n` does."""
    if which.dtype == BOOL:
        return where(which, cases[-1], cases[0])
    chosen = cases[0]
    for number, case in enumerate(cases[1:], start=1):
        chosen = where(which >= number, case, chosen)
    return chosen


def _sign(x: Node) -> Node:
    """Compute a value's sign as −1 or 1, leaving zeros and NaN as they are."""
    negative = x if x.dtype.kind == "u" else where(x < 0, -1, x)
    return where(x > 0, 1, negative)


def _round(x: Node, ties_to_even: bool) -> Node:
    """Round to the nearest whole number, with ties going to even or else away from zero."""
    if ties_to_even:
        return apply("rint", x)
    below = apply("floor", abs(x))
    return apply("copysign", where(abs(x) - below >= 0.5, below + 1, below), x)


_VECTORISED = "expm1 log1p tanh sin cos erf erfc erf_inv lgamma"
_LIBM = "tan asin acos atan atan2 sinh cosh asinh acosh atanh cbrt nextafter"

_FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{op: partial(combine, op) for op in ("add", "sub", "mul", "min", "max", "and", "or", "xor")},
    **{op: partial(apply, op) for op in ("lt", "le", "eq", "floor", "ceil")},
    **{op: partial(apply, op) for op in ("population_count", "clz")},
    **{name: partial(from_libm, name) for name in _LIBM.split()},
    **{name: getattr(elementary, name) for name in _VECTORISED.split()},
    **{name: getattr(rewrites, name) for name in ("exp", "log", "sqrt")},
    "add_any": partial(combine, "add"),
    "div": partial(_divide, "div"),
    "rem": partial(_divide, "rem"),
    "neg": lambda x: -x,
    "abs": abs,
    "not": lambda x: ~x,
    "sign": _sign,
    "polynomial": lambda x, *coefficients: elementary.horner(coefficients, x),
    "fmuladd": lambda x, y, z: x * y + z,
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "log2": lambda x: from_libm("log2", x),
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "pow": rewrites.power,
    "exp2": lambda x: rewrites.exp(x * math.log(2)),
    "logistic": lambda x: 1 / (1 + exp(-x)),
    "is_finite": lambda x: abs(x) < np.inf,
    "clamp": lambda low, x, high: combine("min", combine("max", x, low), high),
    "select_n": _select,
    "ne": lambda x, y: ~equal(x, y),
    "gt": lambda x, y: x > y,
    "ge": lambda x, y: x >= y,
    "lt_to": lambda x, y: total_order(x) < total_order(y),
    "le_to": lambda x, y: total_order(x) <= total_order(y),
    "shift_left": partial(_shift, "shift_left", "u"),
    "shift_right_logical": partial(_shift, "shift_right", "u"),
    "shift_right_arithmetic": partial(_shift, "shift_right", "i"),
}


def _reduce_precision(x: Tensor, *, exponent_bits: int, mantissa_bits: int) -> Tensor:
    """Translate `jax.lax.reduce_precision` where it changes nothing, as in `jax.checkpoint`.

    Asking for fewer bits than the dtype has raises `Unsupported`.
    """
    info = np.finfo(x.dtype)
    if exponent_bits < info.nexp or mantissa_bits < info.nmant:
        raise Unsupported("rounding to a shorter float")
    return x


RULES: dict[str, Callable[..., Tensor]] = {
    "reduce_precision": _reduce_precision,
    **{name: partial(each, function) for name, function in _FUNCTIONS.items()},
    "convert_element_type": lambda x, new_dtype: each(partial(_convert, dtype=new_dtype), x),
    "bitcast_convert_type": lambda x, new_dtype: each(partial(_bitcast, dtype=new_dtype), x),
    "integer_pow": lambda x, y: each(partial(elementary.integer_power, exponent=y), x),
    "round": lambda x, rounding_method: each(partial(_round, ties_to_even=rounding_method), x),
}

"""Elementary functions built from additions and multiplications, so that they vectorise.

The rules in `primitives` call these, which take and return graph nodes. Each reduces its argument
to a short interval, where a polynomial is as exact as the float. On a GPU most of them call CUDA's
own library instead. A *single* is a float32, and a *double* a float64.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from jaxstop.fused.graph import (
    BOOL,
    Node,
    apply,
    as_nodes,
    bitcast,
    clip,
    constant,
    convert,
    current,
    equal,
    is_nan,
    node,
    where,
)

_LN2 = math.log(2)
_LN2_HIGH, _LN2_LOW = 355 / 512, -2.1219444005469058e-4  # whole multiples of the first are exact
_PI_HIGH, _PI_LOW = 3.1415926534682512, 1.2154201013012384e-10  # likewise
_LARGEST_ANGLE = 1e5
_LOG_SERIES = (
    *(3.3333331174e-1, -2.4999993993e-1, 2.0000714765e-1, -1.6668057665e-1, 1.4249322787e-1),
    *(-1.2420140846e-1, 1.1676998740e-1, -1.1514610310e-1, 7.0376836292e-2),
)
"""The coefficients of (log(1 + x) − x + x²/2) / x³, lowest degree first."""
_LANCZOS = (
    *(676.520368121885, -1259.1392167224028, 771.3234287776531, -176.6150291621406),
    *(12.507343278686905, -0.13857109526572012, 9.984369578019572e-6, 1.5056327351493116e-7),
)
"""The coefficients of Lanczos's approximation to the gamma function, for g = 7."""


def from_libm(name: str, *args: Node, wanted: Node | None = None) -> Node:
    """Build a call to the C math library's function `name`, which is made for each lane in turn.

    `wanted` is a boolean node. A CPU skips the call if it is false in every lane.
    """
    wanted = constant(True, BOOL) if wanted is None else wanted
    return node("libm", args[0].dtype, wanted, *args, detail=name)


def _unless_native(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """Decorate our own version of a math function, such as `exp`, so that a GPU does not use it.

    A GPU calls the function of the same name in CUDA's math library, which is faster there and is
    what XLA would call. A constant argument is evaluated at once, if NumPy has the function.
    """

    def chosen(x: Node) -> Node:
        if x.op == "constant" and hasattr(np, name := function.__name__):
            return constant(getattr(np, name)(np.float64(x.detail)), x.dtype)
        return from_libm(function.__name__, x) if _has_native() else function(x)

    return chosen


def _has_native() -> bool:
    """Tell whether the kernel being built is for a GPU, and so can use CUDA's math library.

    That library is inlined, uses the GPU's special function units, and is what XLA calls.
    """
    return current().platform == "cuda"


def _is_double(x: Node) -> bool:
    """Tell whether a float node is a float64."""
    return x.dtype.itemsize == 8


def horner(coefficients: Sequence[float | Node], x: Node) -> Node:
    """Evaluate a polynomial at x by Horner's rule. The coefficients go from the lowest degree."""
    total = as_nodes(coefficients[-1], x)[0]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@cache
def _fit(function: Callable[[float], float], degree: int, centre: float, radius: float) -> list:
    """Interpolate a function at Chebyshev points within `radius` of `centre`.

    The result is the coefficients of a polynomial in x − centre, lowest degree first.
    """
    shifted = np.vectorize(lambda x: function(centre + x))
    fitted = Chebyshev.interpolate(shifted, degree, [-radius, radius])
    return fitted.convert(kind=Polynomial).coef.tolist()


def _slope_of_expm1(x: float) -> float:
    """Compute (eˣ − 1) / x, the function that `exp` approximates by a polynomial."""
    return math.expm1(x) / x


def _exp_parts(x: Node) -> tuple[Node, Node]:
    """Return (h, q) such that exp(x) = 2h(1 + q), where h is a power of 2 and q is small.

    Taking half the power of 2 keeps the largest results finite.
    """
    info = np.finfo(x.dtype)
    # Adding this rounds to a whole number, and leaves h's exponent in the lowest bits.
    rounder = 1.5 * 2**info.nmant + info.maxexp - 2
    rounded = x * (1 / _LN2) + rounder
    power = rounded - rounder
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    half = bitcast(bitcast(rounded, f"u{x.dtype.itemsize}") << info.nmant, x.dtype)
    return half, rest * horner(_fit(_slope_of_expm1, 11 if _is_double(x) else 5, 0, 0.35), rest)


@_unless_native
def exp(x: Node) -> Node:
    """Compute eˣ, as a power of 2 times a polynomial in the remainder."""
    info = np.finfo(x.dtype)
    half, excess = _exp_parts(clip(x, info.minexp * _LN2, (info.maxexp + 1) * _LN2))
    return (excess * 2 + 2) * half


def _moderate_expm1(x: Node) -> Node:
    """Compute eˣ − 1 with x clipped to ±40, keeping its precision near 0."""
    half, excess = _exp_parts(clip(x, -40, 40))
    power = half + half
    return apply("copysign", power * excess + (power - 1), x)  # for −0


@_unless_native
def expm1(x: Node) -> Node:
    """Compute eˣ − 1, keeping its precision near 0."""
    return where(x > 40, exp(x), _moderate_expm1(x))


@_unless_native
def tanh(x: Node) -> Node:
    """Compute tanh x as (e²ˣ − 1) / (e²ˣ + 1)."""
    excess = _moderate_expm1(x + x)
    return excess / (excess + 2)


@_unless_native
def log(x: Node) -> Node:
    """Compute the natural logarithm as e log 2 + log m, where x = 2ᵉm and m is near 1."""
    info, whole = np.finfo(x.dtype), f"i{x.dtype.itemsize}"
    bits = bitcast(x, whole)
    exponent = (bits - bitcast(constant(0.5**0.5, x.dtype), whole)) >> info.nmant
    near_one = bitcast(bits - (exponent << info.nmant), x.dtype)
    of_parts = _log_of_double if _is_double(x) else _log_of_single
    finite = of_parts(convert(convert(exponent, np.int32), x.dtype), near_one)
    not_positive = where(equal(x, 0), constant(-np.inf, x.dtype), np.nan)
    return where(x > 0, where(x < np.inf, finite, x), not_positive)


def _log_of_double(exponent: Node, near_one: Node) -> Node:
    """Compute log(2ᵉm) in float64, from the `exponent` e and the mantissa m, which is `near_one`.

    It takes log m from the series of 2 artanh((m − 1) / (m + 1)).
    """
    ratio = (near_one - 1) / (near_one + 1)
    return exponent * _LN2 + ratio * horner([2 / (2 * k + 1) for k in range(11)], ratio * ratio)


def _log_of_single(exponent: Node, near_one: Node) -> Node:
    """Compute log(2ᵉm) in float32, from the `exponent` e and the mantissa m, which is `near_one`.

    It uses the Cephes library's polynomial. The operations are in XLA's order, because the last bit
    can decide whether a rejection sampler accepts a draw.
    """
    x = near_one - 1
    square = x * x
    cube = square * x
    low, middle, high = (horner(_LOG_SERIES[first : first + 3], x) for first in (0, 3, 6))
    rest = _fma(horner([low, middle, high], cube), cube, exponent * _LN2_LOW)
    return _fma(exponent, _LN2_HIGH, _fma(square, -0.5, x) + rest)


def _fma(x: Node, y: Node | float, z: Node) -> Node:
    """Compute x·y + z as a fused multiply-add, for formulas that rely on x·y not being rounded."""
    return node("fma", x.dtype, *as_nodes(x, y, z))


@_unless_native
def log1p(x: Node) -> Node:
    """Compute log(1 + x), with a factor that makes up for what is lost in rounding 1 + x."""
    rounded = 1 + x
    return where(equal(rounded, 1) | equal(x, np.inf), x, log(rounded) * (x / (rounded - 1)))


def _wave(name: str, x: Node, half_turns: float) -> Node:
    """Compute a sine or a cosine, as sin(x + half_turns · π).

    The angle is reduced modulo π in float64, which is precise enough only for a float32 x. A
    float64 or a huge angle goes to the C library's function `name`, "sin" or "cos".
    """
    if _is_double(x):
        return from_libm(name, x)
    angle = convert(clip(x, -_LARGEST_ANGLE, _LARGEST_ANGLE), np.float64)
    whole = apply("rint", angle * (1 / math.pi) + half_turns)
    removed = whole - half_turns
    rest = convert(angle - removed * _PI_HIGH - removed * _PI_LOW, x.dtype)
    sine = rest * horner([(-1) ** k / math.factorial(2 * k + 1) for k in range(7)], rest * rest)
    even, huge = equal(apply("floor", whole * 0.5), whole * 0.5), abs(x) > _LARGEST_ANGLE
    return where(huge, from_libm(name, x, wanted=huge), where(even, sine, -sine))


@_unless_native
def sin(x: Node) -> Node:
    """Compute the sine of an angle in radians, keeping the sign of −0."""
    return where(equal(x, 0), x, _wave("sin", x, 0))  # for −0


@_unless_native
def cos(x: Node) -> Node:
    """Compute the cosine of an angle in radians."""
    return _wave("cos", x, 0.5)


def _erfc_over_gaussian(t: float) -> float:
    """Compute erfc(x) · exp(x²) / t from t = 2 / (2 + x): a smooth function to fit for `erfc`."""
    x = 2 / t - 2
    return math.erfc(x) * math.exp(x * x) / t


@_unless_native
def erfc(x: Node) -> Node:
    """Compute the complementary error function, by a polynomial or, in float64, the C library."""
    if _is_double(x):
        return from_libm("erfc", x)
    t = 2 / (2 + abs(x))
    tail = t * horner(_fit(_erfc_over_gaussian, 10, 0.58, 0.42), t - 0.58) * exp(-x * x)
    return where(x < 0, 2 - tail, tail)


@_unless_native
def erf(x: Node) -> Node:
    """Compute the error function, by its series near 0 and from `erfc` elsewhere.

    A float64 goes to the C library.
    """
    if _is_double(x):
        return from_libm("erf", x)
    series = [
        2 / math.sqrt(math.pi) * (-1) ** k / math.factorial(k) / (2 * k + 1) for k in range(7)
    ]
    return where(abs(x) < 0.5, x * horner(series, x * x), 1 - erfc(x))


def lgamma(x: Node) -> Node:
    """Compute log Γ(x) by Lanczos's approximation, or by the C library below 0.5.

    It is rounded as XLA rounds it, because `jax.random.poisson` subtracts it from terms of about
    the same size, which magnifies any difference.
    """
    is_successor = x.op == "add" and x.args[1] is constant(1, x.dtype)
    z = x.args[0] if is_successor else x - 1
    series = sum((term / (z + (k + 1)) for k, term in enumerate(_LANCZOS)), constant(1, x.dtype))
    share = z * (1 / 7.5)
    # Through `abs`, the product is rounded before the sum.
    log_t = where(share < 0.5, log1p(share), log(1 + abs(share))) + math.log(7.5)
    found = (z + 0.5 - (z + 7.5) / log_t) * log_t + math.log(2 * math.pi) / 2 + log(series)
    unusual = ~((x >= 0.5) & (x < np.inf))
    return where(unusual, from_libm("lgamma", x, wanted=unusual), found)


def integer_power(x: Node, exponent: int) -> Node:
    """Raise x to a fixed whole power, by repeated squaring."""
    if exponent < 0:
        return 1 / integer_power(x, -exponent)
    if exponent == 0:
        return constant(1, x.dtype)
    root = integer_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def power(x: Node, y: Node) -> Node:
    """Compute xʸ, with the special cases of C's `pow`.

    A float32 goes through float64, because exp magnifies the logarithm's error.
    """
    y = convert(y, x.dtype)
    if _is_double(x) or _has_native():
        return from_libm("pow", x, y)
    size = convert(exp(convert(y, np.float64) * log(convert(abs(x), np.float64))), x.dtype)
    size = where(equal(y, 0) | equal(abs(x), 1) & ~is_nan(y) | equal(x, 1), 1, size)
    whole, even = (equal(apply("floor", each), each) for each in (y, y * 0.5))
    signed = where(whole & ~even, apply("copysign", size, x), size)
    return where((x < 0) & (x > -np.inf) & ~whole, np.nan, signed)


def _erf_inv_over_x(w: float) -> float:
    """Compute erf⁻¹(x) / x from w = −log(1 − x²), in which it is smooth (Giles, 2012)."""
    x = math.sqrt(-math.expm1(-w))
    return -NormalDist().inv_cdf(math.exp(-w) / (1 + x) / 2) / math.sqrt(2) / x


def _erf_inv_tail(root: float) -> float:
    """Compute erf⁻¹(x) / x from √w, where w = −log(1 − x²), for the fit in the tails."""
    return _erf_inv_over_x(root * root)


def erf_inv(x: Node) -> Node:
    """Compute the inverse error function, by one polynomial in the middle and one in the tails."""
    w = -log((1 - x) * (1 + x))
    degree, radius = (26, 1.9) if _is_double(x) else (9, 0.9)
    centre = math.sqrt(5) + radius
    middle = horner(_fit(_erf_inv_over_x, degree, 2.5, 2.5), w - 2.5)
    tail = horner(_fit(_erf_inv_tail, degree, centre, radius), apply("sqrt", w) - centre)
    return x * where(equal(abs(x), 1), np.inf, where(w < 5, middle, tail))

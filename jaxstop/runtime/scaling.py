"""Rescale a policy's inputs by piecewise linear curves.

`fit` learns a `Curve` for each input, and policies and routers apply it before their own
arithmetic. `along_curve` does so without NumPy, for single runs and exported files.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from jaxstop._util.floats import finite_number
from jaxstop.errors import InputError


@dataclass(frozen=True)
class Curve:
    """A piecewise linear map through the points (`knots`, `values`), flat beyond them.

    Args:
        knots: Raw values, in rising order.
        values: What each becomes.
        missing: What NaN becomes. With None it stays NaN, on which no policy stops.

    Examples:
        >>> curve = Curve(knots=[0, 10], values=[-1, 1], missing=0)
        >>> curve(np.array([2.5, 20, np.nan])).tolist()
        [-0.5, 1.0, 0.0]
    """

    knots: Sequence[float]
    values: Sequence[float]
    missing: float | None = None

    def __post_init__(self) -> None:
        knots = tuple(finite_number("A knot", knot) for knot in self.knots)
        values = tuple(finite_number("A scaled value", value) for value in self.values)
        if not 0 < len(knots) == len(values) or any(a >= b for a, b in pairwise(knots)):
            raise InputError("A curve needs knots that rise, and a value for each.")
        missing = None if self.missing is None else finite_number("missing", self.missing)
        vars(self).update(knots=knots, values=values, missing=missing)

    def __call__(self, raw: NDArray[np.float64]) -> NDArray[np.float64]:
        missing = np.nan if self.missing is None else self.missing
        return np.where(np.isnan(raw), missing, np.interp(raw, self.knots, self.values))

    def unscaled(self, value: float) -> float:
        """Return the raw value at which a rising curve reaches `value`, or ±∞ if it never does."""
        return float(np.interp(value, self.values, self.knots, -np.inf, np.inf))


def along_curve(
    raw: float, knots: Sequence[float], values: Sequence[float], missing: float | None
) -> float:
    """Interpolate one `raw` number through (`knots`, `values`), and map NaN to `missing`."""
    right = bisect_right(knots, raw)
    if 0 < right < len(knots):
        knot, value = knots[right - 1], values[right - 1]
        return (values[right] - value) / (knots[right] - knot) * (raw - knot) + value
    if raw != raw:
        return math.nan if missing is None else missing
    return values[-1 if right else 0]


def rescale(scaling: Sequence[Curve], inputs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rescale `inputs`, of [..., inputs], each by its own piecewise linear curve in `scaling`.

    If `scaling` is empty, they are returned as they are.
    """
    if not scaling:
        return inputs
    scaled = np.empty((len(scaling), *inputs.shape[:-1]))  # so that each input is contiguous
    for index, curve in enumerate(scaling):
        scaled[index] = curve(inputs[..., index])
    return np.moveaxis(scaled, 0, -1)

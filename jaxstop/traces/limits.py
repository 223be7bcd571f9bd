"""Constraints on the mean or on a quantile of a second cost, such as latency.

`fit` reads its `limits` argument here, and drift checks read the limits that a policy's goal
stores. Both kinds are written as E[constrained value] ≤ bound, so one piece of code counts both.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop._util.floats import held_as_float
from jaxstop.errors import LARGEST, InputError, require_number
from jaxstop.traces.table import Traces


class Limit(NamedTuple):
    """A constraint that a statistic of the second cost be at `most` some value.

    It holds when the mean of `constrained_value` is at most `bound`. For a mean these are the cost
    and `most`. For "p95" they are whether the cost exceeds `most`, and 0.05.
    """

    statistic: str
    """The word "mean", or a percentile such as "p95"."""
    most: float

    @property
    def bound(self) -> float:
        """The most that the mean of `constrained_value` may be."""
        return self.most if self.statistic == "mean" else 1 - level_of(self.statistic)

    def constrained_value(self, spent: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the second cost `spent` or, for a quantile, 1 where it exceeds `most`."""
        return (
            spent if self.statistic == "mean" else (spent > self.most * (1 + 1e-13)).astype(float)
        )


def level_of(percentile: str) -> float:
    """Convert a percentile's name, such as "p95", to its level, 0.95."""
    return float(percentile[1:]) / 100


def statistic_of(traces: Traces, spent: NDArray[np.float64], statistic: str) -> float:
    """Compute the weighted "mean", or a percentile such as "p95", of what each instance `spent`."""
    if statistic == "mean":
        return traces.mean(spent)
    return quantile_of(traces, spent, level_of(statistic))


def quantile_of(traces: Traces, spent: NDArray[np.float64], level: float) -> float:
    """Compute the weighted quantile of what each instance `spent`, with no interpolation."""
    return float(np.quantile(spent, level, method="inverted_cdf", weights=traces.weights))


def read_limits(limits: Any) -> tuple[Limit, ...]:
    """Check a mapping such as `{"p95": 200}`, and return a `Limit` for each of its entries."""
    if not isinstance(limits, Mapping):
        raise InputError(f'Give `limits` by statistic, as in {{"p95": 200}}, not as {limits!r}.')
    for statistic, most in limits.items():
        if not re.fullmatch(r"mean|p[1-9][0-9]?(\.[0-9]{1,3})?", str(statistic)):
            raise InputError(
                f"`limits` takes mean, or a percentile such as p95 or p99.9, not {statistic!r}."
            )
        require_number(f"The {statistic} in `limits`", held_as_float(most), most=LARGEST)
    return tuple(Limit(name, float(held_as_float(most))) for name, most in limits.items())

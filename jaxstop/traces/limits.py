"""Limits on a second cost: on its mean, or on a quantile."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop._util.floats import held_as_float
from jaxstop.errors import LARGEST, InputError, require_number
from jaxstop.traces.table import Traces


class Limit(NamedTuple):
    """Either kind holds the mean of a `burden` to an `allowance`, so both are counted alike."""

    statistic: str
    """The word "mean", or a percentile such as "p95"."""
    most: float

    @property
    def bound(self) -> float:
        return self.most if self.statistic == "mean" else 1 - level_of(self.statistic)

    def constrained_value(self, spent: NDArray[np.float64]) -> NDArray[np.float64]:
        """The second cost that was `spent` or, for a quantile, whether that is too much."""
        return (
            spent if self.statistic == "mean" else (spent > self.most * (1 + 1e-13)).astype(float)
        )


def level_of(percentile: str) -> float:
    return float(percentile[1:]) / 100


def statistic_of(traces: Traces, spent: NDArray[np.float64], statistic: str) -> float:
    """Of what each instance `spent`."""
    if statistic == "mean":
        return traces.mean(spent)
    return quantile_of(traces, spent, level_of(statistic))


def quantile_of(traces: Traces, spent: NDArray[np.float64], level: float) -> float:
    return float(np.quantile(spent, level, method="inverted_cdf", weights=traces.weights))


def read_limits(limits: Any) -> tuple[Limit, ...]:
    if not isinstance(limits, Mapping):
        raise InputError(f'Give `limits` by statistic, as in {{"p95": 200}}, not as {limits!r}.')
    for statistic, most in limits.items():
        if not re.fullmatch(r"mean|p[1-9][0-9]?(\.[0-9]{1,3})?", str(statistic)):
            raise InputError(
                f"`limits` takes mean, or a percentile such as p95 or p99.9, not {statistic!r}."
            )
        require_number(f"The {statistic} in `limits`", held_as_float(most), most=LARGEST)
    return tuple(Limit(name, float(held_as_float(most))) for name, most in limits.items())

"""What a spec may give for a setting: one value, a grid, or a range to draw from.

A grid is a list, or a table of `low`, `high` and `points`. Without `points`, such a table is a
range. `sections` reads each varied setting through here.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta
from msgspec.inspect import FloatType, IntType

from jaxstop.errors import InputError, unknown
from jaxstop.sweep.spec.records import checked, described

MOST_RUNS = 1_000_000
RunCount = Annotated[int, Meta(ge=1, le=MOST_RUNS)]


class Range(NamedTuple):
    """An interval to draw a setting from, on a linear or log scale. Integer ends give integers."""

    low: Any
    high: Any
    log: bool

    def at(self, shares: np.ndarray) -> np.ndarray:
        """Map shares from 0 to 1 to the values that lie so far along the range."""
        low, high = self._outer_ends
        values = low * (high / low) ** shares if self.log else low + (high - low) * shares
        return (values.round().astype(int) if self.is_whole else values).clip(self.low, self.high)

    def shares_of(self, values: np.ndarray) -> np.ndarray:
        """Say how far along the range these values lie, from 0 to 1. It is the inverse of `at`."""
        low, high = self._outer_ends
        if self.log:
            return np.log(values / low) / np.log(high / low)
        return (values - low) / (high - low)

    @property
    def is_whole(self) -> bool:
        """Whether it holds only integers."""
        return isinstance(self.low, int)

    @property
    def _outer_ends(self) -> tuple[float, float]:
        """Its ends, widened for integers so that the first and the last get their full shares."""
        return (self.low - 0.5, self.high + 0.5) if self.is_whole else (self.low, self.high)


def varies(given: Any) -> bool:
    """Tell whether what a spec gives for a setting is a grid or a range, and not one value."""
    return type(given) is tuple or isinstance(given, list | range | np.ndarray | Mapping)


def grid_or_range(
    key: str, annotation: Any, given: Any, read: Callable[[Any], Any]
) -> list[Any] | Range:
    """Read a varied setting as a list of distinct values or a `Range`. `read` checks one value."""
    if not isinstance(given, Mapping):
        if not 0 < len(given) <= MOST_RUNS:
            raise InputError(f"{key} is a grid of {len(given):,} values. Give 1 to {MOST_RUNS:,}.")
        return _distinct(key, list(map(read, given)))
    span = _range(key, annotation, given)
    if "points" not in given:
        return span
    points = checked(f"{key}.points", Annotated[int, Meta(ge=2, le=MOST_RUNS)], given["points"])
    values = (np.geomspace if span.log else np.linspace)(span.low, span.high, points).tolist()
    tidy = [round(x) if span.is_whole else float(f"{x:.6g}") for x in values]
    return list(dict.fromkeys(tidy))


def read_seeds(given: Any) -> list[int]:
    """Read a spec's `seeds`, which is a list of them, or a count n that means 0 to n − 1."""
    if not isinstance(given, list | tuple | range):
        return list(range(checked("seeds", RunCount, given)))
    if len(given) == 0:
        raise InputError("seeds is empty. Give a count, or a list of seeds.")
    seed = Annotated[int, Meta(ge=0, le=2**31 - 1)]
    return _distinct("seeds", [checked("a seed", seed, each) for each in given])


def _range(key: str, annotation: Any, given: Mapping[str, Any]) -> Range:
    """Check a table of `low`, `high` and `log`, and return it as a `Range`."""
    if not isinstance(described(annotation), IntType | FloatType):
        raise InputError(f"{key} is not a number, so it has no range. List its values.")
    for part in given:
        if part not in (parts := ["low", "high", "log", "points"]):
            raise unknown(f"the range of {key} has no part", part, parts)
    if not {"low", "high"} <= set(given):
        raise InputError(f"the range of {key} needs both low and high.")
    low, high = (checked(f"{key}.{end}", annotation, given[end]) for end in ("low", "high"))
    log = checked(f"{key}.log", bool, given.get("log", False))
    if not (isinstance(low, int | float) and type(low) is type(high)):
        raise InputError(f"the range of {key} must run between numbers.")
    if low >= high:
        raise InputError(f"the range of {key} runs from {low:g} to {high:g}. Make low the smaller.")
    if log and low <= 0:
        raise InputError(f"the range of {key} is on a log scale, so low must be above 0.")
    return Range(low, high, log)


def _distinct(key: str, values: list[Any]) -> list[Any]:
    """Return a setting's values, after refusing any that is listed twice."""
    if len(set(values)) < len(values):
        raise InputError(f"{key} lists a value twice. Remove one.")
    return values

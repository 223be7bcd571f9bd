"""Attach the cost of a question's requests to the costs of its samples.

A bill without its prompts would be far too low. So that cost travels inside each number, and stays
with it however a user slices, filters or joins the lists.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np


class RequestCost(NamedTuple):
    """What one question's requests cost, besides their samples."""

    first: float
    later: float
    """It is less than `first` where the server caches the prompt."""


class SampleCost(float):
    """A float like any other, with its question's `request`."""

    request: RequestCost


class _SampleCosts(list[float]):
    """A list of `SampleCost` that keeps their request costs when NumPy makes an array of it."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """An array of floats would lose the requests, so NumPy gets the objects themselves."""
        return np.array(list(self), dtype or object)


def with_requests(
    costs: Iterable[float], requests: Sequence[float], *, cached: bool
) -> list[float]:
    """Return one question's sample costs, each marked with what its `requests` cost.

    If the prompt was `cached`, the dearest request came first, whatever its place in a log.
    """
    request = RequestCost(fmean(requests), fmean(requests))
    if cached and len(requests) > 1:
        *later, first = sorted(requests)
        request = RequestCost(first, fmean(later))
    samples = list(map(SampleCost, costs))
    for sample in samples:
        sample.request = request
    return _SampleCosts(samples)


def request_of(costs: Iterable[Any]) -> RequestCost | None:
    """Return the request cost that a question's sample costs carry, or None if they are plain."""
    return next((each.request for each in costs if isinstance(each, SampleCost)), None)

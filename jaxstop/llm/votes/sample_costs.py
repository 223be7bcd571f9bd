"""Attach the cost of a question's requests to the costs of its samples.

A bill without its prompts would be far too low. So that cost travels inside each number, and stays
with it however a user slices, filters or joins the lists.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np


class RequestCost(NamedTuple):
    """What a question's first request, and each later one, costs besides its samples' tokens."""

    first: float
    later: float
    """It is less than `first` where the server caches the prompt."""


class SampleCost(float):
    """The cost of one sampled answer: a float that also carries its question's `request` cost.

    So the prompt's cost survives however a user slices or joins lists of these.
    """

    request: RequestCost


class _SampleCosts(list[float]):
    """A list of samples' costs, from which NumPy makes an array of objects and not of floats.

    Floats would lose the cost of the request, which each `SampleCost` carries.
    """

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """An array of floats would lose the requests, so NumPy gets the objects themselves."""
        return np.array(list(self), dtype or object)


def with_requests(
    costs: Iterable[float], requests: Sequence[float], *, cached: bool
) -> list[float]:
    """Attach the cost of a question's `requests` to each of its samples' `costs`.

    Each becomes a `SampleCost`, a float that also holds the cost of a first and of a later request.
    Both are the mean, unless the prompt was `cached`. Then the dearest request is taken as the
    first, whatever its place in the log.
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
    """Return the request cost attached to a question's sample costs, or None for plain numbers."""
    return next((each.request for each in costs if isinstance(each, SampleCost)), None)

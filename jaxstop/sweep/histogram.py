"""A histogram that is filled one chunk at a time, without keeping the values.

The random baseline uses it for the scores of millions of policies.
"""

import math
from collections import Counter
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxstop._util.backend import backend
from jaxstop.engine.devices import in_float64

_MOST_BINS = 128
_MOST_BINS_ON_A_GPU = 256
_FINEST = 2.0**-22  # of the largest value, which is about what float32 resolves


class Histogram:
    """A histogram that is filled one array of values at a time.

    If `width` is None, the bins' width is the least power of two that needs at most 128 bins. It
    doubles as values arrive, by merging pairs of bins, so the result does not depend on how the
    values were split into arrays.
    """

    def __init__(self, width: float | None) -> None:
        self._fits, self.width = width is None, width or 2.0**-200
        self.low, self.high = math.inf, -math.inf
        self._counts: Counter[float] = Counter()

    def add(self, values: Any, low: float, high: float) -> None:
        """Count an array of values, which may be on a GPU. `low` and `high` are its extremes."""
        self.low, self.high = min(self.low, low), max(self.high, high)
        while self._fits and self._too_fine():
            finer, self._counts, self.width = self._counts, Counter(), 2 * self.width
            for index, count in finer.items():
                self._counts[index // 2] += count
        first, last = np.floor(np.array([low, high]) / self.width)
        if backend().has_own_memory and last - first < _MOST_BINS_ON_A_GPU:
            counts = np.asarray(in_float64(count_bins, values, self.width, first))
            indices, counts = first + np.flatnonzero(counts), counts[counts > 0]
        else:
            indices, counts = np.unique_counts(np.floor(np.asarray(values, float) / self.width))
        self._counts.update(dict(zip(indices, counts, strict=True)))

    def by_lower_edge(self) -> dict[float, int]:
        """Return the count in each occupied bin, by the bin's lower edge in ascending order."""
        return {float(i * self.width): int(self._counts[i]) for i in sorted(self._counts)}

    def _too_fine(self) -> bool:
        too_many = self.high // self.width - self.low // self.width >= _MOST_BINS
        return too_many or self.width < _FINEST * max(-self.low, self.high)


def count_bins(values: Any, width: float, first: float) -> Any:
    """Histogram values on a GPU, into 256 bins of `width` that start at `first` · `width`.

    It compares every value with every bin, since atomic additions to so few counters would contend.
    """
    index = (jnp.floor(values.astype(float) / width) - first).astype(jnp.int32)
    return (index == jnp.arange(_MOST_BINS_ON_A_GPU, dtype=jnp.int32)[:, None]).sum(1, jnp.int32)

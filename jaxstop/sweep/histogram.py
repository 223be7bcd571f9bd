"""A histogram that is filled a chunk at a time."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

_MOST_BINS = 128
_FINEST = 2.0**-22  # of the largest value, which is about what float32 resolves


class Histogram:
    """Counts in bins of `width`, or of the least power of two that needs at most 128 bins.

    Such bins nest, so the result does not depend on the chunks.
    """

    def __init__(self, width: float | None) -> None:
        self._fits, self.width = width is None, width or 2.0**-200
        self.low, self.high = math.inf, -math.inf
        self._counts: Counter[float] = Counter()

    def add(self, values: NDArray[np.float64]) -> None:
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        while self._fits and self._too_fine():
            counts, self._counts, self.width = self._counts, Counter(), 2 * self.width
            for index, count in counts.items():
                self._counts[index // 2] += count
        self._counts.update(
            dict(zip(*np.unique_counts(np.floor(values / self.width)), strict=True))
        )

    def by_lower_edge(self) -> dict[float, int]:
        return {float(i * self.width): int(self._counts[i]) for i in sorted(self._counts)}

    def _too_fine(self) -> bool:
        too_many = self.high // self.width - self.low // self.width >= _MOST_BINS
        return too_many or self.width < _FINEST * max(-self.low, self.high)

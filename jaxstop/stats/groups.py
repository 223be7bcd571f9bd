"""The noise in a mean over instances, when only their groups are independent."""

import numpy as np
from numpy.typing import NDArray


def influence(totals: np.ndarray, sizes: np.ndarray) -> NDArray[np.float64]:
    """How far each group, on the last axis, pulls the mean. `totals` are the groups' sums."""
    return (totals - totals.sum(axis=-1, keepdims=True) / sizes.sum() * sizes) / sizes.sum()


def standard_error(influences: NDArray[np.float64], sizes: np.ndarray) -> NDArray[np.float64]:
    """The standard error of a mean, or of a function of means, from each group's `influence`."""
    count = int(np.count_nonzero(sizes))
    return np.abs(np.hypot.reduce(influences, axis=-1)) * (count / max(count - 1, 1)) ** 0.5


def mean_and_error(
    values: np.ndarray, groups: NDArray[np.intp], weights: NDArray[np.float64]
) -> tuple[float, float]:
    """The weighted mean over instances, and its standard error. `groups` are numbered from 0."""
    mean = np.average(values, weights=weights)
    sizes, totals = np.bincount(groups, weights), np.bincount(groups, weights * (values - mean))
    return float(mean), float(standard_error(influence(totals, sizes), sizes))


def effective_count(weights: np.ndarray) -> float:
    """Kish's: the number of equal weights that would give as sure a mean."""
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))


def numbered(groups: NDArray[np.intp]) -> NDArray[np.intp]:
    """From 0, with none skipped."""
    return np.unique(groups, return_inverse=True)[1]

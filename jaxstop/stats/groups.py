"""Standard errors of means over instances, when only groups of instances are independent.

These are cluster-robust errors, computed from each group's influence value: its first-order
contribution to the error of the mean. Influence values combine linearly, so they also give the
error of a difference or a ratio of means.
"""

import numpy as np
from numpy.typing import NDArray


def influence(totals: np.ndarray, sizes: np.ndarray) -> NDArray[np.float64]:
    """Compute each group's influence value for a mean: (total − mean · size) / Σ sizes.

    `totals` are the groups' sums, on the last axis, and `sizes` their counts or total weights.
    """
    return (totals - totals.sum(axis=-1, keepdims=True) / sizes.sum() * sizes) / sizes.sum()


def standard_error(influences: NDArray[np.float64], sizes: np.ndarray) -> NDArray[np.float64]:
    """Compute the standard error of a mean, or of a function of means, from its influence values.

    It is √(G / (G − 1) · Σ influence²), over the G groups on the last axis whose size is not zero.
    """
    count = int(np.count_nonzero(sizes))
    return np.abs(np.hypot.reduce(influences, axis=-1)) * (count / max(count - 1, 1)) ** 0.5


def mean_and_error(
    values: np.ndarray, groups: NDArray[np.intp], weights: NDArray[np.float64]
) -> tuple[float, float]:
    """Compute a weighted mean over instances, and its cluster-robust standard error.

    `groups` gives each instance's group, numbered from 0.
    """
    mean = np.average(values, weights=weights)
    sizes, totals = np.bincount(groups, weights), np.bincount(groups, weights * (values - mean))
    return float(mean), float(standard_error(influence(totals, sizes), sizes))


def effective_count(weights: np.ndarray) -> float:
    """Compute Kish's effective sample size, (Σw)² / Σw².

    This is the number of equally weighted instances that would give as precise a mean.
    """
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))


def numbered(groups: NDArray[np.intp]) -> NDArray[np.intp]:
    """Renumber groups consecutively from 0, keeping their order."""
    return np.unique(groups, return_inverse=True)[1]


def variance_explained(values: np.ndarray, groups: np.ndarray) -> float:
    """Compute the share of the values' variance that lies between groups, beyond chance.

    This is Kelley's ε²: the main effect of an analysis of variance, less its bias.
    """
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(values) <= len(sizes) or not values.var():
        return 0.0
    within = values - (np.bincount(groups, values) / sizes)[groups]
    return max(float(1 - within @ within / (len(values) - len(sizes)) / values.var(ddof=1)), 0.0)

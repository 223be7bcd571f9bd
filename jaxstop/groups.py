"""The noise in a mean over instances, when only their groups are independent."""

import numpy as np
from numpy.typing import NDArray


def influence(totals: np.ndarray, sizes: NDArray[np.intp]) -> NDArray[np.float64]:
    """How far each group, on the last axis, pulls the mean. `totals` are the groups' sums."""
    return (totals - totals.sum(axis=-1, keepdims=True) / sizes.sum() * sizes) / sizes.sum()


def standard_error(pulls: NDArray[np.float64], sizes: NDArray[np.intp]) -> NDArray[np.float64]:
    """The standard error of a mean, or of a function of means, from each group's `influence`."""
    count = int(np.count_nonzero(sizes))
    return np.abs(np.hypot.reduce(pulls, axis=-1)) * (count / max(count - 1, 1)) ** 0.5


def mean_and_error(values: np.ndarray, groups: NDArray[np.intp]) -> tuple[float, float]:
    """The mean over instances, and its standard error. The `groups` are numbered from 0."""
    sizes, totals = np.bincount(groups), np.bincount(groups, values - (mean := values.mean()))
    return float(mean), float(standard_error(influence(totals, sizes), sizes))

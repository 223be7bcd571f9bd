"""Choose the thresholds to try on a score, and place each row among them."""

import numpy as np
from numpy.typing import NDArray

_WIDEST = 8


def cut_points(scores: NDArray[np.float64], most: int) -> NDArray[np.float64]:
    """Choose thresholds to try: −∞, about `most` midpoints between neighbouring `scores`, and ∞.

    At a midpoint, rounding flips no decision. If there are too many, it keeps an even spread of
    them, and those in the widest gaps.
    """
    ordered = np.sort(scores[~np.isnan(scores)])
    gaps = np.flatnonzero(np.diff(ordered) > 1e-13 * np.abs(ordered[1:]))
    if len(gaps) > most:
        spread = gaps.searchsorted(np.linspace(0, gaps[-1], most).astype(int))
        widest = np.argpartition(np.diff(ordered[gaps]), -_WIDEST)[-_WIDEST:]
        gaps = gaps[np.union1d(spread, widest)]
    return np.r_[-np.inf, (ordered[gaps] + ordered[gaps + 1]) / 2, np.inf]


def levels_of(thresholds: NDArray[np.float64], scores: NDArray[np.float64]) -> NDArray[np.intp]:
    """Find the index of the lowest threshold that each score does not pass. NaN passes none."""
    return np.where(np.isnan(scores), 0, thresholds.searchsorted(scores))


def records_of(scores: NDArray[np.float64], instance: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the indices of the rows whose score is a new running maximum within their instance."""
    pairs = np.empty(len(scores), complex)  # ordered by instance, then by score
    pairs.real, pairs.imag = instance, np.fmax(scores, -np.inf)
    peaks = np.maximum.accumulate(pairs)
    return np.flatnonzero(np.r_[True, peaks[1:] != peaks[:-1]][: len(peaks)])

"""Which of a search's settings mattered, and which of the winner's lie at the edge of a range."""

import numpy as np

from jaxstop.stats.groups import variance_explained
from jaxstop.sweep.search.space import Points, Space
from jaxstop.sweep.search.trials import Trials

_MOST_BINS = 8
_TRIALS_A_BIN = 4
_FEWEST_TRIALS = 32
_EDGE = 0.05  # of a range


def importance(trials: Trials) -> dict[str, float]:
    """Estimate the share of the variance in the trials' ranks that each setting explains alone.

    If enough trials were drawn with no regard to the scores, only those count: the others copy the
    best trials in every setting, whether it matters or not.

    Returns:
        The shares by setting, from the largest.
    """
    space, drawn = trials.space, np.flatnonzero(trials.is_uniform[: trials.count])
    drawn = drawn if len(drawn) >= _FEWEST_TRIALS else np.arange(trials.count)
    ranks, found = _ranks(trials, drawn), {}
    bins = int(np.clip(len(drawn) // _TRIALS_A_BIN, 2, _MOST_BINS))
    shares = space.shares_of(trials.points[drawn])
    for key, column, is_ordered in zip(space.keys, shares.T, space.is_ordered, strict=True):
        has = ~np.isnan(column)
        groups = np.floor(column[has].clip(0, 0.999) * bins) if is_ordered else column[has]
        found[key] = variance_explained(ranks[has], groups)
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _ranks(trials: Trials, these: np.ndarray) -> np.ndarray:
    """Rank trials by how far they got and then by score, with the mean rank for equals."""
    score = trials.score[these]
    got = np.where(trials.is_complete[these], np.inf, trials.steps[these])
    keys = np.where(np.isnan(score), -np.inf, [got, score]).T
    _, which, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[which.ravel()]


def edges(space: Space, point: Points) -> dict[str, str]:
    """Find the settings of a point that lie at the "low" or "high" end of what was searched.

    That is the outer twentieth of a range, or the first or last of three or more listed numbers.
    """
    found = {}
    for key, value in space.chosen(point).items():
        index = space.keys.index(key)
        span = space.spans[index]
        if not space.is_ordered[index] or (span.is_whole and span.high - span.low < 2):
            continue
        low, high = space.ends(key)
        share = span.shares_of(point[index]) if key in space.ranges else 0.5
        if value == low or share < _EDGE:
            found[key] = "low"
        elif value == high or share > 1 - _EDGE:
            found[key] = "high"
    return found

"""Proposing a batch of new trials at once: most near the best so far, and some anywhere.

The best trials, or *elites*, are the centres of a Parzen estimator, as in TPE (Bergstra et al.,
2011). Its draws are taken as they come, since a batch is too cheap to be worth ranking them.
"""

from itertools import islice

import numpy as np
from numpy.typing import NDArray

from jaxstop.sweep.search.space import Points
from jaxstop.sweep.search.trials import Trials

_MOST_ELITES = 5
_UNIFORM_SHARE = 0.25
_NARROWEST = 0.05  # of a setting's range
_CHANCE_TO_REDRAW = 0.15
_ATTEMPTS = 3


def near_the_best(trials: Trials, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw shares along each setting, [count, settings], each near one of the best trials.

    The spread is that of those trials, so it narrows in the settings on which they agree. Now and
    then a setting is drawn afresh, which is also how an unordered one changes.
    """
    space, anywhere = trials.space, spread_evenly(count, len(trials.space.keys), rng)
    if not len(elites := trials.best(_MOST_ELITES)):
        return anywhere
    shares = space.shares_of(trials.points[elites])
    spread = np.ma.masked_invalid(shares).std(axis=0).filled(1)
    spread = np.maximum(spread, _NARROWEST) * space.is_ordered
    centres = shares[by_rank(len(elites), count, rng)]
    drawn = centres + spread * rng.normal(size=centres.shape)
    drawn = 1 - np.abs(1 - np.abs(drawn) % 2)  # reflected at the ends
    return np.where(
        np.isnan(drawn) | (rng.random(drawn.shape) < _CHANCE_TO_REDRAW), anywhere, drawn
    )


def by_rank(ranks: int, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Draw places in a ranking, the first most often, with the weights of CMA-ES."""
    weights = np.log(ranks + 0.5) - np.log(np.arange(1, ranks + 1))
    return rng.choice(ranks, count, p=weights / weights.sum())


def spread_evenly(count: int, settings: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a Latin hypercube: uniform shares, with one in each 1/count of every setting."""
    strata = rng.permuted(np.tile(np.arange(count), (settings, 1)), axis=1).T
    return (strata + rng.random((count, settings))) / max(count, 1)


def propose(
    trials: Trials, shape: Points, count: int, rng: np.random.Generator
) -> tuple[Points, NDArray[np.bool_]]:
    """Propose `count` untried points of one shape, or all that it has left.

    Returns:
        The points, and for each whether it was drawn with no regard to the scores.
    """
    space, found = trials.space, dict[bytes, bool]()

    def take(points: Points, is_uniform: bool) -> None:
        for point in map(np.ndarray.tobytes, points):
            if point not in trials.seen and len(found) < count:
                found.setdefault(point, is_uniform)

    if trials.count:
        near = near_the_best(trials, round(count * (1 - _UNIFORM_SHARE)), rng)
        take(space.at(near, shape), is_uniform=False)
    for attempt in range(_ATTEMPTS):
        if missing := count - len(found):
            shares = spread_evenly(missing * 8**attempt, len(space.keys), rng)
            take(space.at(shares, shape), is_uniform=True)
    if len(found) < count:  # the shape is nearly used up
        untried = (x for x in space.every_point(shape) if x.tobytes() not in trials.seen)
        take(np.array(list(islice(untried, 2 * count))), is_uniform=True)
    points = np.frombuffer(b"".join(found), np.float64).reshape(-1, len(space.keys))
    return points, np.array(list(found.values()), bool)

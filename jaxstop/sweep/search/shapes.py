"""Choosing the shape of a search's next batch: one that is compiled already, or a new one.

A compilation often costs more than hundreds of trials. So a search opens few shapes, in the order
of what they promise for their cost. Costs are counted and not timed, so that a resumed search makes
the same choices.
"""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from jaxstop.sweep.search import sampler
from jaxstop.sweep.search.space import Points
from jaxstop.sweep.search.trials import Trials
from jaxstop.sweep.spec.recipe import Recipe
from jaxstop.sweep.study import Study

_CANDIDATES, _COSTED = 64, 4
_ALWAYS_NEW = 0.1  # a new combination of values that have all been tried
_WORK_OF_A_COMPILATION = 3e9
"""The weight × episodes of each trial in a batch that takes as long as compiling."""


def shapes_to_open(trials: int) -> float:
    """Say how many shapes a search of so many trials compiles, if it has that many."""
    return math.sqrt(max(trials, 32) / 2)


def shapes_in_order(
    study: Study, trials: Trials, may_open: bool, rng: np.random.Generator
) -> Iterator[Points]:
    """Yield a point of each shape that the next batch could have, the most promising first.

    The later ones are for when the earlier have no untried point. The last is any untried point, so
    a search ends only when its space is used up.
    """
    space = trials.space
    for place, key in enumerate(space.variant_keys):  # every variant is tried before any again
        codes = np.arange(len(space.grids[key]))
        for code in np.setdiff1d(codes, [x[place] for x in trials.shapes.values()]):
            shares = sampler.near_the_best(trials, 1, rng)
            shares[:, place] = (code + 0.5) / len(codes)
            yield space.at(shares)[0]
    if may_open and (shape := _worth_opening(study, trials, rng)) is not None:
        yield shape
    if len(best := trials.best(8)):
        yield trials.points[best[sampler.by_rank(len(best), 1, rng)[0]]]
        yield from trials.points[best]
    if (shape := _worth_opening(study, trials, rng)) is not None:
        yield shape
    yield from (x for x in space.every_point() if x.tobytes() not in trials.seen)


def _worth_opening(study: Study, trials: Trials, rng: np.random.Generator) -> Points | None:
    """Choose a new shape among some drawn near the best trials, or None if none of them is new.

    A shape promises more the more often it is drawn, and the more its values differ from those that
    have been tried.
    """
    space = trials.space
    if trials.count and not space.in_shape.any():
        return None
    drawn = space.at(sampler.near_the_best(trials, _CANDIDATES, rng))
    new = {key: x for x in drawn if (key := space.shape_of(x)) not in trials.shapes}
    if len(new) <= 1:
        return next(iter(new.values()), None)
    votes = Counter(map(space.shape_of, drawn))
    promise = {key: math.sqrt(votes[key]) * _novelty(trials, x) for key, x in new.items()}
    costed = sorted(new, key=lambda key: -promise[key])[:_COSTED]
    return new[max(costed, key=lambda key: promise[key] / _cost(study, trials, new[key]))]


def _novelty(trials: Trials, point: Points) -> float:
    """Add up, over a shape's settings, how far each lies from its nearest tried value (0 to 1)."""
    space = trials.space
    if not trials.shapes:
        return 1.0
    tried, own = (space.shares_of(np.array(x)) for x in (list(trials.shapes.values()), [point]))
    gaps = np.abs(tried - own)
    gaps = np.where(space.is_ordered, np.minimum(2 * gaps, 1), np.ceil(gaps))
    nearest = np.nan_to_num(gaps, nan=1).min(axis=0)
    return _ALWAYS_NEW + float(nearest[space.in_shape & ~np.isnan(point)].sum())


def _cost(study: Study, trials: Trials, point: Points) -> float:
    """Estimate what it takes to compile a shape and train a batch of it, in compilations."""
    recipe = longest(study.recipe(trials.space.configuration(point)))
    steps = recipe.settings["optimizer.steps"] * len(study.spec.seeds)
    return 1 + recipe.weight * steps * int(study.episodes_a_step(recipe)) / _WORK_OF_A_COMPILATION


def longest(recipe: Recipe) -> Recipe:
    """Give a recipe the most steps and the largest batch of any that share its compilation."""
    return recipe.varied({key: recipe.spec.ends(key)[1] for key in recipe.spec.padded})

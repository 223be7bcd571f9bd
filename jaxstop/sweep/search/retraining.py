"""The honest figure for a search's settings: new seeds, tested on new instances.

The winner's score is the best of many noisy ones, and so too high. Nothing here takes part in
choosing it. Its runners-up are retrained on the same seeds, to see which can be told from it.
"""

import numpy as np

from jaxstop.sweep.fresh_test import Tested, on_fresh_instances
from jaxstop.sweep.search.rounds import Search

SEEDS = 8
_FIRST_PLACE = 1000  # among the further seeds, past any that a race uses

Retrained = dict[int, np.ndarray]
"""By trial: the parameters from each new seed, or NaN if it diverged."""


def retrain(search: Search) -> Retrained:
    """Train the finalists, and each variant's best, on the same new seeds for the steps they had.

    A search that has gone further takes other seeds, so no figure that a user has seen is reused.
    """
    trials, found = search.trials, Retrained()
    rivals = (trial for _, _, trial in trials.best_of_each_variant())
    finalists = np.array(list(dict.fromkeys([*search.finalists().tolist(), *rivals])), np.intp)
    seeds = search.further_seeds(_FIRST_PLACE + SEEDS * trials.runs + np.arange(SEEDS))
    for group in search.by_shape(finalists):
        points, last = trials.points[group].repeat(SEEDS, axis=0), trials.steps[group].max()
        trained = search.train(points, np.tile(seeds, len(group)), 0, last)
        params = np.where(np.isnan(trained.scores[:, :1]), np.nan, trained.params)
        found |= dict(zip(group.tolist(), np.split(params, len(group)), strict=True))
    return found


def tested(search: Search, retrained: Retrained) -> dict[int, Tested]:
    """Test each retrained trial on fresh instances."""
    found = {}
    for trial, params in retrained.items():
        recipe = search.study.recipe(search.space.configuration(search.trials.points[trial]))
        hard = recipe.part("score").hard
        found[trial] = on_fresh_instances(search.study, recipe, params, hard=hard)
    return found

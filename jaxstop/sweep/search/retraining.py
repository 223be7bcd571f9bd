"""The honest figure for a search's settings: new seeds, tested on new instances.

The winner's score is the best of many noisy ones, and so too high. Nothing here takes part in
choosing it. Its runners-up are retrained on the same seeds, to see which can be told from it.
"""

from typing import Any

import numpy as np

from jaxstop.stats.intervals import student_half_width
from jaxstop.sweep.fresh_test import Tested, on_fresh_instances
from jaxstop.sweep.search.rounds import Search
from jaxstop.sweep.search.trials import Numbers
from jaxstop.sweep.winner import unflatten

SEEDS = 8
_FIRST_PLACE = 1000  # among the further seeds, past any that a race uses

Retrained = dict[int, np.ndarray]
"""By trial, with the winner first: the parameters from each new seed, or NaN if it diverged."""


def retrain(search: Search, finalists: Numbers) -> Retrained:
    """Train each finalist on the same new seeds, for as many steps as it had.

    A search that has gone further takes other seeds, so no figure that a user has seen is reused.
    """
    trials, found = search.trials, Retrained()
    seeds = search.further_seeds(_FIRST_PLACE + SEEDS * trials.runs + np.arange(SEEDS))
    for group in search.by_shape(finalists):
        points, last = trials.points[group].repeat(SEEDS, axis=0), trials.steps[group].max()
        trained = search.train(points, np.tile(seeds, len(group)), 0, last)
        params = np.where(np.isnan(trained.scores[:, :1]), np.nan, trained.params)
        found |= dict(zip(group.tolist(), np.split(params, len(group)), strict=True))
    return {trial: found[trial] for trial in finalists.tolist()}


def compare(search: Search, retrained: Retrained) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Test the retrained finalists. The 95% intervals count the noise of seeds and of instances.

    Returns:
        The winner's `mean`, with `low`, `high`, and the counts of `seeds` and of those `diverged`.
        Then for each runner-up, how far it is `behind`, with `low`, `high`, and whether it is
        `tied`: not clearly worse.
    """
    (_, winner), *others = ((trial, _tests(search, trial, x)) for trial, x in retrained.items())
    figures = {"seeds": SEEDS, "diverged": SEEDS - len(winner)}
    figures |= _estimate("mean", list(winner.values()))
    runners_up = []
    for trial, other in others:
        shared = [seed for seed in winner if seed in other]
        lead = _estimate("behind", *([each[x] for x in shared] for each in (winner, other)))
        is_tied = len(other) >= len(winner) and (lead["low"] is None or lead["low"] <= 0)
        settings = search.space.settings(search.trials.points[trial])
        runners_up.append({"trial": trial, "settings": settings, **lead, "tied": is_tied})
    return figures, runners_up


def _tests(search: Search, trial: int, params: np.ndarray) -> dict[int, Tested]:
    """Test a trial's policy from each seed that did not diverge, by the seed's place."""
    recipe = search.study.recipe(search.space.configuration(search.trials.points[trial]))
    policy = recipe.policy(recipe.problem(recipe.data.splits[0]))
    hard, like = recipe.part("score").hard, policy.prior().mean
    return {
        place: on_fresh_instances(search.study, recipe, unflatten(flat, like), hard=hard)
        for place, flat in enumerate(params)
        if np.isfinite(flat).all()
    }


def _estimate(name: str, tests: list[Tested], less: list[Tested] | None = None) -> dict[str, Any]:
    """Estimate the mean objective over seeds, `less` that of other tests on the same seeds."""
    if not tests:
        return dict.fromkeys([name, "low", "high"])
    (goal, sums, _), totals = tests[0], np.mean([each.totals for each in tests], axis=0)
    values = np.array([sums.value(goal, each.totals) for each in tests])
    if less is None:
        by_instance = np.ptp(sums.value_interval(goal, totals)) / 2
    else:
        values -= [sums.value(goal, each.totals) for each in less]
        _, error = sums.lead(goal, totals, np.mean([each.totals for each in less], axis=0))
        by_instance = np.float64(student_half_width(error, np.count_nonzero(sums.sizes)))
    by_seed = student_half_width(values.std() / np.sqrt(max(len(values) - 1, 1)), len(values))
    mean, reach = values.mean(), np.hypot(by_instance, by_seed)
    found = {name: mean, "low": mean - reach, "high": mean + reach}
    return {key: float(x) if np.isfinite(x) else None for key, x in found.items()}

"""Testing a study's best runs on instances that had no part in training or choosing them.

The score by which a winner was chosen is biased upward. `winner` saves this unbiased one with it,
and the summary compares its rivals by it.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstop.core.bits import Address, seed_from
from jaxstop.core.episode import Outcome, expect_drawn_episode
from jaxstop.core.params import unflatten
from jaxstop.core.rollouts import expectation
from jaxstop.engine.runs import map_sharing
from jaxstop.fitting.criteria import Criterion
from jaxstop.fitting.group_sums import GroupSums, Totals
from jaxstop.policies import Hard
from jaxstop.stats.intervals import student_half_width
from jaxstop.sweep.runs.one_run import keys
from jaxstop.sweep.spec.recipe import Recipe
from jaxstop.sweep.study import Study

_USUAL_EPISODES = 100_000
_EPISODES_IN_ALL = 800_000  # which many runs share, though none gets fewer than it was scored on


class Tested(NamedTuple):
    """The results of one configuration's runs on the test instances."""

    goal: Criterion
    sums: GroupSums
    totals: Totals
    """The reward, cost and stages within each group, as a mean over the runs."""
    values: np.ndarray
    """Each run's objective, or NaN if it had diverged."""

    def figures(self) -> dict[str, float | None]:
        """Return one run's mean reward and time, and its objective with a 95% interval.

        The time includes the overhead, and a figure that is not finite becomes None.
        """
        reward, cost, _ = self.sums.means(self.totals)
        low, high = self.sums.value_interval(self.goal, self.totals)
        found = {"objective": self.values[0], "reward": reward, "time": self.goal.overhead + cost}
        return _finite(found | {"low": low, "high": high})

    def over_seeds(self) -> dict[str, Any]:
        """Return the objective's `mean`, `low` and `high`, and the `seeds` and those `diverged`.

        The 95% interval counts the noise of seeds and of instances.
        """
        by_instance = np.ptp(self.sums.value_interval(self.goal, self.totals)) / 2
        counts = {"seeds": len(self.values), "diverged": int(np.isnan(self.values).sum())}
        return counts | _estimate("mean", self.values, by_instance)

    def behind(self, winner: "Tested") -> dict[str, Any]:
        """Say how far these runs are `behind` a winner's, paired by seed and by instance.

        `low` and `high` end the 95% interval, and they are `tied` if they are not clearly worse.
        """
        _, error = self.sums.lead(self.goal, winner.totals, self.totals)
        by_instance = student_half_width(error, np.count_nonzero(self.sums.sizes))
        lead = _estimate("behind", winner.values - self.values, float(by_instance))
        is_as_safe = np.isnan(self.values).sum() <= np.isnan(winner.values).sum()
        return lead | {"tied": bool(is_as_safe and (lead["low"] is None or lead["low"] <= 0))}


def on_fresh_instances(study: Study, recipe: Recipe, params: np.ndarray, *, hard: bool) -> Tested:
    """Compute expected outcomes on a log's test split, or on new simulated instances.

    `params` is [runs, parameters], with NaN for a run that diverged. A `hard` policy is the
    deterministic one.
    """
    data, overhead = recipe.data, float(np.asarray(recipe.problem(recipe.data.splits[2]).overhead))
    shape = f"test, {study.seed}, {hard}: {recipe.shape('problem', 'policy')}"
    if shape not in study.compiled:
        known = recipe.known(shape, Outcome(*np.zeros(3)))
        study.compiled[shape] = map_sharing(
            partial(_test, recipe, hard), study.wanted_engine, known
        )
    count = max(
        recipe.part("score").episodes, min(_USUAL_EPISODES, _EPISODES_IN_ALL // len(params))
    )
    episodes = np.arange(1 if data.finite else count, dtype=np.int32)
    if data.finite:
        count = sum(len(bucket.instances) for bucket in data.splits[2].buckets)
    groups, weights = np.arange(count), np.ones(count)
    if data.test_traces is not None:
        groups, weights = data.test_traces.groups, data.test_traces.weights
    goal, sums = Criterion(recipe.objective(), overhead), GroupSums.of(groups, weights)
    numbers = {key: x for key, x in recipe.numbers.items() if key.startswith(("problem", "policy"))}
    healthy = np.flatnonzero(np.isfinite(params).all(axis=1))
    totals, values = np.zeros((3, len(sums.sizes))), np.full(len(params), np.nan)
    for run in healthy:
        shared = data.splits[::2], np.uint32(study.seed), numbers, params[run]
        outcome = study.compiled[shape](shared, episodes)
        reward, time, stages = (np.asarray(each, np.float64).ravel() for each in outcome)
        cost = time - np.asarray(overhead, outcome.time.dtype)
        own = sums.add_up(weights * [reward, cost, stages], groups)
        totals, values[run] = totals + own / len(healthy), sums.value(goal, own)
    return Tested(goal, sums, totals if len(healthy) else totals * np.nan, values)


def _test(recipe: Recipe, hard: bool, shared: Any, episode: jax.Array) -> Outcome:
    """Compute the expected outcome on a simulator's test instance, or on all of a table's.

    The problem is built while tracing, so that a user's closures cause no second compilation.
    """
    (training, testing), seed, numbers, flat = shared
    recipe = recipe.varied(numbers)
    problem, policy = recipe.problem(testing), recipe.policy(recipe.problem(training))
    judged, params = Hard(policy) if hard else policy, unflatten(flat, policy.prior().mean)
    if recipe.data.finite:
        return expectation(problem, judged, params)
    address = Address(seed_from(keys(seed)[2]), 0, episode)
    return expect_drawn_episode(problem, judged, params, address)


def _estimate(name: str, values: np.ndarray, by_instance: float) -> dict[str, Any]:
    """Estimate the mean of values by seed, with a 95% interval widened for the instances' noise."""
    if not len(values := values[~np.isnan(values)]):
        return dict.fromkeys([name, "low", "high"])
    by_seed = student_half_width(values.std() / np.sqrt(max(len(values) - 1, 1)), len(values))
    mean, reach = values.mean(), np.hypot(by_instance, by_seed)
    return _finite({name: mean, "low": mean - reach, "high": mean + reach})


def _finite(figures: dict[str, Any]) -> dict[str, float | None]:
    """Make figures fit for JSON, with None for any that is not finite."""
    return {key: float(x) if np.isfinite(x) else None for key, x in figures.items()}

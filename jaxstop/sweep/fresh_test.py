"""Testing a study's winner on instances that had no part in training or choosing it.

The score by which a winner was chosen is biased upward. `winner` saves this unbiased one with it.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstop.core.episode import Outcome
from jaxstop.core.rollouts import expectation
from jaxstop.engine.runs import map_sharing
from jaxstop.fitting.criteria import Criterion
from jaxstop.fitting.group_sums import GroupSums, Totals
from jaxstop.policies import Hard, Params
from jaxstop.sweep.runs.one_run import keys
from jaxstop.sweep.spec.recipe import Recipe
from jaxstop.sweep.study import Study

_FEWEST_EPISODES = 100_000


class Tested(NamedTuple):
    """A policy's reward, cost and stages on the test instances, summed within each group.

    It also holds the objective, so that it can give that objective's value and 95% interval.
    """

    goal: Criterion
    sums: GroupSums
    totals: Totals

    def figures(self) -> dict[str, float | None]:
        """Return the mean reward and time, and the objective with its 95% interval.

        The time includes the overhead, and a figure that is not finite becomes None.
        """
        reward, cost, _ = self.sums.means(self.totals)
        low, high = self.sums.value_interval(self.goal, self.totals)
        found = {
            "objective": self.sums.value(self.goal, self.totals),
            **{"reward": reward, "time": self.goal.overhead + cost, "low": low, "high": high},
        }
        return {key: float(x) if np.isfinite(x) else None for key, x in found.items()}


def on_fresh_instances(study: Study, recipe: Recipe, params: Params, *, hard: bool) -> Tested:
    """Compute a policy's expected outcomes on a log's test split, or on new simulated instances.

    For a simulator, at least 100,000 instances are drawn. A `hard` policy is the deterministic one.
    """
    data, shape = (
        recipe.data,
        f"test, {study.seed}, {hard}: {recipe.shape('problem', 'policy', 'score')}",
    )
    if shape not in study.compiled:
        known = recipe.known(shape, Outcome(*np.zeros(3)))
        study.compiled[shape] = map_sharing(
            partial(_test, recipe, hard), study.wanted_engine, known
        )
    run = jax.tree.map(lambda leaf: leaf[None], (recipe.numbers, params))
    outcome = study.compiled[shape]((data.splits[::2], np.uint32(study.seed)), run)
    reward, time, stages = (np.asarray(each, np.float64)[0] for each in outcome)
    groups, weights = np.arange(len(reward)), np.ones(len(reward))
    if data.test_traces is not None:
        groups, weights = data.test_traces.groups, data.test_traces.weights
    overhead = float(np.asarray(recipe.problem(data.splits[2]).overhead))
    goal, sums = Criterion(recipe.objective(), overhead), GroupSums.of(groups, weights)
    cost = time - np.asarray(overhead, outcome.time.dtype)
    return Tested(goal, sums, sums.add_up(weights * [reward, cost, stages], groups))


def _test(recipe: Recipe, hard: bool, shared: Any, run: Any) -> Outcome:
    """Compute one run's expected outcome on each test instance, with the key kept for testing.

    The problem is built while tracing, so that a user's closures cause no second compilation.
    """
    ((training, testing), seed), (numbers, params) = shared, run
    recipe = recipe.varied(numbers)
    policy = recipe.policy(recipe.problem(training))
    episodes = None if recipe.data.finite else max(recipe.part("score").episodes, _FEWEST_EPISODES)
    judged = Hard(policy) if hard else policy
    return expectation(recipe.problem(testing), judged, params, keys(seed)[2], episodes)

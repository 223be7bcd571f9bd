"""Testing a study's winner on instances that had no part in training or choosing it.

The score by which a winner was chosen is biased upward. `winner` saves this unbiased one with it.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstop.core.episode import Outcome
from jaxstop.core.rollouts import expectation
from jaxstop.engine.known import Known
from jaxstop.engine.runs import map_sharing
from jaxstop.fitting.criteria import Criterion
from jaxstop.fitting.group_sums import GroupSums, Totals
from jaxstop.policies import Params, Policy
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


def on_fresh_instances(study: Study, recipe: Recipe, policy: Policy, params: Params) -> Tested:
    """Compute a policy's expected outcomes on a log's test split, or on new simulated instances.

    For a simulator, at least 100,000 instances are drawn.
    """
    data, problem = recipe.data, recipe.problem(recipe.data.splits[2])
    episodes = None if data.finite else max(recipe.part("score").episodes, _FEWEST_EPISODES)
    run = _expectation(episodes, study.wanted_engine, is_built_in=not study.spec.own_sections)
    outcome = run((problem, policy, params), np.array([study.seed], np.uint32))
    reward, time, stages = (np.asarray(each, np.float64)[0] for each in outcome)
    groups, weights = np.arange(len(reward)), np.ones(len(reward))
    if data.test_traces is not None:
        groups, weights = data.test_traces.groups, data.test_traces.weights
    goal = Criterion(recipe.objective(), float(np.asarray(problem.overhead)))
    sums = GroupSums.of(groups, weights)
    cost = time - np.asarray(goal.overhead, outcome.time.dtype)
    return Tested(goal, sums, sums.add_up(weights * [reward, cost, stages], groups))


@lru_cache(8)
def _expectation(
    episodes: int | None, engine: str, *, is_built_in: bool
) -> Callable[[Any, Any], Any]:
    """Build the function that computes a policy's expected outcome on each test instance.

    That function takes `(problem, policy, params)` and an array of study seeds, from which it
    derives the keys that are reserved for testing. It is cached, so that it compiles once.
    """

    def test(tested: Any, seed: jax.Array) -> Any:
        return expectation(*tested, keys(seed)[2], episodes)

    known = Known(f"test on {episodes}", Outcome(*np.zeros(3))) if is_built_in else None
    return map_sharing(test, engine, known)

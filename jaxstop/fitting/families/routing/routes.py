"""What the routing families share: their candidates, their prices and the stages to combine.

`simple` and `value` build on this. All of it assumes that every instance ran every stage.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.decision_rows import DecisionRows, keeps_limits
from jaxstop.fitting.candidates.pareto import ParetoFront, undominated
from jaxstop.fitting.candidates.regression import quick_cos
from jaxstop.fitting.candidates.rules import Replay, try_candidates
from jaxstop.runtime import Router
from jaxstop.runtime.forks import Fork, Route, follow
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

LONGEST_ROUTE = 3
_MOST_COMBINED = 7


class Routes(NamedTuple):
    """A routing candidate: a decision node for each route, or sequence of stages, it may take."""

    forks: Mapping[Route, Fork]

    @classmethod
    def alone(cls, stage: int) -> "Routes":
        """Build the candidate that runs just this stage, counted from 1, and gives its answer."""
        return cls({(): Fork((stage,)), (stage,): Fork((-stage,))})

    def outcomes(self, replay: Replay) -> Outcomes:
        table = replay.route_table
        return Outcomes.routed(replay.traces, *follow(self.forks, table, table.shape, quick_cos))

    def deploy(self, traces: Traces) -> Router:
        read = {reading.name for fork in self.forks.values() for reading in fork.readings}
        categories = {name: labels for name, labels in traces.categories.items() if name in read}
        return Router(self.forks, int(traces.lengths[0]), categories=categories)


def stage_major(traces: Traces, column: NDArray[np.float64]) -> NDArray[np.float64]:
    """Reshape a column of [rows] to [stages, instances], where every instance has every stage."""
    return np.ascontiguousarray(column.reshape(len(traces.lengths), -1).T)


def means_alone(traces: Traces) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Compute the mean reward and the mean cost of running each stage alone, each as [stages]."""
    shares = traces.weights / traces.weights.sum()
    return stage_major(traces, traces.reward) @ shares, stage_major(traces, traces.cost) @ shares


def prices_near(decisions: DecisionRows, price: float) -> NDArray[np.float64]:
    """Choose the prices of cost at which to train routers.

    They span the whole frontier, with more around the goal's `price` unless that is NaN.
    """
    low, high = decisions.price_range()
    near = np.zeros(0) if np.isnan(price) else price * np.geomspace(0.5, 2, 7)
    return np.unique(np.r_[np.geomspace(low, 3 * high, 11), near])


def stages_to_combine(decisions: DecisionRows) -> list[int]:
    """Choose the stages that a router may run in sequence, counted from 1 and cheapest first.

    If there are more than seven, it keeps those that make the best two-stage cascades, as estimated
    from the logged rewards.
    """
    traces = decisions.traces
    order = np.argsort(means_alone(traces)[1].astype(np.float32), kind="stable").tolist()
    if len(order) <= _MOST_COMBINED:
        return [stage + 1 for stage in order]
    reward, cost = stage_major(traces, traces.reward), stage_major(traces, traces.cost)
    prices, pairs = np.geomspace(*decisions.price_range(), 6), list(combinations(order, 2))
    rankings = []
    for price in prices:
        # Half of hindsight's gain is about what a real threshold gets.
        worth = [
            traces.mean(
                reward[a] - price * cost[a] + _half_wise(reward[b] - reward[a] - price * cost[b])
            )
            for a, b in pairs
        ]
        rankings.append(np.argsort(np.negative(worth), kind="stable"))
    best_first = dict.fromkeys(x for index in np.transpose(rankings).ravel() for x in pairs[index])
    return [stage + 1 for stage in order if stage in list(best_first)[:_MOST_COMBINED]]


def _half_wise(gain: NDArray[np.float64]) -> NDArray[np.float64]:
    """Estimate how much of each instance's `gain` from a second stage a real rule would get.

    It is the mean of what an oracle gets, and what the better of always and never running that
    stage gets.
    """
    return (gain.clip(min=0) + gain * (gain.mean() > 0)) / 2


def pareto_front(
    decisions: DecisionRows,
    candidates: Sequence[Routes],
    utilities: Sequence[tuple[float, float]] = (),
) -> ParetoFront:
    """Return the Pareto front of these routing candidates and of each stage run alone.

    Candidates whose training reward is overfitted come with `utilities`: for each, a price and an
    honest estimate of mean reward − price · cost, which caps the reward it is credited with.
    Candidates that break a limit are dropped. If all do, the one with the least second cost stays.
    """
    traces = decisions.traces
    candidates = [*map(Routes.alone, range(1, decisions.longest + 1)), *candidates]
    outcomes = try_candidates(candidates, traces)
    reward, cost = np.array([list(map(traces.mean, each[:2])) for each in outcomes]).T
    for index, (price, utility) in enumerate(utilities, start=decisions.longest):
        reward[index] = min(reward[index], utility + price * cost[index])
    kept = np.flatnonzero(keeps_limits(decisions.limits, traces, outcomes))
    if not len(kept):
        kept = np.argmin([traces.mean(each.second_cost) for each in outcomes], keepdims=True)
    return undominated(reward[kept], cost[kept], lambda index: candidates[kept[index]])

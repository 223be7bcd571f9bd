"""What the routing families share: their plans, their prices and the stages that they combine."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.decision_rows import DecisionRows, keep_limits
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
    forks: Mapping[Route, Fork]

    @classmethod
    def alone(cls, stage: int) -> "Routes":
        return cls({(): Fork((stage,)), (stage,): Fork((-stage,))})

    def outcomes(self, replay: Replay) -> Outcomes:
        table = replay.route_table
        return Outcomes.routed(replay.traces, *follow(self.forks, table, table.shape, quick_cos))

    def deploy(self, traces: Traces) -> Router:
        read = {reading.name for fork in self.forks.values() for reading in fork.readings}
        categories = {name: labels for name, labels in traces.categories.items() if name in read}
        return Router(self.forks, int(traces.lengths[0]), categories=categories)


def by_stage(traces: Traces, column: NDArray[np.float64]) -> NDArray[np.float64]:
    """[stages, instances]"""
    return np.ascontiguousarray(column.reshape(len(traces.lengths), -1).T)


def means_alone(traces: Traces) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """[stages]: the mean reward and cost of each by itself."""
    shares = traces.weights / traces.weights.sum()
    return by_stage(traces, traces.reward) @ shares, by_stage(traces, traces.cost) @ shares


def prices_near(decisions: DecisionRows, price: float) -> NDArray[np.float64]:
    """A spread over the whole frontier and, unless it is NaN, a closer one around the `price`."""
    low, high = decisions.price_range()
    near = np.zeros(0) if np.isnan(price) else price * np.geomspace(0.5, 2, 7)
    return np.unique(np.r_[np.geomspace(low, 3 * high, 11), near])


def stages_to_combine(decisions: DecisionRows) -> list[int]:
    """In order of their mean cost. Of many, those of the best pairs if hindsight chose between."""
    traces = decisions.traces
    order = np.argsort(means_alone(traces)[1].astype(np.float32), kind="stable").tolist()
    if len(order) <= _MOST_COMBINED:
        return [stage + 1 for stage in order]
    reward, cost = by_stage(traces, traces.reward), by_stage(traces, traces.cost)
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
    return (gain.clip(min=0) + gain * (gain.mean() > 0)) / 2


def pareto_front(
    decisions: DecisionRows,
    candidates: Sequence[Routes],
    utilities: Sequence[tuple[float, float]] = (),
) -> ParetoFront:
    """The best of these and of the single stages.

    Plans that flatter themselves on their own instances come with `utilities`: a price, and an
    honest mean of the reward less that price of the cost.
    """
    traces = decisions.traces
    candidates = [*map(Routes.alone, range(1, decisions.longest + 1)), *candidates]
    outcomes = try_candidates(candidates, traces)
    reward, cost = np.array([list(map(traces.mean, each[:2])) for each in outcomes]).T
    for index, (price, utility) in enumerate(utilities, start=decisions.longest):
        reward[index] = min(reward[index], utility + price * cost[index])
    second = [each.second_cost for each in outcomes]
    kept = np.flatnonzero(keep_limits(decisions.limits, traces, second))
    kept = kept if len(kept) else np.argmin(list(map(traces.mean, second)), keepdims=True)
    return undominated(reward[kept], cost[kept], lambda index: candidates[kept[index]])

"""The routing family that predicts what each next stage, and each answer, is worth.

It fits a regression at every route of up to three stages, by backward induction, with
`candidates.regression`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront
from jaxstop.fitting.candidates.regression import (
    Layout,
    Scale,
    quick_cos,
    regress,
    sample_of,
    scale_of,
)
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.families.routing.routes import (
    LONGEST_ROUTE,
    Routes,
    pareto_front,
    prices_near,
    stage_major,
    stages_to_combine,
)
from jaxstop.runtime.forks import Fork, Reading, Route
from jaxstop.runtime.route_table import RouteTable, answer_codes
from jaxstop.traces.table import Traces


@dataclass(frozen=True)
class RouteValue(Family):
    """The family of routers that take the action of the highest predicted value.

    `before` names the features that are known before any stage.
    """

    before: tuple[str, ...]
    name, words = "value", "value regression"

    def prepare(self, decisions: DecisionRows, price: float) -> ParetoFront:
        prices, sample = prices_near(decisions, price), sample_of(decisions.traces)
        induction = _Induction(sample, self.before, decisions.once(stages_to_combine), prices)
        utilities = list(zip(prices, map(sample.mean, induction.solve(())), strict=True))
        candidates = [Routes(dict(induction.forks((), index))) for index in range(len(prices))]
        return pareto_front(decisions, candidates, utilities)


class _Induction:
    """Fits a router's decision nodes by backward induction, at all prices of cost together.

    There is a node for each sequence of stages that may have run, and the longest are fitted first.
    A sequence takes its stages in order of their mean cost.
    """

    def __init__(
        self,
        traces: Traces,
        before: tuple[str, ...],
        stages: list[int],
        prices: NDArray[np.float64],
    ) -> None:
        self._traces, self._before, self._stages, self._prices = traces, before, stages, prices
        self._reward, self._cost = (
            stage_major(traces, traces.reward),
            stage_major(traces, traces.cost),
        )
        self._table = RouteTable(traces, traces.categories)
        self._scaled = cache(self._scale)
        self._fork_at: dict[Route, Callable[[int], Fork]] = {}

    def solve(self, route: Route) -> NDArray[np.float64]:
        """Fit the nodes from this route on, and return the utility that each instance then gets.

        That is the reward less the price of further costs, as [prices, instances], or one row for
        all prices.
        """
        actions = [*(-stage for stage in reversed(route)), *self._next_stages(route)]
        worth = np.stack(np.broadcast_arrays(*(self._worth(route, x) for x in actions)), axis=1)
        readings = [x for x in self._readings(route) if np.ptp(self._scaled(x)[1]) > 0]
        if len(actions) == 1 or not readings:
            best = (worth @ self._traces.weights).argmax(axis=1)
            self._fork_at[route] = lambda price: Fork((actions[best[price % len(best)]],))
            return worth[np.arange(len(best)), best]

        scales, columns = zip(*map(self._scaled, readings), strict=True)
        inputs = np.transpose(columns)
        # Only differences decide, and they are far less noisy than the rewards.
        advantage = worth - worth.mean(axis=1, keepdims=True)
        basis, sizes = Layout.of(scales, inputs, advantage[len(worth) // 2].T).basis(inputs)
        targets, traces = advantage.reshape(-1, len(inputs)), self._traces
        found = regress(
            basis.terms(inputs, quick_cos), sizes, targets, traces.weights, traces.groups
        )
        # Chosen without the instance itself, or the earlier choices would count on its luck.
        chosen = found.left_out.reshape(worth.shape).argmax(axis=1)
        weights, bias = (x.reshape(*worth.shape[:2], -1) for x in (found.weights, found.bias))
        taken = [np.flatnonzero(np.bincount(each)) for each in chosen]

        def fork(price: int) -> Fork:
            price, scaling = price % len(taken), tuple(each.curve for each in scales)
            kept = tuple(actions[index] for index in taken[price])
            own = weights[price, taken[price]], bias[price, taken[price], 0]
            return (
                Fork(kept, tuple(readings), *own, scaling, basis) if len(kept) > 1 else Fork(kept)
            )

        self._fork_at[route] = fork
        return np.take_along_axis(worth, chosen[:, None], axis=1)[:, 0]

    def forks(self, route: Route, price: int) -> Iterator[tuple[Route, Fork]]:
        """Yield the solved nodes that this route can reach, at the price of this index."""
        yield route, (fork := self._fork_at[route](price))
        for action in fork.actions:
            if action > 0:
                yield from self.forks((*route, action), price)

    def _worth(self, route: Route, action: int) -> NDArray[np.float64]:
        if action < 0:
            return self._reward[None, -action - 1]
        return self.solve((*route, action)) - self._prices[:, None] * self._cost[action - 1]

    def _next_stages(self, route: Route) -> list[int]:
        if not route:  # any may answer alone
            return list(range(1, len(self._reward) + 1))
        if len(route) == LONGEST_ROUTE or route[-1] not in self._stages:
            return []
        return self._stages[self._stages.index(route[-1]) + 1 :]

    def _readings(self, route: Route) -> Iterator[Reading]:
        own = [name for name in self._traces.feature_names if name not in self._before]
        yield from (Reading(0, name) for name in self._before)
        yield from (Reading(stage, name) for stage in route for name in (*own, "cost"))
        if answer_codes(self._traces) is not None:
            yield from (
                Reading(later, "answer", earlier) for earlier, later in combinations(route, 2)
            )

    def _scale(self, reading: Reading) -> tuple[Scale, NDArray[np.float64]]:
        values, regret = self._table(reading), -self._reward[max(reading.stage - 1, 0)]
        scale = scale_of(values, regret, is_category=reading.name in self._traces.categories)
        if scale.curve.missing is None:  # a router cannot just go on, so a gap reads as typical
            scale = scale._replace(curve=replace(scale.curve, missing=0))
        return scale, scale.curve(values)

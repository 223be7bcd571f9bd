"""The routers that people build by hand: one stage, or a short chain of thresholds.

`RouteMode` offers both as families, and compares every router with them as baselines.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront
from jaxstop.fitting.candidates.rules import OUT_OF_REACH
from jaxstop.fitting.candidates.thresholds import cut_points, levels_of, middle_of_best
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

_THRESHOLDS_A_STAGE = 64


class _Single(Family):
    """The family of routers that always run the same one stage."""

    name, words = "single", "one stage alone"
    is_simple, uses_price = True, False

    def prepare(self, decisions: DecisionRows, price: float) -> ParetoFront:
        return pareto_front(decisions, [])


@dataclass(frozen=True)
class ThresholdChain(Family):
    """The family of cascades of up to three stages, each with a threshold on one feature.

    The stages run in order of mean cost. `before` names the features known before any stage.
    """

    before: tuple[str, ...]
    name, words, is_simple = "chain", "a chain of thresholds", True

    def prepare(self, decisions: DecisionRows, price: float) -> ParetoFront:
        """Try every feature at a few prices, and those that win one at many."""
        winners = decisions.once(_best_features)
        prices = prices_near(decisions, price)
        tried = [_best_chains(decisions, prices, name, sign, self.before) for name, sign in winners]
        best = (max(chains, key=lambda each: each[0])[1] for chains in zip(*tried, strict=True))
        distinct = {tuple(candidate.forks.items()): candidate for candidate in best}
        return pareto_front(decisions, list(distinct.values()))


def _best_features(decisions: DecisionRows) -> list[tuple[str, int]]:
    """Choose the features on which a cascade of thresholds does best, at a few prices of cost.

    Each comes as its name and a sign: 1 to stop where it is high, or −1 where it is low.
    """
    traces, prices = decisions.traces, np.geomspace(*decisions.price_range(), 5)[1:-1]
    names = [name for name in traces.feature_names if name not in traces.categories]
    options = [(name, sign) for name in (*names, "cost") for sign in (1, -1)]
    worth = [[each[0] for each in _best_chains(decisions, prices, *option)] for option in options]
    return [options[index] for index in np.unique(np.argmax(worth, axis=0))]


def _best_chains(
    decisions: DecisionRows,
    prices: NDArray[np.float64],
    name: str,
    sign: int,
    before: tuple[str, ...] = (),
) -> list[tuple[float, Routes]]:
    """Find, at each price, the best cascade that stops when `sign` × feature `name` is high.

    Each result is a pair: reward − price · cost summed over the instances, and the cascade.
    `before` names the features that are known before any stage.
    """
    traces, stages = decisions.traces, decisions.once(stages_to_combine)
    reward, cost = (
        stage_major(traces, x) * decisions.weights for x in (traces.reward, traces.cost)
    )
    scores = sign * stage_major(traces, traces.cost if name == "cost" else traces.column(name))
    points = {x: cut_points(scores[x - 1], _THRESHOLDS_A_STAGE) for x in stages}
    levels = {x: levels_of(points[x], scores[x - 1]) for x in stages}
    offsets = np.arange(len(prices))[:, None]
    totals: dict[Route, NDArray[np.float64]] = {}
    cuts: dict[Route, NDArray[np.float64]] = {}

    def put_before(chain: Route, utility: NDArray[np.float64]) -> None:
        """Try each cheaper stage in front of a chain, whose `utility` is [prices, instances]."""
        totals[chain] = utility.sum(axis=1)
        for stage in stages[: stages.index(chain[0])] if len(chain) < LONGEST_ROUTE else ():
            gain, size = utility - reward[stage - 1], len(points[stage])
            sums = np.bincount(
                (offsets * size + levels[stage]).ravel(), gain.ravel(), len(prices) * size
            )
            chosen = middle_of_best(sums.reshape(len(prices), size).cumsum(axis=1))
            cuts[(stage, *chain)] = points[stage][chosen]
            put_before((stage, *chain), alone(stage) + gain * (levels[stage] <= chosen[:, None]))

    def alone(stage: int) -> NDArray[np.float64]:
        return reward[stage - 1] - prices[:, None] * cost[stage - 1]

    def forks(chain: Route, price: int) -> Iterator[tuple[Route, Fork]]:
        yield (), Fork(chain[:1])
        for place, stage in enumerate(chain[:-1], start=1):
            cut = float(cuts[chain[place - 1 :]][price].clip(-OUT_OF_REACH, OUT_OF_REACH))
            yield (
                chain[:place],
                Fork(
                    (chain[place], -stage),
                    (Reading(0 if name in before else stage, name),),
                    (sign,),
                    (-cut,),
                ),
            )
        yield chain, Fork((-chain[-1],))

    for stage in stages:
        put_before((stage,), alone(stage))
    chains = sorted(totals, key=len)  # so that of equals the shortest wins
    worth = np.array([totals[chain] for chain in chains])
    best = (worth >= worth.max(axis=0) - 1e-9 * np.abs(worth).max(axis=0)).argmax(axis=0)
    return [
        (worth[x, price], Routes(dict(forks(chains[x], price)))) for price, x in enumerate(best)
    ]


SINGLE = _Single()

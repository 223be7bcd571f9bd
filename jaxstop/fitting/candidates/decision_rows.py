"""`DecisionRows`: a training set, as the rows at which a policy decides whether to go on.

Every family trains on one. Going on from a row adds a known amount to the reward, the cost and any
constrained value, so a rule's means are sums over the rows at which it goes on.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.pareto import ParetoFront, undominated
from jaxstop.fitting.candidates.rules import Candidate, Scorer, fixed_stage
from jaxstop.stats.groups import effective_count
from jaxstop.traces.limits import Limit
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

_SURE = 1.645  # standard errors: a limit then holds on new data about 95 times in 100


class DecisionRows:
    """A training set, as the rows of a log at which a policy must choose to stop or go on.

    Those are all but each instance's last. `inputs` is [decisions, inputs]. `gain` and `cost` are
    [decisions]: the next stage's change in reward, and its cost. Both are already multiplied by the
    instances' weights, so they can be summed as they are.
    """

    def __init__(self, traces: Traces, limits: Sequence[Limit] = ()) -> None:
        self.traces, self.limits = traces, limits
        self.rows = np.delete(np.arange(len(traces.cost)), traces.ends)
        self.inputs = np.asfortranarray(traces.with_stage_and_cost().features[self.rows])
        self.scores = Scorer(self.inputs)
        self.stage = traces.stage[self.rows]
        self.instance = np.repeat(np.arange(len(traces.lengths)), traces.lengths - 1)
        self.weights = traces.weights / traces.weights.mean()
        constrained_values = [
            limit.constrained_value(traces.second_spent) ** power
            for limit in limits
            for power in (1, 2)
        ]
        steps = [np.diff(traces.reward)[self.rows], traces.cost[self.rows + 1]]
        steps += [np.diff(each)[self.rows] for each in constrained_values]
        self.added = np.array(steps) * self.weights[self.instance]
        """[quantities, decisions]: what going on adds to the reward, to the cost, and to each
        limit's constrained value and its square."""
        self.gain, self.cost = self.added[:2]
        columns = traces.reward, traces.cost, *constrained_values
        self._first = np.array([(x[traces.starts] * self.weights).sum() for x in columns])
        self.longest = int(traces.lengths.max())
        self._made: dict[Any, Any] = {}

    def once(self, make: Callable[..., Any], *arguments: Any) -> Any:
        """Return `make(self, *arguments)`, computed once for all the families that ask."""
        if (key := (make, *arguments)) not in self._made:
            self._made[key] = make(self, *arguments)
        return self._made[key]

    @cached_property
    def by_stage(self) -> list[NDArray[np.intp]]:
        """The indices of the decisions at each stage.

        The longest instance comes first, so that each has the same position at every stage it
        reaches.
        """
        counts = self.traces.lengths - 1
        firsts = (counts.cumsum() - counts)[np.argsort(-counts, kind="stable")]
        return [firsts[:count] + stage for stage, count in enumerate(np.bincount(self.stage))]

    @cached_property
    def best_reward(self) -> NDArray[np.float64]:
        """[instances]: the most that hindsight could earn."""
        return self.traces.reward[self.traces.best_rows(self.traces.reward)]

    @cached_property
    def regret(self) -> NDArray[np.float64]:
        """[decisions]: the reward that stopping there gives up, against the instance's best."""
        return self.best_reward[self.instance] - self.traces.reward[self.rows]

    def means(self, totals: NDArray[np.float64]) -> NDArray[np.float64]:
        """Compute rules' mean reward, cost and constrained values, as [quantities, rules].

        `totals` has that shape too, and sums `added` over the rows where each rule goes on.
        """
        return (self._first[:, None] + totals) / len(self.weights)

    def keeps_limits(self, totals: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Mark the rules, given by their `totals`, that keep every limit with a safe margin."""
        moments, within = self.means(totals)[2:], np.ones(totals.shape[1], bool)
        for limit, mean, square in zip(self.limits, moments[::2], moments[1::2], strict=True):
            within &= _surely_within(limit, mean, square, self.traces)
        return within

    def pareto_front(
        self, totals: NDArray[np.float64], rule: Callable[[int], Candidate]
    ) -> ParetoFront:
        """Return the Pareto front of the rules that keep the limits.

        `totals` has a column for each rule, which `rule(index)` builds. If none keeps the limits,
        the front holds the first stage alone.
        """
        reward, cost, *_ = self.means(totals)
        if len(kept := np.flatnonzero(self.keeps_limits(totals))) == 0:
            reward, cost, *_ = self.means(np.zeros((1, 1)))
            return ParetoFront(reward, cost, [fixed_stage(1)])
        return undominated(reward[kept], cost[kept], lambda index: rule(kept[index]))

    def totals_by_stage(self) -> NDArray[np.float64]:
        """Return the totals of always running 1, 2, … stages, as [quantities, stages]."""
        return np.array([np.bincount(self.stage + 1, x, self.longest).cumsum() for x in self.added])

    def price_range(self) -> tuple[float, float]:
        """Return the lowest and the highest price of cost that are worth trying.

        The first is so low that it barely counts. At the second, even hindsight only breaks even.
        """
        traces, first = self.traces, self.traces.starts
        gain = ((self.best_reward - traces.reward[first]) * self.weights).sum()
        needed = traces.spent[traces.best_rows(traces.reward)] - traces.cost[first]
        needed = (needed * self.weights).sum()
        if gain <= 0 or (whole := self.cost.sum()) <= 0:
            return 1.0, 1.0  # every price has the same answer
        return 0.02 * gain / whole, gain / max(needed, 1e-6 * whole)

    def few_prices(self, first: float) -> NDArray[np.float64]:
        """Return five prices of cost: the `first`, and four that span the frontier."""
        return np.r_[first, np.geomspace(*self.price_range(), 6)[1:-1]]


def _surely_within(
    limit: Limit, mean: NDArray[np.float64], square: NDArray[np.float64], traces: Traces
) -> NDArray[np.bool_]:
    """Tell whether each policy keeps a limit on the second cost by 1.645 standard errors.

    `mean` and `square` are each policy's first two moments, on `traces`, of what the limit bounds:
    the second cost itself or, for a percentile, the indicator that it is too high.
    """
    groups = effective_count(np.bincount(traces.groups, traces.weights))
    error = np.sqrt(np.maximum(square - mean**2 * (1 + 1e-9), 0) / groups)
    return mean + _SURE * error <= limit.bound * (1 + 1e-12)


def keeps_limits(
    limits: Sequence[Limit], traces: Traces, outcomes: Sequence[Outcomes]
) -> NDArray[np.bool_]:
    """Mark the policies that keep every limit with a safe margin, by their `outcomes`."""
    spent, within = [each.second_cost for each in outcomes], np.ones(len(outcomes), bool)
    for limit in limits:
        mean, square = (
            np.array([traces.mean(limit.constrained_value(x) ** n) for x in spent]) for n in (1, 2)
        )
        within &= _surely_within(limit, mean, square, traces)
    return within


def spread_stages(lengths: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    """Choose up to `most` stage numbers, from 1 to the longest trace's last, densest early on."""
    if lengths.max() <= most:
        return np.arange(1, lengths.max() + 1)
    usual = np.quantile(lengths, 0.99)
    numbers = np.linspace(1, usual**0.5, most - 1) ** 2
    return np.unique(np.r_[numbers.round(), lengths.max()]).astype(np.intp)

"""A training set as the places where a policy has a choice."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.rules import Scorer
from jaxstop.traces import Traces


class ChoicePoints:
    """The rows that have a stage after them, and the `gain` and `cost` of running that stage."""

    def __init__(self, traces: Traces) -> None:
        self.traces = traces
        self.rows = np.delete(np.arange(len(traces.cost)), traces.ends)
        self.inputs = np.asfortranarray(traces.with_stage_and_cost().features[self.rows])
        self.scores = Scorer(self.inputs)
        self.stage = traces.stage[self.rows]
        self.instance = np.repeat(np.arange(len(traces.lengths)), traces.lengths - 1)
        self.gain = traces.reward[self.rows + 1] - traces.reward[self.rows]
        self.cost = traces.cost[self.rows + 1]
        self.longest = int(traces.lengths.max())
        self._made: dict[Any, Any] = {}

    def once(self, make: Callable[..., Any], *arguments: Any) -> Any:
        """`make(self, *arguments)`, shared by all the families that ask for it."""
        if (key := (make, *arguments)) not in self._made:
            self._made[key] = make(self, *arguments)
        return self._made[key]

    @cached_property
    def by_stage(self) -> list[NDArray[np.intp]]:
        """The decisions at each stage, longest instance first, so that each keeps its place."""
        counts = self.traces.lengths - 1
        firsts = (counts.cumsum() - counts)[np.argsort(-counts, kind="stable")]
        return [firsts[:count] + stage for stage, count in enumerate(np.bincount(self.stage))]

    @cached_property
    def best_reward(self) -> NDArray[np.float64]:
        """[instances]: the most that hindsight could earn."""
        return self.traces.reward[self.traces.best_rows(self.traces.reward)]

    def means_by_stage(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The mean reward and cost of running up to 1, 2, … stages."""
        first = self.traces.starts
        reward, cost = (
            np.r_[column[first].sum(), np.bincount(self.stage, added)].cumsum() / len(first)
            for column, added in [(self.traces.reward, self.gain), (self.traces.cost, self.cost)]
        )
        return reward, cost

    def price_range(self) -> tuple[float, float]:
        """A price so low that it barely counts, and one at which even hindsight breaks even."""
        traces, first = self.traces, self.traces.starts
        gain = (self.best_reward - traces.reward[first]).sum()
        needed = (traces.spent[traces.best_rows(traces.reward)] - traces.cost[first]).sum()
        if gain <= 0 or (whole := self.cost.sum()) <= 0:
            return 1.0, 1.0  # every price has the same answer
        return 0.02 * gain / whole, gain / max(needed, 1e-6 * whole)

    def few_prices(self, first: float) -> NDArray[np.float64]:
        """The `first` price, and four that span the frontier."""
        return np.r_[first, np.geomspace(*self.price_range(), 6)[1:-1]]


def spread_stages(lengths: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    """Up to `most` stage numbers from 1 to the last: all of them, or more of the early ones."""
    if lengths.max() <= most:
        return np.arange(1, lengths.max() + 1)
    usual = np.quantile(lengths, 0.99)
    numbers = np.linspace(1, usual**0.5, most - 1) ** 2
    return np.unique(np.r_[numbers.round(), lengths.max()]).astype(np.intp)

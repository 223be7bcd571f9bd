"""Outcomes summed by group, and the uncertainty of their means."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from jaxstop.fitting.goals import Goal
from jaxstop.traces import Traces

QUANTITIES = ("reward", "cost", "stages")
_MOST_BLOCKS = 4096

Totals = NDArray[np.float64]
"""[..., quantities, blocks]. Those of different instances add up."""


class Tally(NamedTuple):
    """Sums outcomes within blocks, the independent units: groups or, of very many, sets of them."""

    sizes: NDArray[np.intp]
    """[blocks]: the number of instances in each."""

    @classmethod
    def of(cls, groups: NDArray[np.intp]) -> "Tally":
        return cls(np.bincount(groups % _MOST_BLOCKS))

    def within(self, groups: NDArray[np.intp]) -> "Tally":
        """The same blocks, holding only the instances that have these groups."""
        return Tally(np.bincount(groups % _MOST_BLOCKS, minlength=len(self.sizes)))

    def totals(self, traces: Traces, stopping_rows: Iterable[NDArray[np.intp]]) -> Totals:
        """[policies, quantities, blocks]"""
        blocks, columns = (
            traces.groups % _MOST_BLOCKS,
            (traces.reward, traces.spent, traces.stage + 1),
        )
        return np.array(
            [
                [np.bincount(blocks, column[rows], len(self.sizes)) for column in columns]
                for rows in stopping_rows
            ]
        )

    def means(self, totals: Totals) -> NDArray[np.float64]:
        return totals.sum(axis=-1) / self.sizes.sum()

    def standard_errors(self, totals: Totals) -> NDArray[np.float64]:
        return self._spread(self._influence(totals))

    def intervals(self, totals: Totals) -> NDArray[np.float64]:
        """[..., quantities, 2]: Student's 95% intervals."""
        reach = stdtrit(max(np.count_nonzero(self.sizes) - 1, 1), 0.975) * np.array([-1, 1])
        return self.means(totals)[..., None] + self.standard_errors(totals)[..., None] * reach

    def value(self, goal: Goal, totals: Totals) -> float:
        return float(goal.value(*self.means(totals)[:2]))

    def lead(self, goal: Goal, first: Totals, second: Totals) -> tuple[float, float]:
        """How much better the first policy is for the goal, and the paired standard error."""
        noise = [
            np.array(goal.slopes(*self.means(totals)[:2])) @ self._influence(totals)[:2]
            for totals in (first, second)
        ]
        lead = self.value(goal, first) - self.value(goal, second)
        return lead, float(self._spread(noise[0] - noise[1]))

    def _influence(self, totals: Totals) -> NDArray[np.float64]:
        return (totals - self.means(totals)[..., None] * self.sizes) / self.sizes.sum()

    def _spread(self, influence: NDArray[np.float64]) -> NDArray[np.float64]:
        count = int(np.count_nonzero(self.sizes))
        return np.hypot.reduce(influence, axis=-1) * (count / max(count - 1, 1)) ** 0.5


def mean_interval(values: NDArray[np.float64], groups: NDArray[np.intp]) -> list[float]:
    """The 95% interval of a mean over instances. With one group, it is NaN."""
    tally = Tally.of(groups)
    if np.count_nonzero(tally.sizes) < 2:
        return [np.nan, np.nan]
    return tally.intervals(np.bincount(groups % _MOST_BLOCKS, values).astype(float)).tolist()

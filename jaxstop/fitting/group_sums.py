"""Sum outcomes by group, and give the uncertainty of their means.

The instances of a group are not independent, so every standard error counts groups. Selection and
the evidence keep only these sums, which add up across folds. Errors come from *influence values*:
each group's first-order contribution to an estimate.
"""

from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop.fitting.criteria import Criterion
from jaxstop.stats.groups import effective_count, influence, standard_error
from jaxstop.stats.intervals import clopper_pearson, student_half_width
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

QUANTITIES = ("reward", "cost", "stages")
_MOST_BLOCKS = 4096
_ROUNDING = 1e-7  # in a share of a range

Totals = NDArray[np.float64]
"""Weighted sums of `QUANTITIES`, as [..., quantities, blocks]. Those of different folds add up."""


class GroupSums(NamedTuple):
    """A table's independent units, or *blocks*, over which outcomes are summed and compared.

    A block is one group or, beyond 4,096 groups, several of them.
    """

    sizes: NDArray[np.float64]
    """[blocks]: the weight of the instances in each."""

    @classmethod
    def of(cls, groups: NDArray[np.intp], weights: np.ndarray | None = None) -> "GroupSums":
        """Make the blocks for instances that have these groups and weights."""
        return cls(np.bincount(groups % _MOST_BLOCKS, weights).astype(float))

    def within(self, groups: NDArray[np.intp], weights: np.ndarray) -> "GroupSums":
        """Return the same blocks, holding only instances with these groups and weights."""
        return GroupSums(self.add_up([weights], groups)[0])

    def totals(self, traces: Traces, outcomes: Iterable[Outcomes]) -> Totals:
        """Sum each policy's weighted outcomes by block, as [policies, quantities, blocks]."""
        return np.array(
            [self.add_up(np.multiply(x[:3], traces.weights), traces.groups) for x in outcomes]
        )

    def add_up(self, outcomes: Iterable[np.ndarray], groups: NDArray[np.intp]) -> Totals:
        """Sum each of some arrays of [instances] by block, as [quantities, blocks]."""
        blocks = groups % _MOST_BLOCKS
        return np.array([np.bincount(blocks, each, len(self.sizes)) for each in outcomes])

    def means(self, totals: Totals) -> NDArray[np.float64]:
        return totals.sum(axis=-1) / self.sizes.sum()

    def standard_errors(self, totals: Totals) -> NDArray[np.float64]:
        return standard_error(influence(totals, self.sizes), self.sizes)

    def interval(
        self, totals: Totals, low: float, high: float, most_flips: float = np.inf
    ) -> NDArray[np.float64]:
        """Compute the 95% interval of the mean of one quantity that lies from `low` to `high`.

        It follows Korn and Graubard, and so also covers near those ends. It is Clopper and
        Pearson's interval for as many coin flips as would have this standard error, up to
        `most_flips`. A quantity that sat at one end counts a flip for each group.
        """
        mean, span = float(self.means(totals)), high - low or 1
        share = min(max((mean - low) / span, 0), 1)
        error = float(self.standard_errors(totals)) / span
        if error > _ROUNDING:
            flips = share * (1 - share) / error**2
        elif min(share, 1 - share) < _ROUNDING and high > low:
            flips = effective_count(self.sizes)
        else:
            return np.array([mean, mean])
        flips = (
            min(flips, most_flips) * (NormalDist().inv_cdf(0.975) / float(self._half_width(1))) ** 2
        )
        return low + span * clopper_pearson(share, flips)

    def value(self, criterion: Criterion, totals: Totals) -> float:
        """Evaluate a criterion at the mean reward and cost of one policy's totals."""
        return float(criterion.value(*self.means(totals)[:2]))

    def lead(self, criterion: Criterion, first: Totals, second: Totals) -> tuple[float, float]:
        """Return how far the first policy beats the second, and the paired standard error."""
        lead = self.value(criterion, first) - self.value(criterion, second)
        influences = self._influence(criterion, first) - self._influence(criterion, second)
        return lead, float(standard_error(influences, self.sizes))

    def value_interval(self, criterion: Criterion, totals: Totals) -> NDArray[np.float64]:
        """Compute the 95% interval of `value`, by the delta method. With one group, it is NaN."""
        if np.count_nonzero(self.sizes) < 2:
            return np.full(2, np.nan)
        error = standard_error(self._influence(criterion, totals), self.sizes)
        return self.value(criterion, totals) + self._half_width(error) * np.array([-1, 1])

    def _influence(self, criterion: Criterion, totals: Totals) -> NDArray[np.float64]:
        """Compute each block's influence value on the criterion."""
        return criterion.slopes(*self.means(totals)[:2]) @ influence(totals, self.sizes)[:2]

    def _half_width(self, error: ArrayLike) -> NDArray[np.float64]:
        """Widen a standard error to half of Student's 95% interval, for this number of blocks."""
        return student_half_width(error, max(int(np.count_nonzero(self.sizes)), 2))


def weighted_mean(
    values: np.ndarray,
    groups: NDArray[np.intp],
    weights: NDArray[np.float64],
    low: float,
    high: float,
    *,
    rare: bool = False,
) -> tuple[float, NDArray[np.float64]]:
    """Estimate the weighted mean of `values`, which lie from `low` to `high`, and its interval.

    If extremes are `rare`, the heavily weighted instances of an audited log may happen to show
    none. The sample size is then capped at the weights' effective count.
    """
    sums = GroupSums.of(groups, weights)
    most_flips = effective_count(weights) if rare and np.ptp(weights) > 0 else np.inf
    totals = sums.add_up([values * weights], groups)[0]
    mean = float((values * weights).sum() / weights.sum())
    return mean, sums.interval(totals, low, high, most_flips)

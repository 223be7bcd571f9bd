"""State what a certificate guarantees, and test that for a policy on each segment of a log.

The *drop* is the reference policy's reward less the policy's. A group's *margin* is what it leaves
of the allowed drop, so the guarantee holds if the mean margin is positive. `learn_then_test` runs
these tests, whose statistics are in `stats`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.stats.betting import wins_bet
from jaxstop.stats.paired_test import MOST_PAIRS, loses_less
from jaxstop.traces.audits import most_weight
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

Segment = tuple[str, str]
"""A column's name, and a label in it."""


@dataclass(frozen=True)
class Guarantee:
    """The claim that E[reward] is at most `max_drop` below that of each reference policy.

    It is to hold with probability `confidence`, for rewards within `reward_range`.
    """

    max_drop: float
    confidence: float
    reward_range: tuple[float, float]

    @property
    def worst(self) -> float:
        """The most by which one instance can pass the allowed drop."""
        return float(np.ptp(self.reward_range) - self.max_drop)


class DropTest(NamedTuple):
    """The test of a guarantee against one reference policy, on one segment or on all instances."""

    guarantee: Guarantee
    segment: Segment | None
    """None for all instances."""
    reference: int | None
    """The one stage to compare with, or None for running them all."""
    largest: float
    """The most weight that one group can have."""
    heaviest: float
    """The most weight that one instance can have."""
    is_exact: bool
    """Whether each group is one right-or-wrong answer, which the exact test needs."""

    def groups(self, traces: Traces) -> NDArray[np.intp]:
        """Return the numbers of the groups that have an instance in this test's segment."""
        return np.unique(traces.groups[members(traces, self.segment)])

    def margins(
        self, traces: Traces, reward: NDArray[np.float64] | None = None
    ) -> NDArray[np.float64]:
        """Compute each group's margin: the allowed drop less its own, under this `reward`.

        `reward` is [instances], or None for a policy that loses nothing. A group counts by its
        weight, as in E[reward], and the scale keeps each margin at least −1.
        """
        kept = members(traces, self.segment)
        drop = 0 if reward is None else Outcomes.reference(traces, self.reference).reward - reward
        left = self.guarantee.max_drop - drop
        totals = np.bincount(traces.groups[kept], (left * traces.weights)[kept])
        present = np.bincount(traces.groups[kept]) > 0
        return totals[present] / (self.largest * self.guarantee.worst)

    def passes(self, margins: NDArray[np.float64], training: Traces) -> NDArray[np.bool_]:
        """Tell which policies pass, from their `margins` of [policies, groups].

        The test is exact where it can be, and otherwise bets on the margins. The `training` groups,
        which are not among those tested, guide the stakes.
        """
        guarantee, delta = self.guarantee, 1 - self.guarantee.confidence
        if margins.size == 0:
            return np.zeros(len(margins), bool)
        if self.is_exact and margins.shape[1] <= MOST_PAIRS:
            span = float(np.ptp(guarantee.reward_range))
            drops = np.round((guarantee.max_drop - margins * guarantee.worst) / span)
            return loses_less(drops, guarantee.max_drop / span, delta)
        lossless = self.margins(training)
        gain = lossless.mean() if len(lossless) else guarantee.max_drop / guarantee.worst
        return wins_bet(margins, delta, self.heaviest / self.largest, max(gain, 1e-12))


def drop_tests(
    log: Traces, guarantee: Guarantee, references: Sequence[int | None]
) -> list[DropTest]:
    """List the hypothesis tests for a certificate: one for each reference policy and segment.

    A policy must pass them all, so its chance of a false pass is at most that of one test, and no
    correction is needed. `log` includes the stopped instances, which count towards the bounds on
    weights.
    """
    is_binary = np.isin(log.reward[~np.isnan(log.reward)], guarantee.reward_range).all()
    # Of any segment, as a small one may happen to have had none stopped.
    heaviest, tests = most_weight(log), []
    for segment in (*segments_of(log),) or (None,):
        kept = members(log, segment)
        largest = max(float(np.bincount(log.groups[kept], log.weights[kept]).max()), heaviest)
        is_exact = bool(is_binary and largest == 1)
        tests += [DropTest(guarantee, segment, x, largest, heaviest, is_exact) for x in references]
    return tests


def segments_of(traces: Traces) -> list[Segment]:
    """List every segment of a log, as a column's name and a label in it."""
    columns = traces.segments.items()
    return [(column, str(label)) for column, labels in columns for label in np.unique(labels)]


def members(traces: Traces, segment: Segment | None) -> NDArray[np.bool_]:
    """Mark the instances that are in a segment, or all of them if it is None."""
    if segment is None:
        return np.ones(len(traces.lengths), bool)
    return traces.segments[segment[0]] == segment[1]

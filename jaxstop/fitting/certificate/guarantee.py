"""State what a certificate guarantees, and test that for a policy on each segment of a log.

A guarantee is some `promises`. A group's *margin* is the sum of its instances', so a promise holds
if the mean margin is positive. `learn_then_test` runs these tests, whose statistics are in `stats`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.certificate.promises import Promise
from jaxstop.stats.betting import wins_bet
from jaxstop.traces.audits import most_weight
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

Segment = tuple[str, str]
"""A column's name, and a label in it."""


class Guarantee(NamedTuple):
    """The claim that, with probability `confidence`, all these promises hold at once."""

    promises: Sequence[Promise]
    confidence: float


class PromiseTest(NamedTuple):
    """The test of one promise against one reference policy, on one segment or on all instances."""

    promise: Promise
    delta: float
    """The most chance that it passes a policy which breaks the promise."""
    segment: Segment | None
    """None for all instances."""
    reference: int | None
    """The one stage to compare with, or None for running them all."""
    largest: float
    """The most weight that one group can have, of the instances that the promise concerns."""
    heaviest: float
    """The most weight that one instance can have."""
    is_exact: bool
    """Whether each group is one right-or-wrong answer, which an exact test needs."""

    def concerns(self, traces: Traces) -> NDArray[np.bool_]:
        """Mark the instances that this test counts."""
        return members(traces, self.segment) & self.promise.concerns(traces)

    def groups(self, traces: Traces) -> NDArray[np.intp]:
        """Return the numbers of the groups that have an instance which this test counts."""
        return np.unique(traces.groups[self.concerns(traces)])

    def margins(self, traces: Traces, outcomes: Sequence[Outcomes | None]) -> NDArray[np.float64]:
        """Compute the margins of these `groups` under each policy, as [policies, groups].

        None stands for a policy that does no wrong. A group counts by its weight, as in E[reward],
        and the scale keeps each margin at least −1.
        """
        kept = self.concerns(traces)
        groups, weights = traces.groups[kept], traces.weights[kept]
        present = np.bincount(groups) > 0
        own = (self.promise.margins(traces, each, self.reference)[kept] for each in outcomes)
        totals = [np.bincount(groups, each * weights)[present] for each in own]
        return np.array(totals) / (self.largest * self.promise.worst)

    def passes(self, margins: NDArray[np.float64], training: Traces) -> NDArray[np.bool_]:
        """Tell which policies pass, from their `margins` of [policies, groups].

        The test is exact where it can be, and otherwise bets on the margins. The `training` groups,
        which are not among those tested, guide the stakes.
        """
        promise = self.promise
        if margins.size == 0:
            return np.zeros(len(margins), bool)
        if self.is_exact and (passed := promise.passes_exactly(margins, self.delta)) is not None:
            return passed
        flawless = self.margins(training, [None])
        gain = flawless.mean() if flawless.any() else promise.gain / promise.worst
        return wins_bet(margins, self.delta, self.heaviest / self.largest, max(gain, 1e-12))


def promise_tests(
    log: Traces, guarantee: Guarantee, references: Sequence[int | None]
) -> list[PromiseTest]:
    """List the hypothesis tests for a certificate: one for each promise, segment and reference.

    A policy must pass them all, so its chance of a false pass is at most that of one test, and no
    correction is needed. `log` includes the stopped instances, which count towards the bounds on
    weights.
    """
    # Of any segment, as a small one may happen to have had none stopped.
    heaviest, delta, tests = most_weight(log), 1 - guarantee.confidence, []
    for promise in guarantee.promises:
        is_binary, concerned = promise.is_binary(log), promise.concerns(log)
        for segment in (*segments_of(log),) or (None,):
            kept = members(log, segment) & concerned
            largest = float(np.bincount(log.groups[kept], log.weights[kept]).max(initial=0))
            bounds = max(largest, heaviest), heaviest, is_binary and max(largest, heaviest) == 1
            tests += [PromiseTest(promise, delta, segment, x, *bounds) for x in references]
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

"""Foretell, from the training groups, each policy's chance to pass a certificate's tests.

`class_ladder` orders its policies by this. A wrong forecast wastes savings, and never makes a
certificate false.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.decision_rows import DecisionRows, keeps_limits
from jaxstop.fitting.candidates.rules import Candidate, try_candidates
from jaxstop.fitting.candidates.smoothing import smoothed
from jaxstop.fitting.certificate.guarantee import PromiseTest, members
from jaxstop.traces.outcomes import Outcomes

_TESTED_PER_TRAINED = 3


class Forecast:
    """The margins of some tests at each row of a training set, in their standard errors.

    Both `of` and `of_totals` give some policies' shares of the cost saved, and the logs of their
    chances to pass every test. A policy that breaks a limit has no chance.
    """

    def __init__(self, decisions: DecisionRows, tests: Sequence[PromiseTest]) -> None:
        self.decisions, self._tests, traces = decisions, tests, decisions.traces
        last = Outcomes.reference(traces)
        self._full = traces.mean(last.cost) or 1
        self._mistakes = np.array([test.heaviest / test.largest for test in tests])
        flawless, at_last = np.transpose([x.margins(traces, [None, last]).sum(1) for x in tests])
        # Of the summed margins, for a policy that just keeps the promise.
        self._errors = np.sqrt(np.maximum(flawless, self._mistakes) * self._mistakes)
        self._at_last = at_last / self._errors
        self.margins = np.array([self._by_row(test) for test in tests]) / self._errors[:, None]
        """[tests, rows]: what stopping there changes, beside running every stage."""

    @property
    def added(self) -> NDArray[np.float64]:
        """[quantities, decisions]: what going on adds to the decisions' own, and to each margin."""
        decisions = self.decisions
        weights = decisions.traces.weights[decisions.instance]
        return np.r_[decisions.added, np.diff(self.margins)[:, decisions.rows] * weights]

    def of(self, candidates: Sequence[Candidate]) -> tuple[np.ndarray, np.ndarray]:
        """Foretell the results of these candidates."""
        traces = self.decisions.traces
        outcomes = try_candidates(candidates, traces)
        rows = (traces.starts + each.stages.astype(int) - 1 for each in outcomes)
        return self._chances(
            np.array([traces.mean(each.cost) for each in outcomes]),
            np.transpose([self.margins[:, each] @ traces.weights for each in rows]),
            keeps_limits(self.decisions.limits, traces, outcomes),
        )

    def of_totals(self, totals: NDArray[np.float64]) -> tuple[np.ndarray, np.ndarray]:
        """Foretell the results of rules, from their sums of `added` over the rows that go on."""
        decisions, traces = self.decisions, self.decisions.traces
        own, gained = np.split(totals, [len(decisions.added)])
        at_first = self.margins[:, traces.starts] @ traces.weights
        cost = decisions.means(own)[1]
        return self._chances(cost, at_first[:, None] + gained, decisions.keeps_limits(own))

    def _chances(
        self, cost: np.ndarray, changes: np.ndarray, within_limits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Allow for the noise of both parts of the log, and a mistake that training just avoids."""
        from scipy.special import log_ndtr  # on first use, as in `stats.intervals`

        saving, needed = 1 - cost / self._full, NormalDist().inv_cdf(1 - self._tests[0].delta)
        avoided = np.outer(self._mistakes / self._errors, saving)
        clarity = (self._at_last[:, None] + changes - avoided) * np.sqrt(_TESTED_PER_TRAINED)
        each = log_ndtr((clarity - needed) / np.sqrt(1 + _TESTED_PER_TRAINED))
        return saving, np.where(within_limits, each.sum(axis=0), -np.inf)

    def _by_row(self, test: PromiseTest) -> NDArray[np.float64]:
        """Give a test's margin for stopping at each row, less that of the last row, smoothed."""
        traces, rows = self.decisions.traces, self.decisions.rows
        instance = np.repeat(np.arange(len(traces.lengths)), traces.lengths)
        everywhere = Outcomes.stopping(traces, np.arange(len(instance)))
        margins = test.promise.margins(traces, everywhere, test.reference, instance)
        change = margins - margins[traces.ends][instance]
        inside = members(traces, test.segment)[self.decisions.instance]
        change[rows] = smoothed(self.decisions, change[rows], inside)
        return change / (test.largest * test.promise.worst)

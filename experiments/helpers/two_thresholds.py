"""The usual cascade for a rare class: two thresholds on one score, as in LOTUS and BARGAIN.

An instance is dismissed below the low threshold, and accepted above the high one. Between them,
the last stage answers.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

import jaxstop


class Scored(NamedTuple):
    """A log with one score, which is high for a positive."""

    scores: np.ndarray
    """[instances, stages], and NaN at a stage where the thresholds are not used."""
    spent: np.ndarray
    """[stages]: the cost so far."""
    last_answer: np.ndarray
    truth: np.ndarray

    @classmethod
    def from_traces(cls, traces: jaxstop.Traces) -> "Scored":
        """Read a log of one feature, whose instances all have the same stages and costs."""
        stages = traces.lengths[0]
        last = traces.answers_at(traces.ends) == 1
        return cls(
            traces.features.reshape(-1, stages), traces.spent[:stages], last, traces.truths == 1
        )

    def take(self, instances: np.ndarray) -> "Scored":
        return Scored(
            self.scores[instances], self.spent, self.last_answer[instances], self.truth[instances]
        )

    def gated_at(self, stages: slice) -> "Scored":
        """Use the thresholds only at these stages, and never at the last."""
        scores = np.full_like(self.scores, np.nan)
        scores[:, :-1][:, stages] = self.scores[:, :-1][:, stages]
        return self._replace(scores=scores)

    def run(self, low: float, high: float) -> tuple[np.ndarray, float]:
        """Give each instance's answer, and the mean cost."""
        stops = (self.scores < low) | (self.scores > high)
        stage = np.where(stops.any(axis=1), stops.argmax(axis=1), -1)
        accepted = self.scores[np.arange(len(stage)), stage] >= low
        return np.where(stage < 0, self.last_answer, accepted), float(self.spent[stage].mean())


def certified_pair(
    log: Scored, recall: float, precision: float, confidence: float
) -> tuple[float, float]:
    """Raise the low threshold, and then lower the high one, until an exact binomial test fails.

    Both use the whole log, and each gets half of the allowed chance of failure.
    """

    def passes(right: np.ndarray, least: float) -> bool:
        return bool(bdtr(np.sum(~right), len(right), 1 - least) <= (1 - confidence) / 2)

    low, high = -np.inf, np.inf
    for bolder in np.unique(np.nanmin(log.scores[log.truth], axis=1)):
        if not passes(log.run(bolder, high)[0][log.truth], recall):
            break
        low = bolder
    for bolder in np.unique(np.nanmax(log.scores[~log.truth], axis=1))[::-1]:
        if not passes(log.truth[log.run(low, bolder)[0]], precision):
            break
        high = bolder
    return low, high


def least_cost_in_hindsight(log: Scored, recall: float, precision: float) -> float:
    """Find the cost of the best pair that keeps both goals on this very log of two stages."""
    order = np.argsort(log.scores[:, 0])
    truth, said = log.truth[order], log.last_answer[order]
    true, hits, alarms = (np.r_[0, x.cumsum()] for x in (truth, truth & said, ~truth & said))
    high, least = np.arange(len(truth) + 1), len(truth)
    for low in np.flatnonzero(truth):  # it pays to dismiss all that lie below the next positive
        found = hits - hits[low] + true[-1] - true
        wrong = alarms - alarms[low] + (len(truth) - high) - (true[-1] - true)
        kept = (high >= low) & (found >= recall * true[-1]) & (found >= precision * (found + wrong))
        least = min(least, (high - low)[kept].min(initial=least))
    return float(log.spent[0] + (log.spent[1] - log.spent[0]) * least / len(truth))

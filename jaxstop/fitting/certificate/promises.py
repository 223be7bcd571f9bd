"""The promises that a certificate can make: a bound on the drop in reward, recall and precision.

Each is a claim that a mean over instances is positive. An instance's *margin* is its term in that
mean. So `guarantee` can test them all alike, and `ladder` can train on them as on a reward.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jaxstop.stats.paired_test import MOST_PAIRS, loses_less
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

EVERY = slice(None)


class Promise(ABC):
    """A claim about a policy, which holds if the mean of its instances' margins is positive."""

    name: ClassVar[str]

    @property
    @abstractmethod
    def gain(self) -> float:
        """The margin of an instance on which the policy does no wrong."""

    @property
    @abstractmethod
    def worst(self) -> float:
        """The most by which one instance's margin can be below zero."""

    @abstractmethod
    def margins(
        self, traces: Traces, outcomes: Outcomes | None, reference: int | None, of: Any = EVERY
    ) -> NDArray[np.float64]:
        """Compute the margin of each of the `outcomes`, which are those `of` these instances.

        None stands for a policy that does no wrong. `reference` is as for `Outcomes.reference`.
        """

    @abstractmethod
    def passes_exactly(
        self, margins: NDArray[np.float64], delta: float
    ) -> NDArray[np.bool_] | None:
        """Test [policies, instances] of independent margins, or give None if betting must.

        The margins come as shares of the `worst`, and the log `is_binary`.
        """

    def concerns(self, traces: Traces) -> NDArray[np.bool_]:
        """Mark the instances whose margin may be other than zero, whatever the policy."""
        return np.ones(len(traces.lengths), bool)

    def is_binary(self, log: Traces) -> bool:
        """Tell whether every answer is simply right or wrong."""
        return True


@dataclass(frozen=True)
class Drop(Promise):
    """E[reward] is at most `most` below the reference policy's, for rewards in `reward_range`."""

    name = "drop"

    most: float
    reward_range: tuple[float, float]

    @property
    def gain(self) -> float:
        return self.most

    @property
    def worst(self) -> float:
        return float(np.ptp(self.reward_range) - self.most)

    def margins(
        self, traces: Traces, outcomes: Outcomes | None, reference: int | None, of: Any = EVERY
    ) -> NDArray[np.float64]:
        if outcomes is None:
            return np.full(len(traces.lengths), self.most)
        return self.most - (Outcomes.reference(traces, reference).reward[of] - outcomes.reward)

    def passes_exactly(
        self, margins: NDArray[np.float64], delta: float
    ) -> NDArray[np.bool_] | None:
        if margins.shape[1] > MOST_PAIRS:
            return None
        span = float(np.ptp(self.reward_range))
        drops = np.round((self.most - margins * self.worst) / span)
        return loses_less(drops, self.most / span, delta)

    def is_binary(self, log: Traces) -> bool:
        return bool(np.isin(log.reward[~np.isnan(log.reward)], self.reward_range).all())


@dataclass(frozen=True)
class Share(Promise):
    """Of some instances, at least the share `least` are *hits*: positive, and answered so.

    The ratio E[hit] / E[counted] is above `least` just when E[hit − least · counted] is positive.
    """

    least: float
    positive: int
    """The code of the class."""

    @property
    def gain(self) -> float:
        return 1 - self.least

    @property
    def worst(self) -> float:
        return self.least

    @staticmethod
    @abstractmethod
    def counted(is_positive: np.ndarray, said_positive: np.ndarray) -> NDArray[np.bool_]:
        """Mark the instances that the share is of."""

    def margins(
        self, traces: Traces, outcomes: Outcomes | None, reference: int | None, of: Any = EVERY
    ) -> NDArray[np.float64]:
        true = traces.truths[of] == self.positive
        said = true if outcomes is None else outcomes.answer == self.positive
        return (true & said) - self.least * self.counted(true, said)

    def passes_exactly(self, margins: NDArray[np.float64], delta: float) -> NDArray[np.bool_]:
        """Given how many instances are counted, the number that are no hits is binomial."""
        from scipy.special import bdtr  # on first use, as in `stats.intervals`

        wrong, counted = (margins < 0).sum(axis=1), (margins != 0).sum(axis=1)
        return bdtr(wrong, counted, 1 - self.least) <= delta

    @classmethod
    def measure(cls, traces: Traces, outcomes: Outcomes, positive: int) -> float | None:
        """Measure the share for a class, or give None if no instance is counted."""
        true, said = traces.truths == positive, outcomes.answer == positive
        counted = traces.mean(cls.counted(true, said))
        return traces.mean(true & said) / counted if counted else None


class Recall(Share):
    """At least this share of the positives are answered positive."""

    name = "recall"

    @staticmethod
    def counted(is_positive: np.ndarray, said_positive: np.ndarray) -> NDArray[np.bool_]:
        return is_positive

    def concerns(self, traces: Traces) -> NDArray[np.bool_]:
        return (traces.truths == self.positive) | np.isnan(traces.truths)


class Precision(Share):
    """At least this share of the positive answers are right."""

    name = "precision"

    @staticmethod
    def counted(is_positive: np.ndarray, said_positive: np.ndarray) -> NDArray[np.bool_]:
        return said_positive

    def concerns(self, traces: Traces) -> NDArray[np.bool_]:
        said = traces.answer_codes == self.positive
        return np.logical_or.reduceat(said, traces.starts) | traces.is_cut

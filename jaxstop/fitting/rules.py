"""The one shape that every candidate has: stop once a score passes a threshold, or at a cap."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.policies import Threshold
from jaxstop.runtime import FittedPolicy
from jaxstop.runtime.scaling import Curve, rescale
from jaxstop.traces import Traces

OUT_OF_REACH = 1e300
"""Stands for an infinite threshold, which JSON cannot hold."""


class Score(ABC):
    """A number for each row. It is NaN where an input that it reads is missing."""

    scaling: tuple[Curve, ...]
    graded: bool
    """Whether it has more than two values, and so a choice of thresholds."""

    @abstractmethod
    def __call__(
        self, raw: NDArray[np.float64], scaled: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Score rows of a `FittedPolicy`'s inputs, given both before and after `scaling`."""

    @abstractmethod
    def deploy(
        self, thresholds: NDArray[np.float64], cap: int, features: tuple[str, ...]
    ) -> FittedPolicy:
        """The policy that stops where it passes them, and asks only for the features it reads."""


@dataclass(frozen=True)
class InputScore(Score):
    """One of the inputs, or its negative."""

    column: int
    sign: int
    scaling, graded = (), True

    def __call__(
        self, raw: NDArray[np.float64], scaled: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        return self.sign * raw[:, self.column]

    def deploy(
        self, thresholds: NDArray[np.float64], cap: int, features: tuple[str, ...]
    ) -> FittedPolicy:
        policy = Threshold(len(thresholds), above=self.sign > 0)
        params = {"thresholds": self.sign * thresholds}
        return FittedPolicy(policy, params, (features[self.column],), cap, stage_and_cost=True)


STAGE = InputScore(-2, 1)


def feature_scores(traces: Traces) -> list[InputScore]:
    columns = range(len(traces.feature_names))
    return [InputScore(column, sign) for column in columns for sign in (1, -1)]


class Scorer:
    """Computes any score on one set of rows, and nothing costly twice."""

    def __init__(self, inputs: NDArray[np.float64]) -> None:
        self._inputs = inputs
        self._scaled: dict[int, NDArray[np.float64]] = {}
        self._known: dict[Score, NDArray[np.float64]] = {}

    def __call__(self, score: Score) -> NDArray[np.float64]:
        if not score.scaling:
            return score(self._inputs, self._inputs)
        if score not in self._known:
            shared = id(score.scaling)
            if shared not in self._scaled:
                self._scaled[shared] = rescale(score.scaling, self._inputs)
            self._known[score] = score(self._inputs, self._scaled[shared])
        return self._known[score]


class Rule(NamedTuple):
    score: Score
    thresholds: NDArray[np.float64]
    """One for each stage, and later stages share the last. A learned score has just one."""
    cap: int
    """The most stages to run."""

    def deploy(self, features: tuple[str, ...]) -> FittedPolicy:
        """The policy that decides as this rule does."""
        thresholds = self.thresholds[: max(self.cap - 1, 1)]
        if self.cap == 1 or (thresholds == np.inf).all():
            return stopping_after(self.cap)
        return self.score.deploy(thresholds.clip(-OUT_OF_REACH, OUT_OF_REACH), self.cap, features)


def stopping_after(stages: int) -> FittedPolicy:
    params = {"thresholds": np.array([stages - 0.5])}
    return FittedPolicy(Threshold(), params, (), stages, stage_and_cost=True)


def fixed_stage(stages: int) -> Rule:
    return Rule(STAGE, np.array([np.inf]), stages)


def apply_rules(rules: Iterable[Rule], traces: Traces) -> Iterator[NDArray[np.intp]]:
    """For each rule, the row at which each instance stops."""
    scorer = Scorer(traces.with_stage_and_cost().features)
    last = np.zeros(len(traces.cost), bool)
    last[traces.ends] = True
    for score, thresholds, cap in rules:
        limit = thresholds.take(traces.stage, mode="clip") if len(thresholds) > 1 else thresholds
        yield traces.first_rows((scorer(score) > limit) | (traces.stage >= cap - 1) | last)

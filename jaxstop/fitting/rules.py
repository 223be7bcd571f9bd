"""The one shape that every candidate has: stop once a score passes a threshold, or at a cap."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.policies import MLP, Logistic, Params, Threshold
from jaxstop.runtime import FittedPolicy
from jaxstop.runtime.scaling import Curve, rescale
from jaxstop.traces import Traces

OUT_OF_REACH = 1e300
"""Stands for an infinite threshold, which JSON cannot hold."""


@dataclass(frozen=True)
class InputScore:
    """One of the policy's inputs, or its negative. It is NaN where the input is missing."""

    column: int
    sign: int

    def __call__(self, inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return self.sign * inputs[:, self.column]


STAGE = InputScore(-2, 1)


@dataclass(frozen=True, eq=False)
class LearnedScore:
    """A trained policy's logit of stopping."""

    policy: Logistic | MLP
    params: Params
    scaling: tuple[Curve, ...]

    def of_scaled(self, scaled: NDArray[np.float64]) -> NDArray[np.float64]:
        return self.policy.stop_logit(self.params, 0, scaled)


Score = InputScore | LearnedScore


class Scorer:
    """Computes any score on one set of rows, and nothing twice."""

    def __init__(self, inputs: NDArray[np.float64]) -> None:
        self._inputs = inputs
        self._scaled: dict[int, NDArray[np.float64]] = {}
        self._learned: dict[LearnedScore, NDArray[np.float64]] = {}

    def __call__(self, score: Score) -> NDArray[np.float64]:
        if isinstance(score, InputScore):
            return score(self._inputs)
        if score not in self._learned:
            shared = id(score.scaling)
            if shared not in self._scaled:
                self._scaled[shared] = rescale(score.scaling, self._inputs)
            self._learned[score] = score.of_scaled(self._scaled[shared])
        return self._learned[score]


class Rule(NamedTuple):
    score: Score
    thresholds: NDArray[np.float64]
    """One for each stage, and later stages share the last. A learned score has just one."""
    cap: int
    """The most stages to run."""

    def deploy(self, features: tuple[str, ...]) -> FittedPolicy:
        """The policy that decides as this rule does, and asks only for the features it reads."""
        score, thresholds = self.score, self.thresholds[: max(self.cap - 1, 1)]
        if self.cap == 1 or (thresholds == np.inf).all():
            return FittedPolicy(
                Threshold(), {"thresholds": np.array([self.cap - 0.5])}, (), self.cap
            )
        thresholds = thresholds.clip(-OUT_OF_REACH, OUT_OF_REACH)
        if isinstance(score, LearnedScore):
            params = {**score.params, "bias": score.params["bias"] - thresholds}
            return FittedPolicy(score.policy, params, features, self.cap, scaling=score.scaling)
        policy = Threshold(len(thresholds), above=score.sign > 0)
        params = {"thresholds": score.sign * thresholds}
        return FittedPolicy(policy, params, (features[score.column],), self.cap)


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

"""Stopping rules, and the replay of any candidate on a table.

Every stopping candidate is a `Rule`: it stops when a *score* of its inputs passes a threshold, or
at a *cap* on the stages. Families differ only in their scores and thresholds. Selection and
certificates see any `Candidate` through `try_candidates`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from jaxstop.features.inputs import STAGE_COLUMN, InputLayout
from jaxstop.policies import Threshold
from jaxstop.runtime import FittedPolicy
from jaxstop.runtime.route_table import RouteTable
from jaxstop.runtime.scaling import Curve, rescale
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces
from jaxstop.traces.waves import in_waves

OUT_OF_REACH = 1e300
"""Stands for an infinite threshold, which JSON cannot hold."""


class Score(ABC):
    """A function that gives each row a number, which is high where a rule should stop.

    It is NaN where an input that it reads is missing.
    """

    graded = True
    """Whether it has more than two values, and so a choice of thresholds."""
    can_be_negated = False
    """Whether it has `negated`."""

    @abstractmethod
    def __call__(self, scorer: "Scorer") -> NDArray[np.float64]:
        """Score each of the scorer's rows, which are laid out as a `FittedPolicy`'s inputs."""

    @abstractmethod
    def deploy(
        self, thresholds: NDArray[np.float64], cap: int, features: tuple[str, ...]
    ) -> FittedPolicy:
        """Build the policy that stops where this score passes `thresholds`, or at `cap`.

        It asks only for those of the table's `features` that it reads.
        """

    def negated(self) -> "Score":
        """Return the score that is minus this one."""
        raise NotImplementedError


@dataclass(frozen=True)
class InputScore(Score):
    """A score that is one of the inputs, or its negative."""

    column: int
    sign: int

    can_be_negated = True

    def negated(self) -> "InputScore":
        return InputScore(self.column, -self.sign)

    def __call__(self, scorer: "Scorer") -> NDArray[np.float64]:
        return self.sign * scorer.inputs[:, self.column]

    def deploy(
        self, thresholds: NDArray[np.float64], cap: int, features: tuple[str, ...]
    ) -> FittedPolicy:
        is_stage = self.column == STAGE_COLUMN  # which is thresholded only beside the answer
        policy = Threshold(len(thresholds), int(is_stage), above=self.sign > 0)
        params, read = {"thresholds": self.sign * thresholds}, -1 if is_stage else self.column
        return FittedPolicy(policy, params, (features[read],), cap, stage_and_cost=True)


STAGE = InputScore(STAGE_COLUMN, 1)


def feature_scores(traces: Traces) -> list[InputScore]:
    """List the scores for a threshold on one feature: each numeric feature, and its negative.

    Where a class is sought, each answer finds its own sign, and the stage stands in for a cap.
    """
    columns = [x for x, name in enumerate(traces.feature_names) if name not in traces.categories]
    if traces.seeks_a_class:
        return [*(InputScore(column, 1) for column in columns), STAGE]
    return [InputScore(column, sign) for column in columns for sign in (1, -1)]


class Scorer:
    """The policy inputs of some rows of a log, on which stopping rules' scores are computed.

    Costly scores and rescaled inputs are cached, so that rules can share them.
    """

    def __init__(self, inputs: NDArray[np.float64]) -> None:
        self.inputs = inputs
        self._scaled: dict[int, NDArray[np.float64]] = {}
        self._known: dict[Any, NDArray[np.float64]] = {}

    def __call__(self, score: Score) -> NDArray[np.float64]:
        return score(self)

    def once(self, compute: Callable[["Scorer"], NDArray[np.float64]]) -> NDArray[np.float64]:
        """Return `compute(self)`, which is computed only the first time."""
        if compute not in self._known:
            self._known[compute] = compute(self)
        return self._known[compute]

    def scaled(self, scaling: tuple[Curve, ...]) -> NDArray[np.float64]:
        """Return the inputs after this `scaling`, which is applied only the first time."""
        if id(scaling) not in self._scaled:
            self._scaled[id(scaling)] = rescale(scaling, self.inputs)
        return self._scaled[id(scaling)]


class Replay:
    """A log on which candidates are evaluated, with a cache of the arrays that they all need."""

    def __init__(self, traces: Traces) -> None:
        self.traces = traces
        self._joined: dict[tuple[int, ...], Replay] = {}

    def in_waves(self, waves: tuple[int, ...]) -> "Replay":
        """Return the replay of this vote with its samples joined into these waves."""
        if waves not in self._joined:
            self._joined[waves] = Replay(in_waves(self.traces, waves))
        return self._joined[waves]

    @cached_property
    def scorer(self) -> Scorer:
        traces, layout = self.traces, InputLayout(self.traces.feature_names)
        return Scorer(layout.table([*traces.features.T], traces.stage, traces.spent))

    @cached_property
    def is_last(self) -> NDArray[np.bool_]:
        return np.bincount(self.traces.ends).astype(bool)

    @cached_property
    def route_table(self) -> RouteTable:
        return RouteTable(self.traces, self.traces.categories)


class Candidate(Protocol):
    """A trained policy that `fit` may choose: a `Rule`, a rule with waves, or a router's nodes."""

    def outcomes(self, replay: Replay) -> Outcomes: ...

    def deploy(self, traces: Traces) -> Any:
        """Build the policy that decides as it does, for tables like its training `traces`."""


class Rule(NamedTuple):
    """A stopping rule: stop when the `score` passes this stage's threshold, or at the `cap`."""

    score: Score
    thresholds: NDArray[np.float64]
    """One for each stage, and later stages share the last. A learned score has just one."""
    cap: int
    """The most stages to run."""

    def rows(self, replay: Replay) -> NDArray[np.intp]:
        """Find the row at which each instance stops, as an array of [instances]."""
        traces, thresholds = replay.traces, self.thresholds
        limit = thresholds.take(traces.stage, mode="clip") if len(thresholds) > 1 else thresholds
        stops = traces.first_rows((replay.scorer(self.score) > limit) | replay.is_last)
        return np.minimum(stops, traces.starts + self.cap - 1)

    def outcomes(self, replay: Replay) -> Outcomes:
        return Outcomes.stopping(replay.traces, self.rows(replay))

    def deploy(self, traces: Traces) -> FittedPolicy:
        cap = min(self.cap, int(traces.lengths.max()))
        thresholds = self.thresholds[: max(cap - 1, 1)]
        if cap == 1 or (thresholds == np.inf).all():
            return stopping_after(cap)
        fitted = self.score.deploy(
            thresholds.clip(-OUT_OF_REACH, OUT_OF_REACH), cap, traces.feature_names
        )
        return replace(
            fitted,
            categories={
                x: labels for x, labels in traces.categories.items() if x in fitted.features
            },
        )


def stopping_after(stages: int) -> FittedPolicy:
    """Build the deployed policy that reads no features, and always runs so many stages."""
    params = {"thresholds": np.array([stages - 0.5])}
    return FittedPolicy(Threshold(), params, (), stages, stage_and_cost=True)


def fixed_stage(stages: int) -> Rule:
    """Build the rule that always runs so many stages, or all those of a shorter trace."""
    return Rule(STAGE, np.array([np.inf]), stages)


def try_candidates(candidates: Sequence[Candidate], traces: Traces) -> list[Outcomes]:
    """Replay each candidate on `traces`, and return its outcomes. Repeats are replayed once."""
    replay = Replay(traces)
    found = {
        key: candidate.outcomes(replay) for key, candidate in {id(x): x for x in candidates}.items()
    }
    return [found[id(candidate)] for candidate in candidates]

"""Stopping rules with a threshold for each answer, for the goals of recall and precision.

A row's *side* is its stage's answer: 0 for negative and 1 for positive. Stopping on a negative
answer risks a miss, and on a positive one a false alarm, so each side needs its own caution. Any
family's score serves, and `thresholds` finds the best pairs on it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.rules import OUT_OF_REACH, Replay, Score, Scorer
from jaxstop.policies.by_answer import SIDES, ByAnswer
from jaxstop.runtime import FittedPolicy
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

ANSWER_COLUMN = -3
"""Where the answer is among the inputs: after the other features, and before the stage."""


def sides_of(scorer: Scorer) -> NDArray[np.intp]:
    """Give the side of each of a scorer's rows. One with no answer counts as negative."""
    return (scorer.inputs[:, ANSWER_COLUMN] == 0).astype(np.intp)


@dataclass(frozen=True)
class SidedScore:
    """A score, with the sign that makes it high where stopping is safe, for each side.

    A confidence is high for either answer. A model's own score is low for a sure negative.
    """

    score: Score
    signs: tuple[int, int]

    def __call__(self, scorer: Scorer) -> NDArray[np.float64]:
        """Score each row. Where a stage gave no answer it is NaN, so no rule stops there."""
        answer = scorer.inputs[:, ANSWER_COLUMN]
        return scorer(self.score) * (self.signs[1] + answer * (self.signs[1] - self.signs[0]))


class AnswerRule(NamedTuple):
    """A stopping rule: stop when the `score` passes the threshold of this answer and this stage."""

    score: SidedScore
    thresholds: NDArray[np.float64]
    """[sides, stages]. Later stages share the last, and a learned score has just one."""

    def cells(self, scorer: Scorer, stage: NDArray[np.intp]) -> NDArray[np.intp]:
        """Give each row's index into the flattened `thresholds`."""
        stages = self.thresholds.shape[1]
        return sides_of(scorer) * stages + np.minimum(stage, stages - 1)

    def outcomes(self, replay: Replay) -> Outcomes:
        traces, scorer = replay.traces, replay.scorer
        stops = self.score(scorer) > self.thresholds.take(self.cells(scorer, traces.stage))
        rows = traces.first_rows(stops | replay.is_last)
        return Outcomes.stopping(traces, rows)

    def deploy(self, traces: Traces) -> FittedPolicy:
        score, longest = self.score.score, int(traces.lengths.max())
        negative, positive = (
            (score if sign > 0 else score.negated()).deploy(own, longest, traces.feature_names)
            for sign, own in zip(
                self.score.signs, self.thresholds.clip(-OUT_OF_REACH, OUT_OF_REACH), strict=True
            )
        )
        features = tuple(dict.fromkeys([*negative.features, "answer"]))
        return replace(
            negative,
            policy=ByAnswer(negative.policy, positive.policy, features.index("answer")),
            params=dict(zip(SIDES, (negative.params, positive.params), strict=True)),
            features=features,
            categories={x: labels for x, labels in traces.categories.items() if x in features},
        )

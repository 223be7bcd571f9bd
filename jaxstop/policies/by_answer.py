"""`ByAnswer`: one stopping rule for a positive answer, and another for a negative one.

`fit` makes it for recall and precision, where a miss and a false alarm are not worth the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from jaxstop._util.node import STATIC
from jaxstop.errors import InputError, require_count
from jaxstop.policies.base import Array, Params, Policy, Prior
from jaxstop.policies.words import Conditions, Input

SIDES = ("negative", "positive")


@dataclass(frozen=True)
class ByAnswer(Policy, name="by-answer"):
    """A policy that follows one of two others, by what the stage has answered.

    The input numbered `answer_input` is −1 for a negative answer and 0 for a positive one. At any
    other value, it goes on. The parameters are `{"negative": …, "positive": …}`.
    """

    negative: Any
    positive: Any
    answer_input: int = field(metadata=STATIC)

    is_made_by_fit: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("answer_input", self.answer_input, least=0)
        if not isinstance(self.negative, Policy) or type(self.positive) is not type(self.negative):
            raise InputError("negative and positive must be policies of one family.")

    def sides(self) -> dict[str, Policy]:
        """Give its two policies, by the names that their parameters have."""
        return {side: getattr(self, side) for side in SIDES}

    def prior(self) -> Prior:
        priors = (policy.prior() for policy in self.sides().values())
        return Prior(*(dict(zip(SIDES, each, strict=True)) for each in zip(*priors, strict=True)))

    def continue_probability(self, params: Params, stage: Array, features: Array) -> Array:
        return 1 - sum(
            applies * (1 - policy.continue_probability(params[side], stage, features))
            for side, policy, applies in self._cases(features)
        )

    def should_stop(self, params: Params, stage: Array, features: Array) -> Array:
        negative, positive = (
            applies & policy.should_stop(params[side], stage, features)
            for side, policy, applies in self._cases(features)
        )
        return negative | positive

    def params_for_export(self, params: Params) -> Params:
        return {side: each.params_for_export(params[side]) for side, each in self.sides().items()}

    def plain_should_stop(self, params: Any, stage: int, inputs: list[float]) -> bool:
        for code, side in enumerate(("negative", "positive"), start=-1):
            if abs(inputs[self.answer_input] - code) < 0.5:
                return getattr(self, side).plain_should_stop(params[side], stage, inputs)
        return False

    def check_sizes(self, stages: int, features: int) -> None:
        if self.answer_input >= features:
            raise InputError(f"The answer is input {self.answer_input}, but there are {features}.")
        for policy in self.sides().values():
            policy.check_sizes(stages, features)

    def in_words(self, params: Params, inputs: Sequence[Input]) -> str:
        inputs = self._others(inputs)
        words = {side: each.in_words(params[side], inputs) for side, each in self.sides().items()}
        if words["negative"] == words["positive"] and not self.conditions_by_stage(params, inputs):
            return f"{words['negative']} Each answer has its own threshold."
        return " ".join(f"On a {side} answer: {text}" for side, text in words.items())

    def conditions_by_stage(self, params: Params, inputs: Sequence[Input]) -> Conditions:
        found = [
            (f"{stages}, {side}", condition)
            for side, policy in self.sides().items()
            for stages, condition in policy.conditions_by_stage(params[side], self._others(inputs))
        ]
        return found if len(found) > len(SIDES) else []

    def _others(self, inputs: Sequence[Input]) -> list[Input]:
        """Mark the answer as an input that does not vary, as within one side it does not."""
        return [
            x._replace(varies=x.varies and i != self.answer_input) for i, x in enumerate(inputs)
        ]

    def _cases(self, features: Array) -> list[tuple[str, Policy, Array]]:
        """List each side's name and policy, with a mask of the rows that it decides."""
        return [
            (side, policy, abs(features[..., self.answer_input] - code) < 0.5)
            for code, (side, policy) in enumerate(self.sides().items(), start=-1)
        ]

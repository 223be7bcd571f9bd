"""`Threshold`: the policy that stops when one feature passes a threshold.

This is the rule that people tune by hand, with a sigmoid for its step so that it can be trained.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from jaxstop._util.node import STATIC
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.policies.base import Array, Params, Policy, Prior, feature_index, shared_row, sigmoid
from jaxstop.policies.words import Conditions, Input, by_span, passes, sentence


@dataclass(frozen=True)
class Threshold(Policy, name="threshold"):
    """A policy that stops when one feature passes a threshold.

    The parameters are `{"thresholds": [stages]}`. The prior suits a standardised feature.

    Args:
        stages: How many stages have their own threshold. Later ones share the last.
        feature: The index of the feature that it reads.
        above: Whether it stops above the threshold, or below.
        sharpness: In training the step is a sigmoid of this slope.

    Examples:
        >>> params = {"thresholds": np.array([0.8])}
        >>> Threshold().should_stop(params, 0, np.array([[0.5], [0.9]])).tolist()
        [False, True]
    """

    stages: int = field(default=1, metadata=STATIC)
    feature: int = field(default=0, metadata=STATIC)
    above: bool = field(default=True, metadata=STATIC)
    sharpness: float = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("stages", self.stages)
        require_count("feature", self.feature, least=0)
        require_number("sharpness", self.sharpness, strict=True)
        if not isinstance(self.above, bool):
            raise InputError(f"above must be true or false, not {self.above!r}.")

    @classmethod
    def for_problem(  # type: ignore[override]
        cls,
        problem: Any,
        *,
        feature: int | str = 0,
        per_stage: bool = False,
        above: bool = True,
        sharpness: float = 10.0,
    ) -> Self:
        stages = problem.stages if per_stage else 1
        return cls(stages, feature_index(problem, feature), above, sharpness)

    def prior(self) -> Prior:
        return Prior({"thresholds": np.zeros(self.stages)}, {"thresholds": np.ones(self.stages)})

    def continue_probability(self, params: Params, stage: Array, features: Array) -> Array:
        return sigmoid(-self.sharpness * self._margin(params, stage, features))

    def should_stop(self, params: Params, stage: Array, features: Array) -> Array:
        return self._margin(params, stage, features) > 0

    def plain_should_stop(self, params: Any, stage: int, inputs: list[float]) -> bool:
        value, threshold = inputs[self.feature], params["thresholds"][min(stage, self.stages - 1)]
        return value > threshold if self.above else value < threshold

    def in_words(self, params: Params, inputs: Sequence[Input]) -> str:
        otherwise = f"{'above' if self.above else 'below'} its stage's threshold"
        return sentence(inputs[self.feature], self.conditions_by_stage(params, inputs), otherwise)

    def conditions_by_stage(self, params: Params, inputs: Sequence[Input]) -> Conditions:
        read = inputs[self.feature]
        return by_span(passes(read, each, above=self.above) for each in params["thresholds"])

    def score_bound(self, params: Params, stages: int, feature_norm: Array | None) -> Array:
        return self.sharpness * (stages - 1)

    def check_sizes(self, stages: int, features: int) -> None:
        if self.feature >= features:
            raise InputError(f"Threshold reads feature {self.feature}, but there are {features}.")

    def _margin(self, params: Params, stage: Array, features: Array) -> Array:
        """Return how far the feature is past this stage's threshold, which is positive to stop."""
        excess = features[..., self.feature] - params["thresholds"][shared_row(stage, self.stages)]
        return excess if self.above else -excess

"""`Band` and `RejectOnly`: policies that stop when a score leaves an interval, and classify by it.

`Band` is the policy that Póczos et al. (2009) train for a face cascade. `RejectOnly` is the form of
the cascade itself, which can only reject early.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from jaxstop._util.node import STATIC
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.policies.base import Array, Params, Policy, Prior, feature_index, sigmoid
from jaxstop.policies.words import Conditions, Input, by_span, sentence

_OUT_OF_REACH = 1e20


@dataclass(frozen=True)
class Band(Policy, name="band"):
    """A policy that answers 0 below one threshold, answers 1 above another, and goes on between.

    The parameters are `{"low": α, "high": β}`, each of shape [stages]. With sharpness c, q(0|Y) =
    sigmoid(c(Y − α)) sigmoid(c(β − Y)). The answer turns on the band's middle, and at the last
    stage on α alone. The prior suits a standardised feature.

    Args:
        stages: The problem's number of stages.
        sharpness: The slope c of the sigmoids, which matters only in training.
        feature: The index of the feature that it reads.
    """

    stages: int = field(metadata=STATIC)
    sharpness: float = 50.0
    feature: int = field(default=0, metadata=STATIC)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("stages", self.stages)
        require_number("sharpness", self.sharpness, strict=True)
        require_count("feature", self.feature, least=0)

    @classmethod
    def for_problem(  # type: ignore[override]
        cls, problem: Any, *, feature: int | str = 0, sharpness: float = 50.0
    ) -> Self:
        return cls(problem.stages, sharpness, feature_index(problem, feature))

    def prior(self) -> Prior:
        ones = np.ones(self.stages)
        return Prior({"low": -ones, "high": ones}, {"low": 0.7 * ones, "high": 0.7 * ones})

    def continue_probability(self, params: Params, stage: Array, features: Array) -> Array:
        value, low, high = self._read(params, stage, features)
        return sigmoid(self.sharpness * (value - low)) * sigmoid(self.sharpness * (high - value))

    def should_stop(self, params: Params, stage: Array, features: Array) -> Array:
        value, low, high = self._read(params, stage, features)
        return (value < low) | (value > high)

    def answer_probabilities(self, params: Params, stage: Array, features: Array) -> Array:
        yes = sigmoid(self.sharpness * self._margin(params, stage, features))
        return features.__array_namespace__().stack([1 - yes, yes], axis=-1)

    def answer(self, params: Params, stage: Array, features: Array) -> Array:
        return (self._margin(params, stage, features) >= 0).astype(int)

    def as_band(self, params: Params) -> tuple[Array, Array]:
        return params["low"], params.get("high", np.full(self.stages, np.inf))

    def params_for_export(self, params: Params) -> Params:
        return np.nan_to_num(np.transpose(self.as_band(params)), nan=np.nan, posinf=_OUT_OF_REACH)

    def plain_should_stop(self, params: Any, stage: int, inputs: list[float]) -> bool:
        low, high = params[stage]
        return not low <= inputs[self.feature] <= high

    def plain_answer(self, params: Any, stage: int, inputs: list[float]) -> int:
        low, high = params[stage]
        return int(inputs[self.feature] >= (low if stage == self.stages - 1 else (low + high) / 2))

    def in_words(self, params: Params, inputs: Sequence[Input]) -> str:
        spans = self.conditions_by_stage(params, inputs)
        stops = sentence(inputs[self.feature], spans, "outside its stage's band")
        return f"{stops} Answer 0 if it is low, and 1 if it is high."

    def conditions_by_stage(self, params: Params, inputs: Sequence[Input]) -> Conditions:
        raw = inputs[self.feature].unscaled
        return by_span(
            f"below {raw(low):.7g}" + f" or above {raw(high):.7g}" * bool(high < _OUT_OF_REACH)
            for low, high in np.transpose(self.as_band(params))[:-1]
        )

    def score_bound(self, params: Params, stages: int, feature_norm: Array | None) -> Array:
        # A decision adds at most c to each of its stage's thresholds. The answer adds c/2 to each,
        # or c to α at the last stage.
        return self.sharpness * (2 * stages + 0.5) ** 0.5

    def check_sizes(self, stages: int, features: int) -> None:
        name = type(self).__name__
        if stages != self.stages:
            raise InputError(f"The problem has {stages} stages: use {name}(stages={stages}).")
        if self.feature >= features:
            raise InputError(f"{name} reads feature {self.feature}, but there are {features}.")

    def _read(self, params: Params, stage: Array, features: Array) -> tuple[Array, Array, Array]:
        """Return the feature that the policy reads, and this stage's low and high thresholds."""
        return features[..., self.feature], params["low"][stage], params["high"][stage]

    def _margin(self, params: Params, stage: Array, features: Array) -> Array:
        """Return how far the feature is above the point at which the answer turns from 0 to 1."""
        value, low, high = self._read(params, stage, features)
        xp = features.__array_namespace__()
        return value - xp.where(stage == self.stages - 1, low, (low + high) / 2)


@dataclass(frozen=True)
class RejectOnly(Band, name="reject_only"):
    """A `Band` with no upper threshold, which stops early only to answer 0.

    This is the rule of Viola and Jones's cascade. Its parameters are `{"low": [stages]}`.

    Args:
        stages: The problem's number of stages.
        sharpness: The slope of the step in training.
        feature: The index of the feature that it reads.
    """

    def prior(self) -> Prior:
        return Prior(*({"low": tree["low"]} for tree in super().prior()))

    def _read(self, params: Params, stage: Array, features: Array) -> tuple[Array, Array, Array]:
        return features[..., self.feature], params["low"][stage], _OUT_OF_REACH

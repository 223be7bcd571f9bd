"""The rule that people tune by hand."""

from dataclasses import dataclass, field

import numpy as np

from jaxstop._node import STATIC
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.policies.base import Array, Params, Policy, Prior, shared_row, sigmoid


@dataclass(frozen=True)
class Threshold(Policy):
    """Stop when one feature is above a threshold or, if not `above`, below it.

    The parameters are {"thresholds": [stages]}, and later stages share the last. In training the
    step is a sigmoid of slope `sharpness`. The prior suits a standardised feature.
    """

    stages: int = field(default=1, metadata=STATIC)
    feature: int = field(default=0, metadata=STATIC)
    above: bool = field(default=True, metadata=STATIC)
    sharpness: float = 10.0

    def __post_init__(self) -> None:
        require_count("stages", self.stages)
        require_count("feature", self.feature, least=0)
        require_number("sharpness", self.sharpness, strict=True)
        if not isinstance(self.above, bool):
            raise InputError(f"above must be true or false, not {self.above!r}.")

    def prior(self) -> Prior:
        return Prior({"thresholds": np.zeros(self.stages)}, {"thresholds": np.ones(self.stages)})

    def continue_probability(self, params: Params, stage: Array, features: Array) -> Array:
        return sigmoid(-self.sharpness * self._margin(params, stage, features))

    def should_stop(self, params: Params, stage: Array, features: Array) -> Array:
        return self._margin(params, stage, features) > 0

    def score_bound(self, params: Params, stages: int, feature_norm: Array | None) -> Array:
        return self.sharpness * (stages - 1)

    def check_sizes(self, stages: int, features: int) -> None:
        if self.feature >= features:
            raise InputError(f"Threshold reads feature {self.feature}, but there are {features}.")

    def _margin(self, params: Params, stage: Array, features: Array) -> Array:
        excess = features[..., self.feature] - params["thresholds"][shared_row(stage, self.stages)]
        return excess if self.above else -excess

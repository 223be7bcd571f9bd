"""Base classes for the policies that combine all the features into one logit of stopping.

`Logistic`, `MLP` and `Value` each define `stop_logit`, and get their decisions from here.
"""

from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np

from jaxstop._util.node import STATIC
from jaxstop.errors import InputError, require_count
from jaxstop.policies.base import Array, Params, Policy, Prior, sigmoid


def centred_prior(**std: np.ndarray) -> Prior:
    """Build a prior with zero means, from the standard deviations of each named parameter."""
    return Prior({name: np.zeros_like(value) for name, value in std.items()}, std)


class ByLogit(Policy, name="_by_logit"):
    """A policy that stops with probability sigmoid(logit) or, once deployed, if logit > 0.

    Its parameters include a `bias` that is added to the logit.
    """

    @abstractmethod
    def stop_logit(self, params: Params, stage: Array, features: Array) -> Array:
        """Compute the log-odds of stopping at this stage, from features on the last axis."""

    def continue_probability(self, params: Params, stage: Array, features: Array) -> Array:
        return sigmoid(-self.stop_logit(params, stage, features))

    def should_stop(self, params: Params, stage: Array, features: Array) -> Array:
        return self.stop_logit(params, stage, features) > 0

    def with_logit_raised(self, params: Params, amount: Array) -> Params:
        return {**params, "bias": params["bias"] + amount}


@dataclass(frozen=True)
class LogitPolicy(ByLogit, name="_logit"):
    """The base of `Logistic` and `MLP`, which checks their sizes and bounds their gradients.

    The bound is on the gradient of an episode's log-probability. `features` is the number of
    inputs, and `stages` the number of stages with parameters of their own.
    """

    features: int = field(metadata=STATIC)
    stages: int = field(default=1, metadata=STATIC)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("features", self.features)
        require_count("stages", self.stages)

    @abstractmethod
    def _logit_slope(self, params: Params, feature_norm: Array) -> Array:
        """Bound the length of the logit's gradient, for features no longer than `feature_norm`."""

    def score_bound(self, params: Params, stages: int, feature_norm: Array | None) -> Array:
        if feature_norm is None:
            raise InputError(
                f"The score of {type(self).__name__} grows with the features, so declare their "
                "range too: Ranges(..., features=(low, high))."
            )
        # A decision adds q or 1 − q times the logit's gradient.
        return (stages - 1) * self._logit_slope(params, feature_norm)

    def check_sizes(self, stages: int, features: int) -> None:
        if features != self.features:
            name = type(self).__name__
            raise InputError(f"The problem has {features} features: use {name}({features}).")

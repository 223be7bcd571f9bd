"""Policies that weigh all the features into one logit of stopping."""

from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np

from jaxstop._node import STATIC
from jaxstop.errors import InputError, require_count
from jaxstop.policies.base import Array, Params, Policy, Prior, shared_row, sigmoid


def _centred(**std: np.ndarray) -> Prior:
    return Prior({name: np.zeros_like(value) for name, value in std.items()}, std)


@dataclass(frozen=True)
class _LogitPolicy(Policy):
    features: int = field(metadata=STATIC)
    stages: int = field(default=1, metadata=STATIC)

    def __post_init__(self) -> None:
        require_count("features", self.features)
        require_count("stages", self.stages)

    @abstractmethod
    def stop_logit(self, params: Params, stage: Array, features: Array) -> Array: ...

    @abstractmethod
    def _logit_slope(self, params: Params, feature_norm: Array) -> Array:
        """A bound on the length of the logit's gradient."""

    def continue_probability(self, params: Params, stage: Array, features: Array) -> Array:
        return sigmoid(-self.stop_logit(params, stage, features))

    def should_stop(self, params: Params, stage: Array, features: Array) -> Array:
        return self.stop_logit(params, stage, features) > 0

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


@dataclass(frozen=True)
class Logistic(_LogitPolicy):
    """Stop with probability sigmoid(weights · Y + bias).

    The parameters are {"weights": [stages, features], "bias": [stages]}. Later stages share the
    last row, so with the default `stages=1` every stage has the same rule.
    """

    def prior(self) -> Prior:
        return _centred(
            weights=np.full((self.stages, self.features), self.features**-0.5),
            bias=np.ones(self.stages),
        )

    def stop_logit(self, params: Params, stage: Array, features: Array) -> Array:
        row = shared_row(stage, self.stages)
        return features @ params["weights"][row] + params["bias"][row]

    def _logit_slope(self, params: Params, feature_norm: Array) -> Array:
        return (1 + feature_norm**2) ** 0.5


@dataclass(frozen=True)
class MLP(_LogitPolicy):
    """A stop logit from one hidden layer of `width` tanh units.

    Each of the first `stages` stages has biases of its own; later ones share the last row.
    """

    width: int = field(default=16, metadata=STATIC)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("width", self.width)

    def prior(self) -> Prior:
        prior = _centred(
            hidden_weights=np.full((self.features, self.width), (2 * self.features) ** -0.5),
            hidden_bias=np.full((self.stages, self.width), 0.5**0.5),
            weights=np.full(self.width, self.width**-0.5),
            bias=np.ones(self.stages),
        )
        # All zeros is a saddle that no gradient leaves, so the mean has fixed, scattered units.
        scatter = np.sin(np.arange((self.features + 1) * self.width) ** 2).reshape(-1, self.width)
        prior.mean["hidden_weights"] += scatter[1:] * self.features**-0.5
        prior.mean["hidden_bias"] += scatter[0]
        return prior

    def stop_logit(self, params: Params, stage: Array, features: Array) -> Array:
        xp, row = features.__array_namespace__(), shared_row(stage, self.stages)
        hidden = xp.tanh(features @ params["hidden_weights"] + params["hidden_bias"][row])
        return hidden @ params["weights"] + params["bias"][row]

    def _logit_slope(self, params: Params, feature_norm: Array) -> Array:
        hidden_layer = (params["weights"] ** 2).sum() * (1 + feature_norm**2)
        return (1 + self.width + hidden_layer) ** 0.5

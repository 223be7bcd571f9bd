"""`MLP`: a policy whose logit of stopping comes from a small neural network.

It builds on `logit.LogitPolicy`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import mul
from typing import Any, Self

import numpy as np

from jaxstop._util.node import ADDED_LATER, STATIC
from jaxstop.errors import require_count
from jaxstop.policies.base import Array, Params, Prior, shared_row
from jaxstop.policies.logit import LogitPolicy, centred_prior
from jaxstop.policies.words import Input, weightiest

_WIDEST_IN_A_SPEC, _DEEPEST = 10_000, 100


@dataclass(frozen=True)
class MLP(LogitPolicy, name="mlp"):
    """A policy whose logit of stopping comes from a multilayer perceptron of tanh units.

    The parameters are `hidden_weights` and `hidden_bias` for the first layer, `deep_weights` and
    `deep_bias` for any others, and `weights` and `bias` for the logit.

    Args:
        features: The number of features that each stage shows.
        stages: How many stages have their own `hidden_bias` and `bias`. Later ones share the last.
        width: The number of units in each hidden layer.
        depth: The number of hidden layers.
    """

    width: int = field(default=16, metadata=STATIC)
    depth: int = field(default=1, kw_only=True, metadata=STATIC | ADDED_LATER)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("width", self.width)
        require_count("depth", self.depth, most=_DEEPEST)

    @classmethod
    def for_problem(  # type: ignore[override]
        cls, problem: Any, *, per_stage: bool = False, width: int = 16, depth: int = 1
    ) -> Self:
        require_count("width", width, most=_WIDEST_IN_A_SPEC)
        return cls(
            len(problem.feature_names), problem.stages if per_stage else 1, width, depth=depth
        )

    def prior(self) -> Prior:
        prior = centred_prior(
            hidden_weights=np.full((self.features, self.width), (2 * self.features) ** -0.5),
            hidden_bias=np.full((self.stages, self.width), 0.5**0.5),
            weights=np.full(self.width, self.width**-0.5),
            bias=np.ones(self.stages),
        )
        # All zeros is a saddle that no gradient leaves, so the mean has fixed, scattered units.
        scatter = _scattered(self.features + 1, self.width)
        prior.mean["hidden_weights"] += scatter[1:] * self.features**-0.5
        prior.mean["hidden_bias"] += scatter[0]
        if self.depth > 1:
            shape, scale = (self.depth - 1, self.width, self.width), self.width**-0.5
            prior.mean.update(
                deep_weights=_scattered(*shape) * scale, deep_bias=np.zeros(shape[:2])
            )
            prior.std.update(deep_weights=np.full(shape, scale), deep_bias=np.full(shape[:2], 0.1))
        return prior

    def stop_logit(self, params: Params, stage: Array, features: Array) -> Array:
        xp, row = features.__array_namespace__(), shared_row(stage, self.stages)
        hidden = xp.tanh(features @ params["hidden_weights"] + params["hidden_bias"][row])
        for layer in range(self.depth - 1):
            hidden = xp.tanh(hidden @ params["deep_weights"][layer] + params["deep_bias"][layer])
        return hidden @ params["weights"] + params["bias"][row]

    def params_for_export(self, params: Params) -> Params:
        """Return the parameters with the layers in one list, and a row of weights for each unit."""
        by_unit = [params["hidden_weights"].T, *(x.T for x in params.get("deep_weights", ()))]
        rest = {name: params[name] for name in ("hidden_bias", "weights", "bias")}
        return {"layers": by_unit, "deep_bias": params.get("deep_bias", []), **rest}

    def plain_should_stop(self, params: Any, stage: int, inputs: list[float]) -> bool:
        row = min(stage, self.stages - 1)
        biases = params["hidden_bias"][row], *params["deep_bias"]
        for layer in zip(params["layers"], biases, strict=False):
            units = zip(*layer, strict=False)
            inputs = [math.tanh(sum(map(mul, inputs, weights)) + bias) for weights, bias in units]
        return sum(map(mul, inputs, params["weights"])) + params["bias"][row] > 0

    def in_words(self, params: Params, inputs: Sequence[Input]) -> str:
        slopes = np.abs(params["weights"])
        for weights in [params["hidden_weights"], *params.get("deep_weights", ())][::-1]:
            slopes = np.abs(weights) @ slopes
        reads = ", ".join(inputs[index].name for index in weightiest(slopes, inputs))
        return f"Stop when a small neural network says so. It leans most on: {reads}."

    def _logit_slope(self, params: Params, feature_norm: Array) -> Array:
        # Layer by layer from the last, with a bound on the squared slope in that layer's sums.
        total, slope = 1 + self.width, (params["weights"] ** 2).sum()
        for layer in reversed(range(self.depth - 1)):
            total += slope * (1 + self.width)
            slope *= (params["deep_weights"][layer] ** 2).sum()
        return (total + slope * (1 + feature_norm**2)) ** 0.5


def _scattered(*shape: int) -> np.ndarray:
    """Return fixed, irregular values from −1 to 1, which break the symmetry of hidden units."""
    return np.sin(np.arange(math.prod(shape)) ** 2).reshape(shape)

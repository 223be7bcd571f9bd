"""`Logistic`: a policy whose logit of stopping is linear in the features.

It is the simplest family that reads them all, and builds on `logit.LogitPolicy`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul
from typing import Any, Self

import numpy as np

from jaxstop.policies.base import Array, Params, Prior, shared_row
from jaxstop.policies.logit import LogitPolicy, centred_prior
from jaxstop.policies.words import Conditions, Input, by_span, weightiest


@dataclass(frozen=True)
class Logistic(LogitPolicy, name="logistic"):
    """A policy that stops with probability sigmoid(weights · Y + bias), for the features Y.

    The parameters are `{"weights": [stages, features], "bias": [stages]}`.

    Args:
        features: The number of features that each stage shows.
        stages: How many stages have their own row. Later ones share the last.
    """

    @classmethod
    def for_problem(cls, problem: Any, *, per_stage: bool = False) -> Self:  # type: ignore[override]
        return cls(len(problem.feature_names), problem.stages if per_stage else 1)

    def prior(self) -> Prior:
        return centred_prior(
            weights=np.full((self.stages, self.features), self.features**-0.5),
            bias=np.ones(self.stages),
        )

    def stop_logit(self, params: Params, stage: Array, features: Array) -> Array:
        row = shared_row(stage, self.stages)
        return features @ params["weights"][row] + params["bias"][row]

    def plain_should_stop(self, params: Any, stage: int, inputs: list[float]) -> bool:
        row = min(stage, self.stages - 1)
        return sum(map(mul, inputs, params["weights"][row])) + params["bias"][row] > 0

    def in_words(self, params: Params, inputs: Sequence[Input]) -> str:
        lead = "Stopping" if self.stages == 1 else "Averaged over the stages, stopping"
        terms = _terms(params["weights"].mean(axis=0), inputs)
        return f"Stop when a weighted score is high enough. {lead} is likelier when {terms}."

    def conditions_by_stage(self, params: Params, inputs: Sequence[Input]) -> Conditions:
        return by_span(f"likelier when {_terms(row, inputs)}" for row in params["weights"][:-1])

    def _logit_slope(self, params: Params, feature_norm: Array) -> Array:
        return (1 + feature_norm**2) ** 0.5


def _terms(weights: np.ndarray, inputs: Sequence[Input]) -> str:
    """Describe the largest weights, as in "x is high (1.20), y is low (0.45)"."""
    return ", ".join(
        f"{inputs[i].name} is {'high' if weights[i] > 0 else 'low'} ({abs(weights[i]):.2f})"
        for i in weightiest(np.abs(weights), inputs)
    )

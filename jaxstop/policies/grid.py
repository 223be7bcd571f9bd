"""The paper's policy for the mail sorter."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxstop._node import STATIC
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.policies.base import Array, Params, Policy, Prior, sigmoid

_MOST_BINS_TO_SELECT = 16


@dataclass(frozen=True)
class SigmoidGrid(Policy):
    """q(0|Y) = sigmoid(θ[stage, bin]), over equal bins of one feature from `low` to `high`.

    The parameters are θ, of shape [stages, bins]. Values beyond the range fall in the end bins.
    """

    stages: int = field(default=5, metadata=STATIC)
    bins: int = field(default=5, metadata=STATIC)
    low: float = 0.0
    high: float = 1.0
    feature: int = field(default=0, metadata=STATIC)

    def __post_init__(self) -> None:
        require_count("stages", self.stages)
        require_count("bins", self.bins)
        require_count("feature", self.feature, least=0)
        require_number("high - low", self.high - self.low, strict=True)

    @property
    def edges(self) -> list[Any]:
        """The lowest value of each bin after the first."""
        return [self.low + (self.high - self.low) * (i / self.bins) for i in range(1, self.bins)]

    def prior(self) -> Prior:
        shape = (self.stages, self.bins)
        return Prior(np.zeros(shape), np.full(shape, 2.0))

    def continue_probability(self, params: Params, stage: Array, features: Array) -> Array:
        xp = features.__array_namespace__()
        value, row = features[..., self.feature], xp.asarray(params)[stage]
        if xp is np or self.bins > _MOST_BINS_TO_SELECT:
            return sigmoid(self._look_up(row, value))
        # Selects vectorise where a gather does not, and a sigmoid taken before the select
        # is computed once a policy instead of once an episode.
        first, *rest = xp.unstack(sigmoid(row))
        chance = xp.broadcast_to(first, value.shape)
        for edge, above in zip(self.edges, rest, strict=True):
            chance = xp.where(value >= edge, above, chance)
        return chance

    def should_stop(self, params: Params, stage: Array, features: Array) -> Array:
        row = features.__array_namespace__().asarray(params)[stage]
        return self._look_up(row, features[..., self.feature]) < 0

    def score_bound(self, params: Params, stages: int, feature_norm: Array | None) -> Array:
        # A decision adds q or 1 − q to one cell of its own row.
        return (sigmoid(abs(params[: stages - 1]).max(axis=1)) ** 2).sum() ** 0.5

    def check_sizes(self, stages: int, features: int) -> None:
        if stages > self.stages:
            raise InputError(f"The problem has {stages} stages: use SigmoidGrid(stages={stages}).")
        if self.feature >= features:
            raise InputError(f"SigmoidGrid reads feature {self.feature}, but there are {features}.")

    def _look_up(self, row: Array, value: Array) -> Array:
        return row[row.__array_namespace__().asarray(self.edges).searchsorted(value, side="right")]

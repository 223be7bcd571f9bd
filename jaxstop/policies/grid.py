"""`SigmoidGrid`: a tabular policy, with one logit for each stage and each bin of one feature.

Póczos et al. (2009) train it on the mail sorter.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from numbers import Real
from typing import Any, Self

import numpy as np

from jaxstop._util.backend import backend
from jaxstop._util.node import STATIC
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.policies.base import Array, Params, Policy, Prior, feature_index, sigmoid
from jaxstop.policies.words import ALWAYS, NEVER, Conditions, Input, by_span, sentence

_MOST_BINS_TO_SELECT = 16
_MOST_BINS_IN_A_SPEC = 10_000


@dataclass(frozen=True)
class SigmoidGrid(Policy, name="grid"):
    """A tabular policy that continues with probability sigmoid(θ[stage, bin]).

    The bins divide one feature's range from `low` to `high` equally.

    The parameters are θ, of shape [stages, bins]. Values beyond the range fall in the end bins.

    Args:
        stages: At least the problem's number of stages.
        bins: The number of bins.
        low: Where the first bin begins.
        high: Where the last bin ends.
        feature: The index of the feature that it reads.

    Examples:
        >>> policy, params = SigmoidGrid(stages=1, bins=2), np.array([[3.0, -3.0]])
        >>> policy.should_stop(params, 0, np.array([[0.2], [0.9]])).tolist()
        [False, True]
    """

    stages: int = field(default=5, metadata=STATIC)
    bins: int = field(default=5, metadata=STATIC)
    low: float = 0.0
    high: float = 1.0
    feature: int = field(default=0, metadata=STATIC)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("stages", self.stages)
        require_count("bins", self.bins)
        require_count("feature", self.feature, least=0)
        require_number("high - low", self.high - self.low, strict=True)

    @classmethod
    def for_problem(  # type: ignore[override]
        cls,
        problem: Any,
        *,
        feature: int | str = 0,
        bins: int = 5,
        low: float | None = None,
        high: float | None = None,
    ) -> Self:
        require_count("bins", bins, most=_MOST_BINS_IN_A_SPEC)
        pairs = zip((low, high), problem.usual_range, strict=True)
        first, last = (usual if given is None else given for given, usual in pairs)
        if isinstance(gap := last - first, Real) and gap <= 0:
            raise InputError("low must stay below high.")
        return cls(problem.stages, bins, first, last, feature_index(problem, feature))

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

    def breakpoints(self) -> Sequence[Any]:
        return self.edges

    def params_for_export(self, params: Params) -> Params:
        return {"logits": params, "edges": np.array(self.edges, float)}

    def plain_should_stop(self, params: Any, stage: int, inputs: list[float]) -> bool:
        return params["logits"][stage][bisect_right(params["edges"], inputs[self.feature])] < 0

    def in_words(self, params: Params, inputs: Sequence[Input]) -> str:
        spans = self.conditions_by_stage(params, inputs)
        return sentence(inputs[self.feature], spans, "in one of its stage's stopping bins")

    def conditions_by_stage(self, params: Params, inputs: Sequence[Input]) -> Conditions:
        edges = [f"{inputs[self.feature].unscaled(edge):.7g}" for edge in self.edges]

        def between(first: int, last: int) -> str:
            if last == self.bins - 1:
                return f"at least {edges[first - 1]}" if first else ALWAYS
            return f"from {edges[first - 1]} to {edges[last]}" if first else f"below {edges[last]}"

        def condition(row: Array) -> str:
            runs = groupby(range(self.bins), key=lambda index: row[index] < 0)
            stopping = [list(run) for stops, run in runs if stops]
            return " or ".join(between(run[0], run[-1]) for run in stopping) or NEVER

        return by_span(map(condition, params[:-1]))

    def score_bound(self, params: Params, stages: int, feature_norm: Array | None) -> Array:
        # A decision adds q or 1 − q to one cell of its own row.
        return (sigmoid(abs(params[: stages - 1]).max(axis=1)) ** 2).sum() ** 0.5

    def check_sizes(self, stages: int, features: int) -> None:
        if stages > self.stages:
            raise InputError(f"The problem has {stages} stages: use SigmoidGrid(stages={stages}).")
        if self.feature >= features:
            raise InputError(f"SigmoidGrid reads feature {self.feature}, but there are {features}.")

    def _look_up(self, row: Array, value: Array) -> Array:
        """Return the entry of one stage's `row` of logits for the bin that holds `value`."""
        xp = row.__array_namespace__()
        edges = xp.asarray(self.edges)
        if xp is np or backend().scatters:
            return row[edges.searchsorted(value, side="right")]
        # On a GPU a search is a slow loop, and a lookup's gradient adds in no fixed order.
        place = (value[..., None] >= edges).sum(axis=-1, keepdims=True)
        return xp.where(place == xp.arange(self.bins), row, 0).sum(axis=-1)

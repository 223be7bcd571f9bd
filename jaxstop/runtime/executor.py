"""A policy with the names of its inputs, deciding one instance at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError, finite_number, require_count
from jaxstop.policies import Params, Policy
from jaxstop.runtime.scaling import Curve, rescale


@dataclass(frozen=True, eq=False)
class FittedPolicy:
    """A hard policy in float64.

    Its inputs are the named `features`, then the stage (from 1), then the cost so far.
    """

    policy: Policy
    params: Params
    features: tuple[str, ...]
    stages: int
    """It always stops here: at its cap, or at the last stage that it was fitted on."""
    goal: Mapping[str, Any] = field(default_factory=dict)
    evidence: Mapping[str, Any] = field(default_factory=dict)
    scaling: Sequence[Curve] = ()
    """A curve for each input, or none if the policy reads them raw."""

    def __post_init__(self) -> None:
        require_count("stages", self.stages)
        if len(self.scaling) not in (0, len(self.features) + 2):
            raise InputError("scaling needs a curve for each feature, the stage and the cost.")
        try:
            self.policy.check_sizes(self.stages, len(self.features) + 2)
        except InputError as error:
            raise InputError(
                f"{error} A fitted policy's inputs are its features, the stage and the cost so "
                "far: train it on `traces.with_stage_and_cost()`."
            ) from None

    def start(self) -> "Run":
        """Begin one instance."""
        return Run(self)

    def stops(self, stage: int, inputs: NDArray[np.float64]) -> NDArray[np.bool_]:
        """The decisions at one stage, counted from 0, for inputs on the last axis."""
        if stage + 1 >= self.stages:
            return np.ones(inputs.shape[:-1], bool)
        scaled = rescale(self.scaling, inputs)
        return self.policy.should_stop(self.params, stage, scaled) & ~np.isnan(scaled).any(axis=-1)


class Run:
    """One instance on its way through the stages."""

    def __init__(self, fitted: FittedPolicy) -> None:
        self._fitted = fitted
        self.stages = 0
        self.cost = 0.0
        self.stopped = False

    def should_stop(self, features: Mapping[str, float], cost: float) -> bool:
        """Decide after a stage, from its features and own cost. A refused call has no effect."""
        if self.stopped:
            raise InputError("This run has stopped. Call start() again for the next instance.")
        try:
            values = [_feature(name, features[name]) for name in self._fitted.features]
        except KeyError as error:
            needed = ", ".join(self._fitted.features)
            raise InputError(f"Feature {error} is missing. The policy needs: {needed}.") from None
        cost = finite_number("cost", cost, least=0)
        inputs = np.array([*values, self.stages + 1, self.cost + cost])
        self.stopped = bool(self._fitted.stops(self.stages, inputs))
        self.stages += 1
        self.cost += cost
        return self.stopped


def _feature(name: str, value: Any) -> float:
    missing = isinstance(value, float | np.floating) and value != value
    return np.nan if missing else finite_number(name, value)

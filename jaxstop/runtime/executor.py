"""A policy with the names of its inputs, ready to run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError, require_count
from jaxstop.policies import Band, Params, Policy
from jaxstop.runtime.batch import Batch
from jaxstop.runtime.run import Run
from jaxstop.runtime.scaling import Curve, along_curve, rescale


@dataclass(frozen=True, eq=False)
class FittedPolicy:
    """A hard policy in float64. Running it changes nothing in it, so threads may share one.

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
        vars(self)["params"] = _read_only(self.params)
        if len(self.scaling) not in (0, len(self.features) + 2):
            raise InputError("scaling needs a curve for each feature, the stage and the cost.")
        try:
            self.policy.check_sizes(self.stages, len(self.features) + 2)
        except InputError as error:
            raise InputError(
                f"{error} A fitted policy's inputs are its features, the stage and the cost so "
                "far: train it on `traces.with_stage_and_cost()`."
            ) from None

    def start(self) -> Run:
        """Begin one instance."""
        return Run(self)

    def start_batch(self, size: int) -> Batch:
        """Begin `size` instances that go through the stages together."""
        return Batch(self, size)

    def stops(self, stage: int, inputs: NDArray[np.float64]) -> NDArray[np.bool_]:
        """The decisions at one stage, counted from 0, for inputs on the last axis."""
        if stage + 1 >= self.stages:
            return np.ones(inputs.shape[:-1], bool)
        scaled = rescale(self.scaling, inputs)
        return self.policy.should_stop(self.params, stage, scaled) & ~np.isnan(scaled).any(axis=-1)

    def decide(self, stage: int, inputs: list[float]) -> bool:
        """`stops` for one instance, in a fraction of the time."""
        if stage + 1 >= self.stages:
            return True
        inputs = self._scaled(inputs)
        if math.isnan(sum(inputs)):
            return False
        return bool(self.policy.should_stop(self.params, stage, np.array(inputs)))

    def choose(self, stage: int, inputs: list[float]) -> int | None:
        """The answer, for the families that pick one."""
        if not isinstance(self.policy, Band):
            return None
        return int(self.policy.answer(self.params, stage, np.array(self._scaled(inputs))))

    def _scaled(self, inputs: list[float]) -> list[float]:
        pairs = zip(inputs, self.scaling, strict=False)
        return [along_curve(x, c.knots, c.values, c.missing) for x, c in pairs] or inputs


def _read_only(params: Params) -> Params:
    if isinstance(params, dict):
        return {name: _read_only(leaf) for name, leaf in params.items()}
    if not hasattr(params, "shape"):
        return params
    values = np.array(params, np.float64)
    values.flags.writeable = False
    return values

"""Every family's hard decision on plain lists, for exported files."""

import math
from bisect import bisect_right
from operator import mul
from typing import Any, NamedTuple

from jaxstop.runtime.scaling import along_curve


class PlainPolicy(NamedTuple):
    features: tuple[str, ...]
    stages: int
    family: str
    settings: dict[str, Any]
    params: Any
    """As in the policy file, but an MLP's `hidden_weights` have a row for each unit."""
    scaling: list[Any]

    def decide(self, stage: int, inputs: list[float]) -> bool:
        """Whether to stop after a stage, counted from 0."""
        if stage + 1 >= self.stages:
            return True
        inputs = self._scaled(inputs)
        if math.isnan(sum(inputs)):
            return False
        params, row = self.params, min(stage, self.settings["stages"] - 1)
        if self.family == "logistic":
            return sum(map(mul, inputs, params["weights"][row])) + params["bias"][row] > 0
        if self.family == "mlp":
            units = zip(params["hidden_weights"], params["hidden_bias"][row], strict=False)
            hidden = [math.tanh(sum(map(mul, inputs, weights)) + bias) for weights, bias in units]
            return sum(map(mul, hidden, params["weights"])) + params["bias"][row] > 0
        value = inputs[self.settings["feature"]]
        if self.family == "threshold":
            threshold = params["thresholds"][row]
            return value > threshold if self.settings["above"] else value < threshold
        if self.family == "grid":
            return params[row][bisect_right(self.settings["edges"], value)] < 0
        low, high = self._band(row)
        return value < low or value > high

    def choose(self, stage: int, inputs: list[float]) -> int | None:
        """The answer, for the families that pick one."""
        if self.family not in ("band", "reject_only"):
            return None
        low, high = self._band(stage)
        middle = low if stage == self.settings["stages"] - 1 else (low + high) / 2
        return int(self._scaled(inputs)[self.settings["feature"]] >= middle)

    def _scaled(self, inputs: list[float]) -> list[float]:
        pairs = zip(inputs, self.scaling, strict=False)
        return [along_curve(x, knots, values, gap) for x, (knots, values, gap) in pairs] or inputs

    def _band(self, row: int) -> tuple[float, float]:
        high = self.params["high"][row] if self.family == "band" else 1e20
        return self.params["low"][row], high

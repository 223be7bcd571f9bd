"""`Decider`: a stopping policy's hard decision on one instance.

`FittedPolicy` and the policy in an exported file both derive from it, and `Run` calls it. `export`
copies this file, so it needs no NumPy.
"""

import math
from collections.abc import Sequence
from typing import Any

from jaxstop.runtime.scaling import along_curve


class Decider:
    """The base class that decides, for one instance, whether a stopping policy stops.

    It applies the cap on stages, rescales the inputs, and goes on if a value is still missing. A
    subclass supplies the family's own arithmetic.

    In its methods, `inputs` is a list of numbers in the order that its `layout` gives, and `stage`
    is counted from 0.
    """

    features: tuple[str, ...]
    stages: int
    last_stage: Any
    scaling: Sequence[Any]
    layout: Any
    codes: Any
    waves: tuple[int, ...]
    most_samples: Any
    request_cap: Any
    may_stop_early: Any
    class_columns: Any

    def samples_after(self, stage: int) -> int:
        """Count the samples that a vote has when this stage ends.

        Past the policy's own waves, an audit asks for all the rest.
        """
        if not self.waves:
            return stage + 1
        return sum(self.waves[: stage + 1]) if stage < len(self.waves) else self.most_samples

    def decide(self, stage: int, inputs: list[float]) -> bool:
        """Tell whether to stop after this stage."""
        if stage + 1 >= self.stages:
            return True
        seen = self._seen(inputs)
        return not math.isnan(sum(seen)) and bool(self._family_stops(stage, seen))

    def choose(self, stage: int, inputs: list[float]) -> int | None:
        """Return the index of the answer to give, or None if the family picks none."""
        return self._family_answers(stage, self._seen(inputs))

    def _seen(self, inputs: list[float]) -> list[float]:
        """Return the inputs that the family reads, rescaled."""
        if not self.scaling:
            return inputs[: self.layout.width]
        pairs = zip(inputs, self.scaling, strict=False)
        return [along_curve(x, curve.knots, curve.values, curve.missing) for x, curve in pairs]

    def _family_stops(self, stage: int, seen: list[float]) -> bool:
        raise NotImplementedError

    def _family_answers(self, stage: int, seen: list[float]) -> int | None:
        raise NotImplementedError

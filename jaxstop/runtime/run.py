"""One instance on its way through the stages. `export` copies this, so it needs no NumPy."""

import math
from collections.abc import Mapping
from typing import Any

from jaxstop.errors import InputError
from jaxstop.features.probabilities import Prediction, is_numpy, probability_features
from jaxstop.features.votes import Vote, vote_features
from jaxstop.floats import as_float, as_python, finite_number


class Run:
    """Call one of the `should_stop` methods after each stage, with that stage's own cost.

    A call that is refused has no effect. A run belongs to one thread; its policy may be shared.
    """

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self._memory: Any = None
        self._inputs: list[float] = []
        self.stages = 0
        self.cost = 0.0
        self.stopped = False

    def should_stop(self, features: Mapping[str, float], cost: float) -> bool:
        """Decide from features by name. NaN stands for a value that is missing."""
        if self.stopped:
            raise InputError("This run has stopped. Call start() again for the next instance.")
        inputs = [_read_feature(features, name) for name in self._policy.features]
        spent = self.cost + finite_number("cost", cost, 0)
        inputs += self.stages + 1.0, spent
        self.stopped = self._policy.decide(self.stages, inputs)
        self._inputs, self.stages, self.cost = inputs, self.stages + 1, spent
        return self.stopped

    def should_stop_on_probabilities(
        self, probabilities: Any, cost: float, features: Mapping[str, float] | None = None
    ) -> bool:
        """Decide from a probability for each class, and any `features` of your own."""
        if hasattr(probabilities, "shape") and len(probabilities.shape) > 1:
            if probabilities.shape[0] != 1 or len(probabilities.shape) > 2:
                raise InputError("Give one instance's probabilities, not several rows of them.")
            probabilities = (
                probabilities[0] if is_numpy(probabilities) else as_python(probabilities)[0]
            )
        step = probability_features(self._recall(Prediction), probabilities)
        return self._advance(*step, cost, features)

    def should_stop_on_answer(
        self, answer: Any, cost: float, features: Mapping[str, float] | None = None
    ) -> bool:
        """Decide from one more sampled answer, or None if the sample gave none."""
        step = vote_features(self._recall(Vote), answer, finite_number("cost", cost, 0))
        return self._advance(*step, cost, features)

    @property
    def answer(self) -> Any:
        """The likeliest class's index, the vote's leader or the policy's choice, if any."""
        if self._memory is not None:
            return self._memory.answer
        return self._policy.choose(self.stages - 1, self._inputs) if self.stages else None

    def _recall(self, kind: type) -> Any:
        if self.stages and not isinstance(self._memory, kind):
            raise InputError("Use the same should_stop method at every stage of a run.")
        return self._memory or kind()

    def _advance(
        self, memory: Any, computed: dict[str, float], cost: float, own: Mapping[str, float] | None
    ) -> bool:
        stops = self.should_stop(computed if own is None else {**computed, **own}, cost)
        self._memory = memory
        return stops


def _read_feature(features: Mapping[str, float], name: str) -> float:
    try:
        value = features[name]
    except KeyError:
        raise InputError(f"Feature {name!r} is missing. The policy needs it.") from None
    except (TypeError, IndexError):
        raise InputError(f"Give the features by name, as in {{{name!r}: 0.9}}.") from None
    try:
        number = value if type(value) is float else as_float(value)
        if not math.isinf(number):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} is {value!r}. Give a finite number, or NaN if it is missing.")

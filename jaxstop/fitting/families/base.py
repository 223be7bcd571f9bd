"""`Family`: a kind of policy that `fit` can train.

`selection.training` trains each family on every training set, and gets back a Pareto front of
candidates for each.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront


class Family(ABC):
    """A kind of policy that `fit` can train. Each training set gives a Pareto front of candidates.

    `fit` trains it on many sets, in three steps: `prepare` each, `learn` them together, and
    `finish` each. A family that needs only the first step returns its `ParetoFront` from `prepare`.
    """

    name: str
    words: str
    """What a report calls it."""
    is_simple = False
    """Whether it is a rule that people tune by hand. A small table favours those."""
    uses_price = True

    @abstractmethod
    def prepare(self, decisions: DecisionRows, price: float) -> Any:
        """Work on one set. Cover the whole frontier, with most care near the goal's `price`."""

    def learn(self, prepared: Sequence[Any], seed: int) -> Sequence[Any]:
        """Work on many prepared sets at once, and give a result for each."""
        return prepared

    def finish(self, decisions: Callable[[], DecisionRows], learned: Any) -> ParetoFront:
        """Turn one set's result into a front. Calling `decisions` rebuilds that set's rows."""
        return learned

"""Always run the same number of stages."""

from jaxstop.fitting.candidates.decision_rows import ChoicePoints
from jaxstop.fitting.candidates.pareto import TradeOffs
from jaxstop.fitting.candidates.thresholds import fixed_stages
from jaxstop.fitting.families.base import Family


class _Fixed(Family):
    name, words = "fixed", "a fixed stage"
    is_simple = True

    def prepare(self, choices: ChoicePoints, price: float) -> TradeOffs:
        return fixed_stages(choices)


FIXED = _Fixed()

"""Always run the same number of stages."""

from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront
from jaxstop.fitting.candidates.thresholds import fixed_stages
from jaxstop.fitting.families.base import Family


class _Fixed(Family):
    name, words = "fixed", "a fixed stage"
    is_simple = True

    def prepare(self, decisions: DecisionRows, price: float) -> ParetoFront:
        return fixed_stages(decisions)


FIXED = _Fixed()

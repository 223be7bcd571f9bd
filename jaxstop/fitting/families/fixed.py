"""The family that always runs the same number of stages.

It is the plainest baseline of every stopping fit.
"""

from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront
from jaxstop.fitting.candidates.thresholds import fixed_stages
from jaxstop.fitting.families.base import Family


class _Fixed(Family):
    """The family of rules that read nothing, and stop after a fixed number of stages."""

    name, words = "fixed", "a fixed stage"
    is_simple = True

    def prepare(self, decisions: DecisionRows, price: float) -> ParetoFront:
        return fixed_stages(decisions)


FIXED = _Fixed()

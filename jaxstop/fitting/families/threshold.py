"""The family of one threshold on one feature, with a cap: the rule that people tune by hand.

It is a baseline of every fit, and the pilot family of a stopping one.
"""

from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront
from jaxstop.fitting.candidates.thresholds import feature_scans, with_fixed_stages
from jaxstop.fitting.families.base import Family


class _OneThreshold(Family):
    """The family of rules that stop when one feature passes one threshold, or at a cap."""

    name, words = "threshold", "one threshold with a cap"
    is_simple, uses_price = True, False

    def prepare(self, decisions: DecisionRows, price: float) -> ParetoFront:
        return with_fixed_stages(decisions, decisions.once(feature_scans).values())


THRESHOLD = _OneThreshold()

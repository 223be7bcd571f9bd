"""One threshold on one feature, and a cap: the rule that people tune by hand."""

from jaxstop.fitting.candidates.decision_rows import ChoicePoints
from jaxstop.fitting.candidates.pareto import TradeOffs, merge
from jaxstop.fitting.candidates.thresholds import feature_scans, fixed_stages
from jaxstop.fitting.families.base import Family


class _OneThreshold(Family):
    name, words = "threshold", "one threshold with a cap"
    is_simple, uses_price = True, False

    def prepare(self, choices: ChoicePoints, price: float) -> TradeOffs:
        return merge([fixed_stages(choices), *choices.once(feature_scans).values()])


THRESHOLD = _OneThreshold()

"""One threshold on one feature, and a cap: the rule that people tune by hand."""

from jaxstop.fitting.choice_points import ChoicePoints
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.thresholds import feature_scans, fixed_stages
from jaxstop.fitting.trade_offs import TradeOffs, merge


class _OneThreshold(Family):
    name, words = "threshold", "one threshold with a cap"
    is_simple, uses_price = True, False

    def prepare(self, choices: ChoicePoints, price: float) -> TradeOffs:
        return merge([fixed_stages(choices), *choices.once(feature_scans).values()])


THRESHOLD = _OneThreshold()

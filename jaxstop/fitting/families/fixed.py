"""Always run the same number of stages."""

from jaxstop.fitting.choice_points import ChoicePoints
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.thresholds import fixed_stages
from jaxstop.fitting.trade_offs import TradeOffs


class _Fixed(Family):
    name, words = "fixed", "a fixed stage"
    is_simple = True

    def prepare(self, choices: ChoicePoints, price: float) -> TradeOffs:
        return fixed_stages(choices)


FIXED = _Fixed()

"""One threshold on one feature, and a cap: the rule that people tune by hand."""

from jaxstop.fitting.choice_points import ChoicePoints
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.rules import feature_scores
from jaxstop.fitting.thresholds import fixed_stages, scan_thresholds
from jaxstop.fitting.trade_offs import TradeOffs, merge


class _OneThreshold(Family):
    name, words, tie = "threshold", "one threshold with a cap", 0.25

    def prepare(self, choices: ChoicePoints, price: float) -> TradeOffs:
        scores = feature_scores(choices.traces)
        scanned = (scan_thresholds(choices, score, capped=True) for score in scores)
        return merge([fixed_stages(choices), *scanned])


THRESHOLD = _OneThreshold()

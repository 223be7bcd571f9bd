"""A threshold for each stage, on one feature."""

import numpy as np

from jaxstop.fitting.choice_points import ChoicePoints
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.rules import feature_scores
from jaxstop.fitting.thresholds import by_stage, fixed_stages
from jaxstop.fitting.trade_offs import TradeOffs, merge


class _PerStage(Family):
    name, words = "per-stage", "thresholds per stage"

    def prepare(self, choices: ChoicePoints, price: float) -> TradeOffs:
        """Try every feature at a few prices, and those that win one at many."""
        scores, few = feature_scores(choices.traces), choices.few_prices(price)
        if not scores or choices.longest == 1:
            return fixed_stages(choices)
        rough = merge([by_stage(choices, score, few) for score in scores])
        winners = {rough.rules[(rough.reward - each * rough.cost).argmax()].score for each in few}
        many = np.r_[price * np.geomspace(0.25, 4, 9), np.geomspace(*choices.price_range(), 12)]
        fine = (by_stage(choices, score, many) for score in scores if score in winners)
        return merge([fixed_stages(choices), rough, *fine])


PER_STAGE = _PerStage()

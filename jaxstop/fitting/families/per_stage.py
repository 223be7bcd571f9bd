"""A threshold for each stage, on one feature."""

import numpy as np

from jaxstop.fitting.candidates.decision_rows import ChoicePoints
from jaxstop.fitting.candidates.pareto import TradeOffs, merge
from jaxstop.fitting.candidates.rules import feature_scores
from jaxstop.fitting.candidates.thresholds import by_stage, feature_scans, fixed_stages
from jaxstop.fitting.families.base import Family

_FEW_STAGES = 8


class _PerStage(Family):
    name, words = "per-stage", "thresholds per stage"

    def prepare(self, choices: ChoicePoints, price: float) -> TradeOffs:
        """Try the features at a few prices, and those that win one at many."""
        scores, few = feature_scores(choices.traces), choices.few_prices(price)
        if not scores or choices.longest == 1:
            return fixed_stages(choices)
        # Many stages are alike, so one threshold tells which feature is best, and at no cost.
        is_long = choices.longest > _FEW_STAGES
        tried = (
            choices.once(feature_scans)
            if is_long
            else {x: by_stage(choices, x, few) for x in scores}
        )
        worth = [(tried[x].reward - few[:, None] * tried[x].cost).max(axis=1) for x in scores]
        winners = [scores[index] for index in np.unique(np.argmax(worth, axis=0))]
        many = np.r_[price * np.geomspace(0.25, 4, 9), np.geomspace(*choices.price_range(), 12)]
        fine = (by_stage(choices, score, many) for score in winners)
        return merge([fixed_stages(choices), *(() if is_long else tried.values()), *fine])


PER_STAGE = _PerStage()

"""The family that has a threshold for each stage, on one feature.

It chooses the feature here, and `thresholds_by_stage` finds the thresholds.
"""

import numpy as np

from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront
from jaxstop.fitting.candidates.rules import feature_scores
from jaxstop.fitting.candidates.thresholds import (
    feature_scans,
    fixed_stages,
    thresholds_by_stage,
    with_fixed_stages,
)
from jaxstop.fitting.families.base import Family

_FEW_STAGES = 8


class _PerStage(Family):
    """The family of rules that compare one feature with a different threshold at each stage."""

    name, words = "per-stage", "thresholds per stage"

    def prepare(self, decisions: DecisionRows, price: float) -> ParetoFront:
        """Try the features at a few prices, and those that win one at many."""
        scores, few = feature_scores(decisions.traces), decisions.few_prices(price)
        if not scores or decisions.longest == 1:
            return fixed_stages(decisions)
        # Many stages are alike, so one threshold tells which feature is best, and at no cost.
        is_long = decisions.longest > _FEW_STAGES
        tried = (
            decisions.once(feature_scans)
            if is_long
            else {x: thresholds_by_stage(decisions, x, few) for x in scores}
        )
        worth = [(tried[x].reward - few[:, None] * tried[x].cost).max(axis=1) for x in scores]
        winners = [scores[index] for index in np.unique(np.argmax(worth, axis=0))]
        many = np.r_[price * np.geomspace(0.25, 4, 9), np.geomspace(*decisions.price_range(), 12)]
        fine = (thresholds_by_stage(decisions, score, many) for score in winners)
        return with_fixed_stages(decisions, [*(() if is_long else tried.values()), *fine])


PER_STAGE = _PerStage()

"""Find the best pair of thresholds on a score, one for each answer, by counting.

`thresholds` hands over to this where a log is fitted for recall or precision.
"""

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.answer_rules import AnswerRule, SidedScore, sides_of
from jaxstop.fitting.candidates.cut_points import cut_points, levels_of
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront
from jaxstop.fitting.candidates.rules import Score

_MOST_THRESHOLDS = 160, 64  # by side: the negative answers are usually the many
_MOST_ROWS = 20_000  # for a median


def sided(decisions: DecisionRows, score: Score) -> SidedScore:
    """Give a score, on each side, the sign under which stopping at its high values loses least.

    Where stopping never lost anything, the safe end is the one away from the other side's values.
    """
    if not score.can_be_negated:
        return SidedScore(score, (1, 1))
    values, signs = decisions.scores(score), []
    known, side = ~np.isnan(values), sides_of(decisions.scores)
    for own in (0, 1):
        here = known & (side == own)
        if not here.any():
            signs.append(1)
            continue
        middle = np.median(values[here][:: here.sum() // _MOST_ROWS + 1])
        above, regret = np.sign(values - middle), decisions.regret[here]
        risk = above[here] @ (regret - regret.mean())
        signs.append(-1 if (risk or above[known & ~here].sum()) > 0 else 1)
    return SidedScore(score, (signs[0], signs[1]))


def scan_answer_thresholds(decisions: DecisionRows, score: Score) -> ParetoFront:
    """Return the Pareto front of the rules that have one threshold on `score` for each answer.

    An instance goes on from a row if, on each side, its highest score so far is within that side's
    threshold. So the rules' means are cumulative sums over a grid of the two.
    """
    both = decisions.once(sided, score)
    scores, side = both(decisions.scores), sides_of(decisions.scores)
    grids, peaks = [], []
    for own, most in enumerate(_MOST_THRESHOLDS):
        grids.append(grid := cut_points(scores[side == own], most))
        peaks.append(_highest_so_far(decisions, levels_of(grid, scores) * (side == own), len(grid)))
    shape = len(grids[0]), len(grids[1])
    cell = peaks[0] * shape[1] + peaks[1]

    def totals(added: NDArray[np.float64]) -> NDArray[np.float64]:
        table = np.bincount(cell, added, shape[0] * shape[1]).reshape(shape)
        return table.cumsum(0).cumsum(1)[::-1, ::-1].ravel()  # of equals, the most cautious first

    def rule(index: int) -> AnswerRule:
        negative, positive = divmod(index, shape[1])
        return AnswerRule(both, np.array([[grids[0][-1 - negative]], [grids[1][-1 - positive]]]))

    return decisions.pareto_front(np.array(list(map(totals, decisions.added))), rule)


def _highest_so_far(decisions: DecisionRows, levels: NDArray[np.intp], count: int) -> np.ndarray:
    """Take the running maximum, within each instance, of `levels` that are below `count`."""
    offsets = decisions.instance * count
    return np.maximum.accumulate(levels + offsets) - offsets

"""Find the best pair of thresholds on a score, one for each answer, by counting.

`thresholds` hands over to this where a log is fitted for recall or precision.
"""

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.answer_rules import AnswerRule, SidedScore, sides_of
from jaxstop.fitting.candidates.cut_points import cut_points, levels_of, records_of
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront
from jaxstop.fitting.candidates.rules import Score

_MOST_THRESHOLDS = 160, 64  # by side: the negative answers are usually the many
_MOST_ROWS = 5000  # for a median
_AJAR = 0.01  # the share of its rows that a side stops unshifted, if it stopped none


def sided(decisions: DecisionRows, score: Score) -> SidedScore:
    """Give a score, on each side, the sign under which stopping at its high values loses least.

    Where stopping never lost anything, the safe end is the one away from the other side's values.
    """
    if not score.can_be_negated:
        return SidedScore(score, (1, 1))
    values, signs = decisions.scores(score), []
    known, side = ~np.isnan(values), sides_of(decisions.scores)
    for own in (0, 1):
        if not (here := known & (side == own)).any():
            signs.append(1)
            continue
        middle = np.median(values[here][:: here.sum() // _MOST_ROWS + 1])
        above, regret = np.sign(values - middle), decisions.regret[here]
        risk = above[here] @ (regret - regret.mean())
        signs.append(-1 if (risk or above[known & ~here].sum()) > 0 else 1)
    return SidedScore(score, (signs[0], signs[1]))


def scan_answer_thresholds(decisions: DecisionRows, score: Score) -> ParetoFront:
    """Return the Pareto front of the rules that have one threshold on `score` for each answer."""
    both = decisions.once(sided, score)
    scores, side = both(decisions.scores), sides_of(decisions.scores)
    levels, grids = np.zeros(len(scores), np.intp), []
    for own, most in enumerate(_MOST_THRESHOLDS):
        rows = np.flatnonzero(side == own)
        rows = rows[records_of(scores[rows], decisions.instance[rows])]  # no others ever decide
        grids.append(cut_points(scores[rows], most))
        levels[rows] = levels_of(grids[own], scores[rows])
    negative, positive = grids

    def rule(index: int) -> AnswerRule:
        first, second = divmod(index, len(positive))
        return AnswerRule(both, np.array([[negative[-1 - first]], [positive[-1 - second]]]))

    shape = len(negative), len(positive)
    return decisions.pareto_front(totals_by_pair(decisions, levels, shape, decisions.added), rule)


def totals_by_pair(
    decisions: DecisionRows, levels: NDArray[np.intp], shape: tuple[int, int], added: np.ndarray
) -> NDArray[np.float64]:
    """Sum what going on has `added`, for every pair of a negative and a positive side's level.

    An instance goes on from a row if, on each side, its highest level so far is within the pair's.
    So the totals are cumulative sums over a grid of the two. They come as [quantities, pairs], with
    both levels falling, so that of equal rules the most cautious is first.
    """
    side, offsets = sides_of(decisions.scores), decisions.instance * max(shape)
    negative, positive = (
        np.maximum.accumulate(levels * (side == own) + offsets) - offsets for own in (0, 1)
    )
    cell, size = negative * shape[1] + positive, shape[0] * shape[1]
    tables = np.array([np.bincount(cell, each, size) for each in added]).reshape(-1, *shape)
    return tables.cumsum(1).cumsum(2)[:, ::-1, ::-1].reshape(-1, size)


def shifted_thresholds(
    decisions: DecisionRows, rule: AnswerRule, shifts: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Move each of a rule's thresholds, so that the log-odds of stopping there change by `shifts`.

    The shifts must fall. The result is the thresholds, as [sides, stages, shifts], and each row's
    level among its own.
    """
    scores, cells = rule.score(decisions.scores), rule.cells(decisions.scores, decisions.stage)
    stops, side = scores > rule.thresholds.take(cells), sides_of(decisions.scores)
    thresholds = np.full((rule.thresholds.size, len(shifts)), np.inf)
    levels, is_open = np.zeros(len(scores), np.intp), np.bincount(side, stops, 2) > 0
    for cell in np.unique(cells[~np.isnan(scores)]):
        here = cells == cell
        values = np.sort(scores[here & ~np.isnan(scores)])
        stopping = stops[here].sum() if is_open[side[here][0]] else _AJAR * len(values)
        odds = stopping / (len(values) - stopping + 0.5) * np.exp(shifts)
        going_on = np.round(len(values) / (1 + odds)).astype(int)
        cuts = cut_points(values, len(values))
        thresholds[cell] = cuts[np.where(going_on > 0, cuts.searchsorted(values[going_on - 1]), 0)]
        levels[here] = levels_of(thresholds[cell], scores[here])
    return thresholds.reshape(*rule.thresholds.shape, -1), levels

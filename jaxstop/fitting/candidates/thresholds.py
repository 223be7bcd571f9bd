"""Find the best thresholds on a score by counting, with no gradient.

`scan_thresholds` tries one threshold for all stages, and `thresholds_by_stage` one for each stage.
Both sum what `DecisionRows` says that going on adds, in float64. Learned scores come here too.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.answer_rules import AnswerRule, sides_of
from jaxstop.fitting.candidates.answer_thresholds import scan_answer_thresholds, sided
from jaxstop.fitting.candidates.cut_points import cut_points, levels_of, records_of
from jaxstop.fitting.candidates.decision_rows import DecisionRows, spread_stages
from jaxstop.fitting.candidates.pareto import ParetoFront, merge
from jaxstop.fitting.candidates.rules import InputScore, Rule, Score, feature_scores, fixed_stage

_MOST_CAPS = 128
_MOST_THRESHOLDS = 1024
_MOST_PAIRS = 32_768
_THRESHOLDS_A_STAGE = 96
_MULTIPLIER_STEPS = (
    30**0.5 ** np.arange(9)
)  # the factors by which a Lagrange multiplier is bisected


def fixed_stages(decisions: DecisionRows) -> ParetoFront:
    """Return the Pareto front of the rules that always run the same number of stages."""
    return decisions.pareto_front(
        decisions.totals_by_stage(), lambda index: fixed_stage(int(index) + 1)
    )


def with_fixed_stages(decisions: DecisionRows, fronts: Iterable[ParetoFront]) -> ParetoFront:
    """Merge some fronts with the rules that read nothing, which win a tie as the simpler.

    Where a class is sought they lose it, since a certificate can loosen a threshold by degrees.
    """
    fixed = fixed_stages(decisions)
    return merge([*fronts, fixed] if decisions.traces.seeks_a_class else [fixed, *fronts])


def scan_thresholds(decisions: DecisionRows, score: Score, *, capped: bool) -> ParetoFront:
    """Return the Pareto front of the rules that stop once `score` passes a single threshold.

    If `capped`, each threshold is also tried with caps on the stages. An instance goes on from a
    row if its highest score so far is within the threshold, and the cap is not reached. So the
    rules' means are cumulative sums over a grid of thresholds and caps, and one pass over the rows
    gives them all. Where a class is sought, each answer has a threshold instead, and no cap.
    """
    if decisions.traces.seeks_a_class and score.graded:
        return scan_answer_thresholds(decisions, score)
    traces, scores = decisions.traces, decisions.scores(score)
    caps = spread_stages(traces.lengths, _MOST_CAPS)[0 if capped else -1 :]
    records = records_of(scores, decisions.instance)
    most = min(_MOST_THRESHOLDS, _MOST_PAIRS // len(caps))
    thresholds = cut_points(scores[records], most)  # no other score ever decides
    levels = levels_of(thresholds, scores[records])
    if capped:
        first_cap = caps.searchsorted(np.arange(decisions.longest), side="right")
        peak = np.repeat(levels, np.diff(records, append=len(scores)))
        cell, added = first_cap[decisions.stage + 1] * len(thresholds) + peak, decisions.added
    else:  # the rows from one record to the next go together
        cell, added = levels, np.add.reduceat(decisions.added, records, axis=1)

    def totals(added: NDArray[np.float64]) -> NDArray[np.float64]:
        table = np.bincount(cell, added, len(caps) * len(thresholds)).reshape(len(caps), -1)
        # Reversed, so that of equal rules the one with no cap comes first.
        return table.cumsum(0).cumsum(1)[::-1].ravel()

    def rule(index: int) -> Rule:
        cap, level = divmod(index, len(thresholds))
        return Rule(score, thresholds[level : level + 1], int(caps[-1 - cap]))

    return decisions.pareto_front(np.array(list(map(totals, added))), rule)


def feature_scans(decisions: DecisionRows) -> dict[InputScore, ParetoFront]:
    """Return the Pareto front of one threshold and a cap, for each feature and each sign."""
    return {x: scan_thresholds(decisions, x, capped=True) for x in feature_scores(decisions.traces)}


def thresholds_by_stage(
    decisions: DecisionRows, score: InputScore, prices: NDArray[np.float64]
) -> ParetoFront:
    """Return the Pareto front of rules with a threshold for each stage, by backward induction.

    There is a rule for each of the `prices`. Each threshold is chosen on every instance that has
    the stage, not just those that the earlier thresholds let through: the few that get far would be
    memorised. If a rule breaks a limit, a Lagrange multiplier on the constrained value is bisected,
    and the rule of each step is tried too. Where a class is sought, each answer has its own.
    """
    points, levels = decisions.once(_levels_by_stage, score)
    sides = 2 if decisions.traces.seeks_a_class else 1
    side = sides_of(decisions.scores) if sides == 2 else np.zeros(len(levels), np.intp)
    stages = decisions.by_stage[: _MOST_CAPS - 1]
    constrained_values = [each / each.sum() for each in decisions.added[2::2] if each.sum() > 0]
    # Scaled so that a multiplier of 1 takes all the gain of a policy that runs every stage.
    constrained_value = (
        decisions.gain.clip(min=0).sum() * np.sum(constrained_values, axis=0)
        if constrained_values
        else decisions.cost
    )

    def thresholds_of(chosen: NDArray[np.int16], stage: int, rows: np.ndarray) -> np.ndarray:
        return chosen[:, side[rows], stage] if sides == 2 else chosen[..., stage]

    def induce(multipliers: NDArray[np.float64]) -> NDArray[np.int16]:
        chosen = np.zeros((len(prices), sides, len(stages)), np.int16)
        to_come = np.zeros((len(prices), len(stages[0])))
        offsets = np.arange(len(prices))[:, None] * sides
        for stage, rows in reversed(list(enumerate(stages))):
            worth, level = to_come[:, : len(rows)], levels[rows]
            worth += decisions.gain[rows] - prices[:, None] * decisions.cost[rows]
            if multipliers.any():
                worth -= multipliers[:, None] * constrained_value[rows]
            cell = (offsets + side[rows]) * len(points) + level
            sums = np.bincount(cell.ravel(), worth.ravel(), len(prices) * sides * len(points))
            best = middle_of_best(sums.reshape(-1, len(points)).cumsum(axis=1))
            chosen[..., stage] = best.reshape(-1, sides)
            worth *= level <= thresholds_of(chosen, stage, rows)
        return chosen

    def totals(chosen: NDArray[np.int16]) -> NDArray[np.float64]:
        running = np.ones((len(prices), len(stages[0])), bool)
        sums = np.zeros((len(prices), len(decisions.added)))
        for stage, rows in enumerate(stages):
            running = running[:, : len(rows)] & (levels[rows] <= thresholds_of(chosen, stage, rows))
            sums += running @ decisions.added[:, rows].T
        return sums.T

    found = [induce(np.zeros(len(prices)))]
    sums = [totals(found[0])]
    if not decisions.keeps_limits(sums[0]).all():  # bisect Lagrange's multiplier, on a log scale
        multipliers = np.ones(len(prices))
        for step in _MULTIPLIER_STEPS:
            found.append(induce(multipliers))
            sums.append(totals(found[-1]))
            multipliers = multipliers * np.where(decisions.keeps_limits(sums[-1]), 1 / step, step)
    chosen = np.concatenate(found)

    def rule(index: int) -> Rule | AnswerRule:
        if sides == 2:
            return AnswerRule(decisions.once(sided, score), points[chosen[index]])
        return Rule(score, points[chosen[index, 0]], len(stages) + 1)

    return decisions.pareto_front(np.hstack(sums), rule)


def _levels_by_stage(
    decisions: DecisionRows, score: Score
) -> tuple[NDArray[np.float64], NDArray[np.int16]]:
    """Choose one grid of thresholds on a score, from which each stage's own is to be picked.

    Also return, for each row, the index of the lowest threshold that its score does not pass.
    """
    if decisions.traces.seeks_a_class:
        scores, side = decisions.once(sided, score)(decisions.scores), sides_of(decisions.scores)
        telling, most = (scores[side == 0], scores[side == 1]), _THRESHOLDS_A_STAGE
    else:  # every row, and the rare high ones
        scores = decisions.scores(score)
        records = records_of(scores, decisions.instance)
        telling, most = (scores, scores[records]), _THRESHOLDS_A_STAGE // 2
    points = np.union1d(*(cut_points(each, most) for each in telling))
    return points, levels_of(points, scores).astype(np.int16)


def middle_of_best(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return each row's argmax, taking the middle one of tied entries.

    The columns are thresholds in order, so the middle one is furthest from the scores at which the
    result changes. A tie that includes the first or the last entry goes to that end.
    """
    best = values == values.max(axis=1, keepdims=True)
    rank = best.cumsum(axis=1)
    middle = (2 * rank >= rank[:, -1:]).argmax(axis=1)
    return np.where(best[:, 0], 0, np.where(best[:, -1], values.shape[1] - 1, middle))

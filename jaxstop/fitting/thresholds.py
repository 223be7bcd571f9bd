"""The best thresholds on a score, found by counting rather than by gradient."""

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.choice_points import ChoicePoints, spread_stages
from jaxstop.fitting.rules import InputScore, Rule, Score, fixed_stage
from jaxstop.fitting.trade_offs import TradeOffs, undominated

_MOST_CAPS = 128
_MOST_THRESHOLDS = 1024
_MOST_PAIRS = 32_768
_THRESHOLDS_A_STAGE = 96
_WIDEST = 8


def fixed_stages(choices: ChoicePoints) -> TradeOffs:
    reward, cost = choices.means_by_stage()
    return undominated(reward, cost, lambda index: fixed_stage(int(index) + 1))


def _cut_points(
    scores: NDArray[np.float64], records: NDArray[np.float64], most: int
) -> NDArray[np.float64]:
    """−∞, about `most` thresholds, and ∞. Each is midway between two of the `scores`.

    Midway, rounding flips no decision. Only gaps just above one of the `records` are worth a
    threshold. Of too many, it keeps an even spread over the records, and the widest.
    """
    ordered = np.sort(scores[~np.isnan(scores)])
    gaps = np.flatnonzero(np.diff(ordered) > 1e-13 * np.abs(ordered[1:]))
    if len(gaps) > most:
        above = ordered[gaps].searchsorted(np.sort(records[np.isfinite(records)]))
        above = above.clip(max=len(gaps) - 1)
        kept = above[np.diff(above, prepend=-1) > 0]
        if len(kept) > most:
            widest = np.argsort(np.diff(ordered[gaps[kept]]))[-_WIDEST:]
            kept = np.union1d(kept[widest], above[np.linspace(0, len(above) - 1, most).astype(int)])
        gaps = gaps[kept]
    return np.r_[-np.inf, (ordered[gaps] + ordered[gaps + 1]) / 2, np.inf]


def _records(choices: ChoicePoints, scores: NDArray[np.float64]) -> NDArray[np.intp]:
    """The decisions whose score is the highest of their instance so far."""
    pairs = np.empty(len(scores), complex)  # ordered by instance, then by score
    pairs.real, pairs.imag = choices.instance, np.fmax(scores, -np.inf)
    peaks = np.maximum.accumulate(pairs)
    return np.flatnonzero(peaks != np.r_[np.nan, peaks[:-1]])


def _levels(thresholds: NDArray[np.float64], scores: NDArray[np.float64]) -> NDArray[np.intp]:
    """The index of the lowest threshold that each score does not pass. NaN passes none."""
    return np.where(np.isnan(scores), 0, thresholds.searchsorted(scores))


def scan_thresholds(choices: ChoicePoints, score: Score, *, capped: bool) -> TradeOffs:
    """Every threshold with every cap, in one pass over the rows.

    An instance goes on from a row once the threshold reaches its highest score so far and the cap
    passes its stage. So the means are running sums over a table of thresholds and caps.
    """
    traces, scores = choices.traces, choices.scores(score)
    caps = spread_stages(traces.lengths, _MOST_CAPS)[0 if capped else -1 :]
    records = _records(choices, scores)
    most = min(_MOST_THRESHOLDS, _MOST_PAIRS // len(caps))
    thresholds = _cut_points(scores, scores[records], most)
    peak = np.repeat(_levels(thresholds, scores[records]), np.diff(records, append=len(scores)))
    first_cap = caps.searchsorted(np.arange(choices.longest), side="right")
    cell = first_cap[choices.stage + 1] * len(thresholds) + peak

    def means(first: NDArray[np.float64], added: NDArray[np.float64]) -> NDArray[np.float64]:
        table = np.bincount(cell, added, len(caps) * len(thresholds)).reshape(len(caps), -1)
        # Reversed, so that of equal rules the one with no cap comes first.
        return (first.sum() + table.cumsum(0).cumsum(1))[::-1].ravel() / len(first)

    def rule(index: int) -> Rule:
        cap, level = divmod(index, len(thresholds))
        return Rule(score, thresholds[level : level + 1], int(caps[-1 - cap]))

    return undominated(
        means(traces.reward[traces.starts], choices.gain),
        means(traces.cost[traces.starts], choices.cost),
        rule,
    )


def by_stage(choices: ChoicePoints, score: InputScore, prices: NDArray[np.float64]) -> TradeOffs:
    """For each price, a threshold for each stage, by backward induction.

    Each is chosen on every instance that has the stage, not just those that the earlier
    thresholds let through: the few that get far would be memorised.
    """
    traces, scores = choices.traces, choices.scores(score)
    telling = (scores, scores[_records(choices, scores)])  # every row, and the rare high ones
    points = np.union1d(*(_cut_points(scores, each, _THRESHOLDS_A_STAGE // 2) for each in telling))
    levels = _levels(points, scores).astype(np.int16)
    stages = choices.by_stage[: _MOST_CAPS - 1]
    chosen = np.zeros((len(prices), len(stages)), np.int16)
    to_come = np.zeros((len(prices), len(stages[0])))
    offsets = np.arange(len(prices))[:, None] * len(points)
    for stage, rows in reversed(list(enumerate(stages))):
        worth, level = to_come[:, : len(rows)], levels[rows]
        worth += choices.gain[rows] - prices[:, None] * choices.cost[rows]
        totals = np.bincount((offsets + level).ravel(), worth.ravel(), len(prices) * len(points))
        chosen[:, stage] = _middle_of_best(totals.reshape(len(prices), -1).cumsum(axis=1))
        worth *= level <= chosen[:, stage, None]

    running = np.ones(to_come.shape, bool)
    sums = np.array([traces.reward[traces.starts].sum(), traces.cost[traces.starts].sum()])
    for stage, rows in enumerate(stages):
        running = running[:, : len(rows)] & (levels[rows] <= chosen[:, stage, None])
        sums = sums + running @ np.column_stack([choices.gain[rows], choices.cost[rows]])
    reward, cost = sums.T / len(traces.lengths)
    return undominated(reward, cost, lambda i: Rule(score, points[chosen[i]], len(stages) + 1))


def _middle_of_best(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Each row's best place. Of a run of ties it takes the middle, furthest from the data."""
    best = values == values.max(axis=1, keepdims=True)
    rank = best.cumsum(axis=1)
    middle = (2 * rank >= rank[:, -1:]).argmax(axis=1)
    return np.where(best[:, 0], 0, np.where(best[:, -1], values.shape[1] - 1, middle))

"""Figures of a policy from where it stops, with intervals that count groups.

Each takes `stops`: the rows of the held-out policies, and then any of the saved one. The value is
the first's. The interval spans them all, since on a small table the saved policy can be quite
unlike its siblings from the folds.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.group_sums import GroupSums
from jaxstop.fitting.promise import members, segments_of
from jaxstop.groups import effective_count, influence
from jaxstop.runtime.limits import level_of, quantile_of, statistic_of
from jaxstop.traces import Traces

Rows = NDArray[np.intp]
Estimate = dict[str, Any]
"""A `value`, and its 95% `interval`."""

_UNSEEN = 3  # instances: the rule of three


def reward(traces: Traces, stops: Sequence[Rows]) -> Estimate:
    low, high = reward_range(traces)
    return _spanning(stops, lambda rows: _mean(traces, traces.reward[rows], low, high, rare=True))


def rising(traces: Traces, column: np.ndarray, stops: Sequence[Rows], *, adapts: bool) -> Estimate:
    """Of a `column` that rises with the stage, as a cost does.

    A policy that `adapts` may go far on a few new instances, though it did on none of these.
    """
    least, most = (traces.mean(column[rows]) for rows in (traces.starts, traces.ends))
    unseen = min(_UNSEEN / effective_count(traces.weights), 1) * adapts

    def one(rows: Rows) -> tuple[float, NDArray[np.float64]]:
        mean = traces.mean(column[rows])
        ends = [mean + unseen * (least - mean), mean + unseen * (most - mean)]
        if np.ptp(column[rows]) > 0:
            ends += list(_mean(traces, column[rows], column.min(), column.max())[1])
        return mean, np.array(ends)

    return _spanning(stops, one)


def saving(traces: Traces, stops: Sequence[Rows], *, adapts: bool) -> Estimate:
    """The share of the cost of every stage that is not spent."""
    full = traces.spent[traces.ends] * traces.weights
    sums = GroupSums.of(traces.groups, full)
    unseen = min(_UNSEEN / effective_count(traces.weights), 1) * adapts

    def one(rows: Rows) -> tuple[float, NDArray[np.float64]]:
        saved = sums.add_up([full - traces.spent[rows] * traces.weights], traces.groups)[0]
        if not saved.any():
            return 0.0, np.array([0, unseen])
        share = float(sums.means(saved))
        return share, np.r_[sums.interval(saved, 0, 1), share * (1 - unseen)]

    return _spanning(stops, one)


def loss(traces: Traces, stops: Sequence[Rows]) -> Estimate:
    """The drop in reward from every stage, paired by instance.

    Harms and gains are both rare, so each gets its own interval, and they are joined by Newcombe's
    method.
    """
    span, sums = np.ptp(reward_range(traces)), GroupSums.of(traces.groups, traces.weights)

    def one(rows: Rows) -> tuple[float, NDArray[np.float64]]:
        drop = traces.reward[traces.ends] - traces.reward[rows]
        parts = [drop.clip(min=0), (-drop).clip(min=0)]
        (harm, harms), (gain, gains) = (_mean(traces, x, 0, span, rare=True) for x in parts)
        pulls = influence(
            sums.add_up([x * traces.weights for x in parts], traces.groups), sums.sizes
        )
        correlation = pulls[0] @ pulls[1] / (np.linalg.norm(pulls, axis=1).prod() or 1)
        first, second = np.abs(harms - harm), np.abs(gains - gain)[::-1]
        reach = np.sqrt((first**2 + second**2 - 2 * correlation * first * second).clip(min=0))
        return harm - gain, harm - gain + reach * [-1, 1]

    return _spanning(stops, one)


def by_segment(traces: Traces, stops: Sequence[Rows]) -> list[dict[str, Any]]:
    found = []
    for column, label in segments_of(traces):
        kept = np.flatnonzero(members(traces, (column, label)))
        part = traces.take(kept)
        own = [part.starts + traces.stage[rows[kept]] for rows in stops]
        saved = saving(part, own, adapts=False)["value"]
        counts = {"instances": len(kept), "groups": len(np.unique(part.groups))}
        found.append(
            {"column": column, "label": label, **counts, "loss": loss(part, own), "saving": saved}
        )
    return found


def second_cost(
    traces: Traces, stops: Sequence[Rows], statistics: Iterable[str], *, adapts: bool
) -> dict[str, Any]:
    """Its mean, its p95 and any further `statistics`."""
    found = {"mean": rising(traces, traces.second_spent, stops, adapts=adapts)}
    for name in sorted({"p95", *statistics} - {"mean"}, key=level_of):
        found[name] = _spanning(stops, partial(_quantile, traces, name))
    return {"name": traces.second_cost_name, "statistics": found}


def reward_range(traces: Traces) -> tuple[float, float]:
    if np.isin(traces.reward, (0, 1)).all():  # though every answer may have been right
        return 0.0, 1.0
    return float(traces.reward.min()), float(traces.reward.max())


def _quantile(traces: Traces, name: str, rows: Rows) -> tuple[float, NDArray[np.float64]]:
    """Woodruff's interval: that of the share below the quantile, read back as costs."""
    level, value = level_of(name), statistic_of(traces, rows, name)
    below = (traces.second_spent[rows] <= value) * 1.0
    share, ends = _mean(traces, below, 0, 1, rare=True)
    reach = 2 * np.sqrt(level * (1 - level) / effective_count(traces.weights))
    levels = level + np.maximum(np.abs(ends - share)[::-1], reach) * [-1, 1]
    return value, np.array([quantile_of(traces, rows, each) for each in levels.clip(0, 1)])


def _mean(
    traces: Traces, values: np.ndarray, low: float, high: float, *, rare: bool = False
) -> tuple[float, NDArray[np.float64]]:
    """If extremes are `rare`, the heavy instances of a mixed log may happen to show none."""
    sums, weights = GroupSums.of(traces.groups, traces.weights), traces.weights
    most_flips = effective_count(weights) if rare and np.ptp(weights) > 0 else np.inf
    totals = sums.add_up([values * weights], traces.groups)[0]
    return traces.mean(values), sums.interval(totals, low, high, most_flips)


def _spanning(
    stops: Sequence[Rows], estimate: Callable[[Rows], tuple[float, NDArray[np.float64]]]
) -> Estimate:
    values, ends = zip(*map(estimate, stops), strict=True)
    every = np.concatenate([values, *ends])
    return {"value": float(values[0]), "interval": [float(every.min()), float(every.max())]}

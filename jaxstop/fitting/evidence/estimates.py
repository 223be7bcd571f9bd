"""Estimate a policy's figures from its outcomes, with 95% intervals that count groups.

`measure` uses `Estimates` on a fit's held-out outcomes, and `breakdown` on a replay of any log. The
intervals of means come from `GroupSums`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.certificate.guarantee import members, segments_of
from jaxstop.fitting.evidence.classes import class_figures, classes_on
from jaxstop.fitting.group_sums import GroupSums, weighted_mean
from jaxstop.runtime.deployed import Deployed
from jaxstop.runtime.evidence import Evidence, IntervalEstimate, SecondCost, SegmentFigures
from jaxstop.stats.groups import effective_count, influence
from jaxstop.traces.audits import audit_fault_in_words, complete_instances
from jaxstop.traces.limits import level_of, quantile_of
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

_UNSEEN = 3  # instances: the rule of three


@dataclass(frozen=True)
class Estimates:
    """Estimators of a policy's reward, costs, saving and loss, from its outcomes on `traces`."""

    traces: Traces
    outcomes: Sequence[Outcomes]
    """The outcomes of the held-out policies, and then perhaps of the saved one. An estimate's value
    comes from the first. Its interval spans them all, since on a small table the saved policy can
    be quite unlike those of the folds."""
    adapts: bool
    """Whether the policy reads its instances. If so, it may go far on a few new ones, though it
    did on none of these."""
    against: int | None = None
    """The one stage that a router is measured from."""

    def reward(self) -> IntervalEstimate:
        """Estimate the mean reward."""
        low, high = reward_range(self.traces)
        return self._spanning(lambda x: _mean(self.traces, x.reward, low, high, rare=True))

    def spending(self, name: str) -> IntervalEstimate:
        """Estimate the mean of the "cost", the "stages" or the "second_cost"."""
        traces = self.traces
        every = getattr(Outcomes.stopping(traces, traces.ends), name)
        cheapest = getattr(Outcomes.stopping(traces, traces.starts), name)
        for stage in range(traces.lengths[0] if self.against else 0):
            cheapest = np.minimum(cheapest, getattr(Outcomes.reference(traces, stage + 1), name))
        limits = np.array([traces.mean(cheapest), traces.mean(every)])

        def one(outcomes: Outcomes) -> tuple[float, NDArray[np.float64]]:
            mean = traces.mean(values := getattr(outcomes, name))
            ends = mean + self._unseen * (limits - mean)
            if np.ptp(values) > 0:
                # Other folds may have chosen other waves, with costs beyond those of these.
                low, high = min(cheapest.min(), values.min()), max(every.max(), values.max())
                ends = np.r_[ends, _mean(traces, values, low, high)[1]]
            return mean, ends

        return self._spanning(one)

    def saving(self) -> IntervalEstimate:
        """Estimate the share of the reference policy's cost that is not spent."""
        traces = self.traces
        full = Outcomes.reference(traces, self.against).cost * traces.weights
        sums = GroupSums.of(traces.groups, full)
        if not full.any():
            return {"value": 0.0, "interval": [0.0, 0.0]}
        least = 1 - (traces.spent[traces.ends] * traces.weights).sum() / full.sum()

        def one(outcomes: Outcomes) -> tuple[float, NDArray[np.float64]]:
            saved = sums.add_up([full - outcomes.cost * traces.weights], traces.groups)[0]
            if not saved.any():
                return 0.0, np.array([0, self._unseen])
            share, dearest = float(sums.means(saved)), least
            if traces.has_waves:  # other folds may have chosen other waves
                dearest = min(least, 1 - outcomes.stages.max())
            return share, np.r_[
                sums.interval(saved, dearest, 1), share + self._unseen * (least - share)
            ]

        return self._spanning(one)

    def loss(self) -> IntervalEstimate:
        """Estimate the drop in mean reward from the reference policy, paired by instance.

        Harms and gains are both rare, so each gets its own interval, and Newcombe's method joins
        the two.
        """
        traces, best = self.traces, Outcomes.reference(self.traces, self.against).reward
        span, sums = np.ptp(reward_range(traces)), GroupSums.of(traces.groups, traces.weights)

        def one(outcomes: Outcomes) -> tuple[float, NDArray[np.float64]]:
            parts = [(best - outcomes.reward).clip(min=0), (outcomes.reward - best).clip(min=0)]
            (harm, harms), (gain, gains) = (_mean(traces, x, 0, span, rare=True) for x in parts)
            influences = influence(
                sums.add_up(np.multiply(parts, traces.weights), traces.groups), sums.sizes
            )
            correlation = (
                influences[0] @ influences[1] / (np.linalg.norm(influences, axis=1).prod() or 1)
            )
            first, second = np.abs(harms - harm), np.abs(gains - gain)[::-1]
            reach = np.sqrt((first**2 + second**2 - 2 * correlation * first * second).clip(min=0))
            return harm - gain, harm - gain + reach * [-1, 1]

        return self._spanning(one)

    def classes(self, positive: str | None) -> Evidence:
        """Estimate each class's recall and precision, if the log has answers from a few."""
        before = Outcomes.reference(self.traces, self.against)
        return class_figures(self.traces, self.outcomes, before, positive)

    def by_segment(self, positive: str | None) -> list[SegmentFigures]:
        """Estimate the loss and the saving within each segment, and how it finds any `positive`."""
        found = []
        for column, label in segments_of(self.traces):
            kept = np.flatnonzero(members(self.traces, (column, label)))
            part = replace(
                self, traces=self.traces.take(kept), outcomes=[x.take(kept) for x in self.outcomes]
            )
            figures = SegmentFigures(
                column=column,
                label=label,
                instances=len(kept),
                groups=len(np.unique(part.traces.groups)),
                loss=part.loss(),
                saving=part.saving()["value"],
            )
            classes = self.traces.classes
            if classes and (code := classes.find(positive)) is not None:
                label = classes.labels[code]
                if own := part.classes(positive).get("classes", {}).get(label):
                    figures["positive"] = own
            found.append(figures)
        return found

    def second_cost(self, statistics: Iterable[str]) -> SecondCost:
        """Estimate the second cost's mean, its p95 and any further `statistics`."""
        found = {"mean": self.spending("second_cost")}
        for name in sorted({"p95", *statistics} - {"mean"}, key=level_of):
            found[name] = self._spanning(partial(_quantile, self.traces, level_of(name)))
        return {"name": self.traces.second_cost_name, "statistics": found}

    @property
    def _unseen(self) -> float:
        """The share of new instances that may go unlike any seen here, by the rule of three."""
        return min(_UNSEEN / effective_count(self.traces.weights), 1) * self.adapts

    def _spanning(
        self, estimate: Callable[[Outcomes], tuple[float, NDArray[np.float64]]]
    ) -> IntervalEstimate:
        """Return the value for the first outcomes, with an interval that spans those of all."""
        values, ends = zip(*map(estimate, self.outcomes), strict=True)
        every = np.concatenate([values, *ends])
        return {"value": float(values[0]), "interval": [float(every.min()), float(every.max())]}


def breakdown(fitted: Deployed, traces: Traces, *, natural_ends: bool = False) -> Evidence:
    """Replay a policy on logs, for its results by class, by segment and in a second cost.

    Args:
        fitted: The policy or router.
        traces: A log that has its features, and answers, segments or a second cost.
        natural_ends: As for `fit`. On a log that looks cut short, only truths can judge answers.

    Returns:
        `classes`, `segments` and `second_cost`, as in a fit's evidence, for whichever the log has.
        A log that was cut short with no audit has no losses to give, and so no `segments`.
    """

    def on(table: Traces) -> Estimates:
        return Estimates(table, [fitted.replay(table)], fitted.adapts, fitted.against)

    found = classes_on(fitted, traces, natural_ends=natural_ends)
    if traces.segments and not audit_fault_in_words(traces):
        found["segments"] = on(complete_instances(traces)).by_segment(fitted.goal.get("positive"))
    if traces.second_cost is not None:
        limits = fitted.goal.get("limits", ())
        found["second_cost"] = on(fitted.replayable(traces)).second_cost(limits)
    return found


def reward_range(traces: Traces) -> tuple[float, float]:
    """Return the lowest and the highest reward in a log, or (0, 1) if each is 0 or 1."""
    if np.isin(traces.reward, (0, 1)).all():  # though every answer may have been right
        return 0.0, 1.0
    return float(traces.reward.min()), float(traces.reward.max())


def _quantile(
    traces: Traces, level: float, outcomes: Outcomes
) -> tuple[float, NDArray[np.float64]]:
    """Estimate a quantile of the second cost, and the ends of its 95% interval.

    It uses Woodruff's method: find an interval for the share of instances below the quantile, and
    convert its ends to costs by the quantile function.
    """
    value = quantile_of(traces, spent := outcomes.second_cost, level)
    below = (spent <= value) * 1.0
    share, ends = _mean(traces, below, 0, 1, rare=True)
    reach = 2 * np.sqrt(level * (1 - level) / effective_count(traces.weights))
    levels = level + np.maximum(np.abs(ends - share)[::-1], reach) * [-1, 1]
    return value, np.array([quantile_of(traces, spent, each) for each in levels.clip(0, 1)])


def _mean(
    traces: Traces, values: np.ndarray, low: float, high: float, *, rare: bool = False
) -> tuple[float, NDArray[np.float64]]:
    """Estimate the mean of one value for each instance of a log, as `weighted_mean` does."""
    return weighted_mean(values, traces.groups, traces.weights, low, high, rare=rare)

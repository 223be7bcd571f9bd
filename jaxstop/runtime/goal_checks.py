"""Check on newer logs that a policy still keeps its drop, its classes' figures and its limits.

`check_drift` calls this, with the number of standard errors that makes a false alarm rare.
"""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxstop._util.advice import keywords
from jaxstop.runtime.deployed import Deployed
from jaxstop.runtime.recall import Judged, is_shorter_than_fitted
from jaxstop.stats.groups import effective_count, mean_and_error, numbered
from jaxstop.traces.limits import read_limits
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

logger = logging.getLogger(__name__)


class Check(NamedTuple):
    """One drift check: a statistic of newer logs, and the range that the fit led one to expect."""

    kind: str
    """One of reward, cost, drop, recall, precision, limit and feature."""
    name: str
    value: float
    low: float
    high: float

    @property
    def moved(self) -> bool:
        """Whether the value lies outside its expected range."""
        return not self.low <= self.value <= self.high


def goal_checks(
    fitted: Deployed,
    traces: Traces,
    outcomes: Outcomes,
    whole: Traces | None,
    judged: Judged | None,
    z: float,
) -> Iterator[Check]:
    """Check each bound, which the policy may pass by `z` standard errors.

    The `outcomes` on `traces` tell the limits, the `whole` instances the drop, and those that can
    be `judged` recall and precision.
    """
    if fitted.evidence.get("certified"):
        for name in dict.fromkeys(x["column"] for x in fitted.evidence.get("segments", ())):
            if name.casefold() not in map(str.casefold, traces.segments):
                logger.warning("To check each segment, give %s.", keywords(segments=[name]))
        if whole is not None and "max_drop" in fitted.goal:
            yield from _drop_checks(fitted, whole, z)
    yield from _class_checks(fitted, judged, z)
    yield from _limit_checks(fitted, traces, outcomes, z)


def _drop_checks(fitted: Deployed, traces: Traces, z: float) -> Iterator[Check]:
    """Check the certified drop in reward, over all instances and in each certified segment.

    The drop may pass its bound by `z` standard errors.
    """
    if is_shorter_than_fitted(fitted, traces):
        logger.warning(
            "The certified drop is not checked, because these traces are shorter than the fit's. "
            "To check it, give a random sample of instances that ran every stage."
        )
        return
    stage = fitted.against
    overall = f"drop from {f'stage {stage}' if stage else 'every stage'}"
    drops = Outcomes.reference(traces, stage).reward - fitted.replay(traces).reward
    for where, members in _certified_parts(fitted, traces).items():
        groups, weights = numbered(traces.groups[members]), traces.weights[members]
        value, error = mean_and_error(drops[members], groups, weights)
        error = error if groups.max() else np.abs(value)  # one group shows no noise
        name = f"drop{where}" if where else overall
        yield Check("drop", name, value, min(value, 0.0), fitted.goal["max_drop"] + z * error)


def _class_checks(fitted: Deployed, judged: Judged | None, z: float) -> Iterator[Check]:
    """Check that no class's recall or precision has fallen, by more than `z` standard errors.

    One that was certified is held to its goal, in each segment too. Any other is held to the low
    end of its interval at the fit.
    """
    evidence, goal = fitted.evidence, fitted.goal
    if "classes" not in evidence:
        return
    classes, against = judged and judged.traces.classes, evidence["classes_against"]
    codes = {label: classes.find(label) if classes else None for label in evidence["classes"]}
    if judged is None or judged.traces.judged_against != against or {*codes.values()} == {None}:
        if "positive" in goal:
            logger.warning(
                "Recall and precision are not checked. That takes the fit's classes, and %s.",
                "a truth for every instance" if against == "truth" else "every stage and no truths",
            )
        return
    traces = judged.traces
    for label, figures in evidence["classes"].items():
        true, said = traces.truths == codes[label], judged.outcomes.answer == codes[label]
        for name, counted in (("recall", true), ("precision", said)):
            is_promised = evidence.get("certified") and label == goal.get("positive")
            if is_promised and f"min_{name}" in goal:
                least, parts = goal[f"min_{name}"], _certified_parts(fitted, traces)
            else:
                least, parts = (figures["interval"][name] or [0])[0], {"": counted}
            for where, members in parts.items():
                if (kept := counted & members).any():
                    value, low = _share_and_floor(true & said, traces, kept, least, z)
                    yield Check(name, f"{name} of {label!r}{where}", value, low, 1.0)


def _share_and_floor(
    hits: np.ndarray, traces: Traces, counted: np.ndarray, least: float, z: float
) -> tuple[float, float]:
    """Measure the share of `counted` instances that are `hits`, and how low luck could take it.

    That is `z` standard errors below `least`. A few instances may show no noise, so the error is at
    least that of coin flips, and one more miss is allowed.
    """
    weights = traces.weights[counted]
    value, error = mean_and_error(hits[counted], numbered(traces.groups[counted]), weights)
    flips = effective_count(weights)
    error = max(error, (least * (1 - least) / flips) ** 0.5)
    return value, max(least - z * error - 1 / flips, 0.0)


def _certified_parts(fitted: Deployed, traces: Traces) -> dict[str, np.ndarray]:
    """Mark all instances, and those of each certified segment, by the words that say which."""
    parts = {"": np.ones(len(traces.lengths), bool)}
    given = {name.casefold(): labels for name, labels in traces.segments.items()}
    for segment in fitted.evidence.get("segments", ()):
        column, label = segment["column"], segment["label"]
        if label in given.get(column.casefold(), ()):
            parts[f" where {column!r} is {label!r}"] = given[column.casefold()] == label
    return parts


def _limit_checks(
    fitted: Deployed, traces: Traces, outcomes: Outcomes, z: float
) -> Iterator[Check]:
    """Check each limit on the second cost, which may pass its bound by `z` standard errors."""
    for limit in read_limits(fitted.goal.get("limits", {})):
        name = fitted.evidence["second_cost"]["name"]
        if traces.second_cost is None:
            logger.warning("To check its limit, give %s.", keywords(second_cost=name))
            return
        constrained_value = limit.constrained_value(outcomes.second_cost)
        value, error = mean_and_error(constrained_value, numbered(traces.groups), traces.weights)
        figure = (
            f"mean {name!r}"
            if limit.statistic == "mean"
            else f"share of {name!r} above {limit.most:g}"
        )
        yield Check("limit", figure, value, 0.0, limit.bound + z * error)

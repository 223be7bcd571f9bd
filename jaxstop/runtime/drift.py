"""Check whether a policy's results on newer logs have drifted from its evidence.

`check_drift` replays the policy, and compares its reward, cost, certificate, classes, limits and
features with what was measured at the fit. The ranges share a 1% chance of a false alarm, by a
Bonferroni correction.
"""

import logging
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from jaxstop._util.advice import keywords
from jaxstop.runtime.deployed import Deployed, Seen
from jaxstop.runtime.evidence import Profile
from jaxstop.runtime.policy_file import reading_evidence
from jaxstop.runtime.profiles import shares_below
from jaxstop.runtime.recall import Judged, is_shorter_than_fitted, judged_on
from jaxstop.stats.groups import effective_count, mean_and_error, numbered
from jaxstop.traces.audits import complete_instances
from jaxstop.traces.censoring import censoring_in_words, could_be_natural
from jaxstop.traces.limits import read_limits
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

_FALSE_ALARMS = 0.01  # for all the checks together
_LEAST_SHIFT = 0.03  # in a share of rows: very large logs would show shifts that do not matter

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


def check_drift(fitted: Deployed, traces: Traces, *, natural_ends: bool = False) -> list[Check]:
    """Compare the policy's results on `traces` with its evidence.

    Each range allows for the noise of both tables, counted in groups. Rows after the policy stops
    matter only to what is measured against the last stage, such as a certified drop. So logs of
    the deployed policy will do for the rest.

    Args:
        fitted: From `fit`, or a winner of a sweep or a search.
        traces: Newer logs, with the policy's features and any segments or second cost to check.
        natural_ends: As for `fit`. The drop is not checked on logs that look cut short.

    Returns:
        A check of each figure, or none if the policy holds no evidence.
    """
    if cut := censoring_in_words(traces, natural_ends):
        logger.warning(
            "%s The figures hold only if this policy would have stopped there or sooner, and no "
            "drop is checked.%s",
            cut,
            " If there was no further stage, give `natural_ends`." * could_be_natural(traces),
        )
    traces.require_one_reward()
    usable = fitted.replayable(traces)
    if not {"held_out", "standard_error", "groups"} <= set(fitted.evidence):
        return []
    with reading_evidence():
        return _checks(
            fitted,
            usable,
            None if cut else complete_instances(traces),
            judged_on(fitted, traces, natural_ends),
        )


def _checks(
    fitted: Deployed, traces: Traces, whole: Traces | None, judged: Judged | None
) -> list[Check]:
    """Run every drift check on newer `traces` for which the policy's evidence has a baseline.

    `whole` holds the instances that ran every stage, on which a certified drop in reward is
    checked. It is None for a censored log. `judged` holds those that tell recall and precision.
    """
    evidence, outcomes = fitted.evidence, fitted.replay(traces)
    profiles = evidence.get("profiles", {})
    groups = numbered(traces.groups)
    count = 3 + sum(len(profile["shares"]) for profile in profiles.values())
    promises = max(len({"max_drop", "min_recall", "min_precision"} & {*fitted.goal}), 1)
    count += promises * len(evidence.get("segments", ())) + len(fitted.goal.get("limits", ()))
    count += 2 * len(evidence.get("classes", ()))
    z = NormalDist().inv_cdf(1 - _FALSE_ALARMS / count / 2)

    def reach(old: Any, new: Any) -> Any:
        # A few groups may happen to agree, so their noise is at least what the fit's would be.
        return z * np.hypot(
            old, np.maximum(new, old * (evidence["groups"] / (groups.max() + 1)) ** 0.5)
        )

    checks = []
    for name, column in (("reward", outcomes.reward), ("cost", outcomes.cost)):
        value, error = mean_and_error(column, groups, traces.weights)
        # In a fit, the held-out figure is the folds' policies', and the in-sample one this one's.
        both: list[Any] = [evidence["held_out"], evidence.get("in_sample", evidence["held_out"])]
        figures = [each[name] for each in both]
        low, high = min(figures), max(figures)
        old_error = evidence["standard_error"][name]
        if name == "reward":  # a fit that met no mistake has not shown that there are none
            old_error = max(old_error, np.ptp(traces.reward) / evidence["groups"])
        slack = float(reach(old_error, error)) + 1e-9 * abs(high)
        checks.append(Check(name, f"mean {name}", value, low - slack, high + slack))
    if evidence.get("certified"):
        for name in dict.fromkeys(x["column"] for x in evidence.get("segments", ())):
            if name.casefold() not in map(str.casefold, traces.segments):
                logger.warning("To check each segment, give %s.", keywords(segments=[name]))
        if whole is not None and "max_drop" in fitted.goal:
            checks += _drop_checks(fitted, whole, z)
    checks += _class_checks(fitted, judged, z)
    checks += _limit_checks(fitted, traces, outcomes, z)
    for seen in fitted.features_seen(traces):
        if seen.name in profiles:
            checks.append(_feature_check(profiles[seen.name], seen, traces, reach))
    return checks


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
    if judged is None or judged.traces.judged_against != evidence["classes_against"]:
        if "positive" in goal:
            logger.warning(
                "Recall and precision are not checked. As at the fit, that takes a log with %s.",
                "truths" if evidence["classes_against"] == "truth" else "every stage and no truths",
            )
        return
    traces = judged.traces
    assert traces.classes is not None
    for label, figures in evidence["classes"].items():
        code = traces.classes.find(label)
        true, said = traces.truths == code, judged.outcomes.answer == code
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


def _feature_check(profile: Profile, seen: Seen, traces: Traces, reach: Any) -> Check:
    """Check one feature for drift, against the `profile` of its distribution that the fit saved.

    It compares the share of values that are missing, and the share below each saved cut point. It
    returns the comparison that is furthest outside its expected range, or nearest to leaving it.
    `reach` turns the old and the new standard errors into that range's half-width.
    """
    shares, errors = shares_below(profile["cuts"], seen, traces)
    name, groups = seen.name, len(np.unique(traces.groups[seen.instances]))
    expected = np.array(profile["shares"])
    # A share that was 0 or 1 has no noise on record, and a few odd groups prove nothing.
    slack = np.maximum(reach(np.array(profile["errors"]), errors), _LEAST_SHIFT + 1 / groups)
    excess = np.abs(shares - expected) / slack
    worst = 0 if excess[0] > 1 else int(excess.argmax())  # gaps would move the other shares too
    where = f"below {profile['cuts'][worst - 1]:.4g}" if worst else "missing"
    low, high = np.clip(
        [expected[worst] - slack[worst], expected[worst] + slack[worst]], 0, 1
    ).tolist()
    return Check("feature", f"share of {name!r} {where}", float(shares[worst]), low, high)

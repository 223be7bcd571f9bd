"""Check whether a policy's results on newer logs have drifted from its evidence.

`check_drift` replays the policy, and compares its reward, cost, certified drop, limits and features
with what was measured at the fit. The ranges share a 1% chance of a false alarm, by a Bonferroni
correction.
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
from jaxstop.stats.groups import mean_and_error, numbered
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
    """One of reward, cost, drop, limit and feature."""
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
    matter only to a certified drop, so logs of the deployed policy will do for the rest.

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
        return _checks(fitted, usable, None if cut else complete_instances(traces))


def _checks(fitted: Deployed, traces: Traces, whole: Traces | None) -> list[Check]:
    """Run every drift check on newer `traces` for which the policy's evidence has a baseline.

    `whole` holds the instances that ran every stage, on which a certified drop in reward is
    checked. It is None for a censored log.
    """
    evidence, outcomes = fitted.evidence, fitted.replay(traces)
    profiles = evidence.get("profiles", {})
    groups = numbered(traces.groups)
    count = 3 + sum(len(profile["shares"]) for profile in profiles.values())
    count += len(evidence.get("segments", ())) + len(fitted.goal.get("limits", ()))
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
    if evidence.get("certified") and whole is not None:
        checks += _drop_checks(fitted, whole, z)
    checks += _limit_checks(fitted, traces, outcomes, z)
    for seen in fitted.features_seen(traces):
        if seen.name in profiles:
            checks.append(_feature_check(profiles[seen.name], seen, traces, reach))
    return checks


def _drop_checks(fitted: Deployed, traces: Traces, z: float) -> Iterator[Check]:
    """Check the certified drop in reward, over all instances and in each certified segment.

    The drop may pass its bound by `z` standard errors.
    """
    usual_length = fitted.evidence["all_stages"]["stages"]
    if traces.stopped is None and traces.lengths.mean() < 0.9 * usual_length:
        logger.warning(
            "The certified drop is not checked, because these traces are shorter than the fit's. "
            "To check it, give a random sample of instances that ran every stage."
        )
        return
    stage = fitted.against
    parts = {
        f"drop from {f'stage {stage}' if stage else 'every stage'}": np.ones(
            len(traces.lengths), bool
        )
    }
    given = {name.casefold(): labels for name, labels in traces.segments.items()}
    for segment in fitted.evidence.get("segments", ()):
        column, label = segment["column"], segment["label"]
        if column.casefold() in given:
            parts[f"drop where {column!r} is {label!r}"] = given[column.casefold()] == label
    for column in dict.fromkeys(x["column"] for x in fitted.evidence.get("segments", ())):
        if column.casefold() not in given:
            logger.warning("To check each segment's drop, give %s.", keywords(segments=[column]))
    drops = Outcomes.reference(traces, stage).reward - fitted.replay(traces).reward
    for name, members in parts.items():
        if members.any():
            groups, weights = numbered(traces.groups[members]), traces.weights[members]
            value, error = mean_and_error(drops[members], groups, weights)
            error = error if groups.max() else np.abs(value)  # one group shows no noise
            yield Check("drop", name, value, min(value, 0.0), fitted.goal["max_drop"] + z * error)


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

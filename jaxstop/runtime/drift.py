"""Check whether a policy's results on newer logs have drifted from its evidence.

`check_drift` replays the policy, compares its reward, cost and features with what was measured at
the fit, and adds the `goal_checks`. The ranges share a 1% chance of a false alarm, by a Bonferroni
correction.
"""

import logging
from statistics import NormalDist
from typing import Any

import numpy as np

from jaxstop.runtime.deployed import Deployed, Seen
from jaxstop.runtime.evidence import Profile
from jaxstop.runtime.goal_checks import Check, goal_checks
from jaxstop.runtime.policy_file import reading_evidence
from jaxstop.runtime.profiles import shares_below
from jaxstop.runtime.recall import Judged, judged_on
from jaxstop.runtime.replay import require_comparable
from jaxstop.stats.groups import mean_and_error, numbered
from jaxstop.traces.audits import complete_instances
from jaxstop.traces.censoring import censoring_in_words, could_be_natural
from jaxstop.traces.table import Traces

_FALSE_ALARMS = 0.01  # for all the checks together
_LEAST_SHIFT = 0.03  # in a share of rows: very large logs would show shifts that do not matter

logger = logging.getLogger(__name__)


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
    require_comparable(fitted, traces)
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
    checks += goal_checks(fitted, traces, outcomes, whole, judged, z)
    for seen in fitted.features_seen(traces):
        if seen.name in profiles:
            checks.append(_feature_check(profiles[seen.name], seen, traces, reach))
    return checks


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

"""Whether newer logs have moved outside what a fit promised."""

import logging
from collections.abc import Iterator, Mapping
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.advice import keywords
from jaxstop.groups import mean_and_error
from jaxstop.runtime.audits import whole_instances
from jaxstop.runtime.ends import cut_in_words
from jaxstop.runtime.executor import FittedPolicy
from jaxstop.runtime.limits import read_limits
from jaxstop.runtime.policy_file import reading_evidence
from jaxstop.runtime.replay import policy_inputs, replayable, stopping_rows
from jaxstop.traces import Traces

_FALSE_ALARMS = 0.01  # for all the checks together
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9, 1)
_LEAST_SHIFT = 0.03  # in a share of rows: very large logs would show shifts that do not matter

logger = logging.getLogger(__name__)


class Check(NamedTuple):
    """One figure of the newer logs, and the range in which it was expected."""

    kind: str
    """One of reward, cost, drop, limit and feature."""
    name: str
    value: float
    low: float
    high: float

    @property
    def moved(self) -> bool:
        return not self.low <= self.value <= self.high


class _Seen(NamedTuple):
    """A feature on the rows up to where the policy stops."""

    values: NDArray[np.float64]
    groups: NDArray[np.intp]
    weights: NDArray[np.float64]


def check_drift(fitted: FittedPolicy, traces: Traces, *, natural_ends: bool = False) -> list[Check]:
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
    if cut := cut_in_words(traces, natural_ends):
        logger.warning(
            "%s The figures hold only if this policy would have stopped there or sooner, and no "
            "drop is checked.%s",
            cut,
            " If there was no further stage, give `natural_ends`." * (traces.stopped is None),
        )
    if not {"held_out", "standard_error", "groups"} <= set(fitted.evidence):
        return []
    with reading_evidence():
        return _checks(fitted, replayable(fitted, traces), None if cut else whole_instances(traces))


def _checks(fitted: FittedPolicy, traces: Traces, whole: Traces | None) -> list[Check]:
    evidence, rows = fitted.evidence, stopping_rows(fitted, traces)
    profiles = evidence.get("profiles", {})
    groups = _numbered(traces.groups)
    count = 3 + sum(len(profile["shares"]) for profile in profiles.values())
    count += len(evidence.get("segments", ())) + len(fitted.goal.get("limits", ()))
    z = NormalDist().inv_cdf(1 - _FALSE_ALARMS / count / 2)

    def reach(old: Any, new: Any) -> Any:
        # A few groups may happen to agree, so their noise is at least what the fit's would be.
        return z * np.hypot(
            old, np.maximum(new, old * (evidence["groups"] / (groups.max() + 1)) ** 0.5)
        )

    checks = []
    for name, column in (("reward", traces.reward), ("cost", traces.spent)):
        value, error = mean_and_error(column[rows], groups, traces.weights)
        # In a fit, the held-out figure is the folds' policies', and the in-sample one this one's.
        figures = [evidence[key][name] for key in ("held_out", "in_sample") if key in evidence]
        low, high = min(figures), max(figures)
        old_error = evidence["standard_error"][name]
        if name == "reward":  # a fit that met no mistake has not shown that there are none
            old_error = max(old_error, np.ptp(column) / evidence["groups"])
        slack = float(reach(old_error, error)) + 1e-9 * abs(high)
        checks.append(Check(name, f"mean {name}", value, low - slack, high + slack))
    if evidence.get("certified") and whole is not None:
        checks += _drop_checks(fitted, whole, z)
    checks += _limit_checks(fitted, traces, rows, z)
    for name, seen in _seen(fitted, traces, rows):
        if name in profiles:
            checks.append(_feature_check(name, profiles[name], seen, reach))
    return checks


def _drop_checks(fitted: FittedPolicy, traces: Traces, z: float) -> Iterator[Check]:
    """Over all instances, and in each segment that was certified."""
    usual_length = fitted.evidence["all_stages"]["stages"]
    if traces.stopped is None and traces.lengths.mean() < 0.9 * usual_length:
        logger.warning(
            "The certified drop is not checked, because these traces are shorter than the fit's. "
            "To check it, give a random sample of instances that ran every stage."
        )
        return
    parts = {"drop from every stage": np.ones(len(traces.lengths), bool)}
    for segment in fitted.evidence.get("segments", ()):
        column, label = segment["column"], segment["label"]
        if column in traces.segments:
            parts[f"drop where {column!r} is {label!r}"] = traces.segments[column] == label
    for column in {x["column"] for x in fitted.evidence.get("segments", ())} - {*traces.segments}:
        logger.warning("To check each segment's drop, give %s.", keywords(segments=[column]))
    drops = traces.reward[traces.ends] - traces.reward[stopping_rows(fitted, traces)]
    for name, members in parts.items():
        if members.any():
            groups, weights = _numbered(traces.groups[members]), traces.weights[members]
            value, error = mean_and_error(drops[members], groups, weights)
            error = error if groups.max() else np.abs(value)  # one group shows no noise
            yield Check("drop", name, value, min(value, 0.0), fitted.goal["max_drop"] + z * error)


def _limit_checks(
    fitted: FittedPolicy, traces: Traces, rows: NDArray[np.intp], z: float
) -> Iterator[Check]:
    for limit in read_limits(fitted.goal.get("limits", {})):
        name = fitted.evidence["second_cost"]["name"]
        if traces.second_cost is None:
            logger.warning("To check its limit, give %s.", keywords(second_cost=name))
            return
        burden = limit.burden(traces)[rows]
        value, error = mean_and_error(burden, _numbered(traces.groups), traces.weights)
        figure = (
            f"mean {name!r}"
            if limit.statistic == "mean"
            else f"share of {name!r} above {limit.most:g}"
        )
        yield Check("limit", figure, value, 0.0, limit.allowance + z * error)


def _numbered(groups: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.unique(groups, return_inverse=True)[1]


def feature_profiles(
    fitted: FittedPolicy, traces: Traces, rows: NDArray[np.intp]
) -> dict[str, Any]:
    """How each feature is spread up to the `rows` at which the policy stops."""
    profiles = {}
    for name, seen in _seen(fitted, traces, rows):
        known = np.sort(seen.values[~np.isnan(seen.values)])
        cuts = []
        if len(known):
            levels = np.quantile(known, _QUANTILES, method="lower")
            following = known.take(known.searchsorted(levels, side="right"), mode="clip")
            # Between observed values, so that logging with other rounding moves nothing.
            margin = 0.01 * (known[-1] - known[0] or abs(known[0]) or 1)
            between = np.where(following > levels, (levels + following) / 2, levels + margin)
            cuts = np.unique([known[0] - margin, *between]).tolist()
        shares, errors = _shares(seen, cuts).round(6).tolist()
        profiles[name] = {"cuts": cuts, "shares": shares, "errors": errors}
    return profiles


def _seen(
    fitted: FittedPolicy, traces: Traces, rows: NDArray[np.intp]
) -> Iterator[tuple[str, _Seen]]:
    seen = traces.stage <= np.repeat(traces.stage[rows], traces.lengths)
    instance = np.repeat(np.arange(len(traces.lengths)), traces.lengths)[seen]
    groups, weights = _numbered(traces.groups)[instance], traces.weights[instance]
    inputs = policy_inputs(traces, fitted.features)[seen]
    for column, name in enumerate(fitted.features):
        yield name, _Seen(inputs[:, column], groups, weights)


def _shares(seen: _Seen, cuts: list[float]) -> np.ndarray:
    """[2, 1 + cuts]: the shares missing and below each cut, and their standard errors."""
    marks = [np.isnan(seen.values), *(seen.values < cut for cut in cuts)]
    return np.transpose([mean_and_error(marked, seen.groups, seen.weights) for marked in marks])


def _feature_check(name: str, profile: Mapping[str, Any], seen: _Seen, reach: Any) -> Check:
    """The share that is furthest outside its range, or nearest to leaving it."""
    shares, errors = _shares(seen, profile["cuts"])
    expected = np.array(profile["shares"])
    # A share that was 0 or 1 has no noise on record, and a few odd groups prove nothing.
    slack = np.maximum(
        reach(np.array(profile["errors"]), errors), _LEAST_SHIFT + 1 / (seen.groups.max() + 1)
    )
    excess = np.abs(shares - expected) / slack
    worst = 0 if excess[0] > 1 else int(excess.argmax())  # gaps would move the other shares too
    where = f"below {profile['cuts'][worst - 1]:.4g}" if worst else "missing"
    low, high = np.clip(
        [expected[worst] - slack[worst], expected[worst] + slack[worst]], 0, 1
    ).tolist()
    return Check("feature", f"share of {name!r} {where}", float(shares[worst]), low, high)

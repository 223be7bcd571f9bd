"""Checking what `fit` is asked for, against itself and against the table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxstop.errors import LARGEST, InputError, require_number
from jaxstop.floats import held_as_float
from jaxstop.runtime.limits import read_limits, statistic_of
from jaxstop.runtime.outcomes import Outcomes
from jaxstop.traces import MOST_SEGMENTS, MOST_STAGES, Traces

MOST_FEATURES = 1_000
MOST_FOLDS = 1_000


def describe_goal(
    overhead: float,
    price: float | None,
    budget: float | None,
    max_drop: float | None,
    confidence: float | None,
    reward_range: tuple[float, float] | None,
    limits: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """The goal as the policy file holds it."""
    given = {"price": price, "budget": budget, "max_drop": max_drop}
    given = {name: value for name, value in given.items() if value is not None}
    flags = {name: f"`{name}`" for name in ("overhead", *given)}
    if len(given) > 1:
        raise InputError(f"Give one goal, not {' and '.join(flags[name] for name in given)}.")
    numbers = {name: held_as_float(x) for name, x in {"overhead": overhead, **given}.items()}
    for name, value in numbers.items():
        require_number(flags[name], value, most=LARGEST)
    goal: dict[str, Any] = {
        "objective": next(iter(given), "rate"),
        **{n: float(v) for n, v in numbers.items()},
    }
    if held := read_limits({} if limits is None else limits):
        goal["limits"] = dict(held)
    if max_drop is None:
        if confidence is not None or reward_range is not None:
            raise InputError("`confidence` and `reward_range` belong to `max_drop`. Give that too.")
        return goal

    confidence = 0.9 if confidence is None else confidence
    require_number("`confidence`", confidence, most=1, strict=True)
    ends = (0, 1) if reward_range is None else reward_range
    if np.shape(ends) != (2,):
        raise InputError(f"`reward_range` takes the lowest and the highest reward, not {ends!r}.")
    require_number("The low end of `reward_range`", ends[0], -LARGEST, LARGEST)
    require_number("The high end of `reward_range`", ends[1], ends[0], LARGEST, strict=True)
    if max_drop >= ends[1] - ends[0]:
        raise InputError(
            f"`max_drop` {max_drop:g} allows any policy, as rewards run from {ends[0]:g} to "
            f"{ends[1]:g}. One point of accuracy is 0.01. For other rewards, give `reward_range`."
        )
    return {**goal, "confidence": float(confidence), "reward_range": [float(end) for end in ends]}


def check_routing_arguments(route: bool, history: bool, before: Any, against: Any) -> None:
    if route and history:
        raise InputError("A router reads every stage that it ran, so leave out `history`.")
    if not route and (len(before) or against is not None):
        raise InputError("`before` and `against` belong to `route`. Give that too.")


def check_table(traces: Traces, goal: dict[str, Any], starts: Sequence[int] = (0,)) -> None:
    """A policy may start at any of these stages, counted from 0."""
    if traces.reward.ndim > 1:
        raise InputError("A fitted policy only stops, so it needs one reward a row, not several.")
    traces.refuse(
        traces.stage >= MOST_STAGES,
        f"this instance passes the limit of {MOST_STAGES:,} stages. Merge neighbouring stages",
    )
    if len(traces.feature_names) > MOST_FEATURES:
        raise InputError(
            f"{traces.source} passes the limit of {MOST_FEATURES:,} features. Name those to use."
        )
    for values in (traces.features, traces.cost, traces.reward):
        traces.refuse(np.abs(values) > LARGEST, f"a number passes {LARGEST:g}. Use a larger unit")
    if goal["objective"] == "rate":
        check_takes_time(traces, goal["overhead"], np.ones(len(traces.lengths), bool), starts)
    if len(np.unique(traces.groups)) == 1:
        raise InputError(
            f"{traces.source}: there is only one group or instance, so nothing can be held out. "
            "Log more, or remove the group column if the instances are independent."
        )
    least = min(traces.mean(traces.cost[traces.starts + x]) for x in starts)
    first = "first" if len(starts) == 1 else "cheapest"
    if goal.get("budget", np.inf) < least * (1 - 1e-12):
        digit = 10 ** (np.floor(np.log10(least)) - 5)
        raise InputError(
            f"{traces.source}: the {first} stage alone costs more than `budget` "
            f"{goal['budget']:g}. The least possible is "
            f"{np.ceil(least / digit * (1 - 1e-13)) * digit:.6g}."
        )
    if "limits" in goal and traces.second_cost is None:
        raise InputError(f"{traces.source}: name the column to limit, with `second_cost`.")
    for statistic, most in goal.get("limits", {}).items():
        alone = (Outcomes.reference(traces, x + 1).second_cost for x in starts)
        if (least := min(statistic_of(traces, each, statistic) for each in alone)) > most * (
            1 + 1e-12
        ):
            raise InputError(
                f"{traces.source}: the {first} stage alone has a {statistic} of "
                f"{least:.6g} in {traces.second_cost_name!r}, above the {most:g} in `limits`."
            )
    for name, labels in traces.segments.items():
        if len(np.unique(labels)) > MOST_SEGMENTS:
            raise InputError(f"{name!r} passes the limit of {MOST_SEGMENTS} segments. Merge some.")
    if "reward_range" in goal:
        low, high = goal["reward_range"]
        traces.refuse(
            (traces.reward < low) | (traces.reward > high),
            f"the reward is outside {low:g} to {high:g}, which the certificate assumes. Give the "
            "least and the most that a reward can ever be, as `reward_range`",
        )


def check_kept(
    traces: Traces, outcomes: Outcomes, goal: Mapping[str, Any], evidence: Mapping[str, Any]
) -> None:
    """Refuse a policy that breaks a limit, by its `outcomes` on the table or held out."""
    limits = goal.get("limits", {})
    for statistic, most in limits.items():
        held_out = evidence["second_cost"]["statistics"][statistic]["value"]
        value = max(statistic_of(traces, outcomes.second_cost, statistic), held_out)
        if value > most * (1 + 1e-9):
            figure = f"{statistic} of {value:.4g} in {traces.second_cost_name!r}"
            broken = f"a {figure}, above the {most:g} in `limits`"
            if evidence.get("certified") is False:
                raise InputError(
                    f"{traces.source}: no policy is given, as the fallback has {broken}. "
                    f"{evidence['warnings'][0]}".replace("so this policy", "so the fallback")
                )
            raise InputError(
                f"{traces.source}: no policy is given, as beyond its training groups the best has "
                f"{broken}. Try more logs, a slightly lower limit or a simpler family."
            )
    if limits and (cost := traces.mean(outcomes.cost)) > goal.get("budget", np.inf) * (1 + 1e-3):
        raise InputError(
            f"{traces.source}: no policy within `limits` keeps the `budget`. The cheapest spends "
            f"{cost:.4g}."
        )


def check_takes_time(
    traces: Traces, overhead: float, instances: np.ndarray, starts: Sequence[int]
) -> None:
    for stage in starts:
        rows = traces.starts[instances] + stage
        if overhead + traces.cost[rows].mean() < 1 / LARGEST:
            raise InputError(
                f"{traces.locate(rows[0])}: {f'stage {stage + 1}' if stage else 'the first stage'} "
                f"costs 0, as it does for {len(rows) - 1:,} other instance(s). Stopping there "
                "takes a total time of zero, so the rate has no maximum. Give an `overhead`, or a "
                "`price`."
            )

"""What was measured of a policy, in the plain numbers that the policy file holds."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.estimates import Estimates, reward_range
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.goals import Goal
from jaxstop.fitting.group_sums import QUANTITIES, GroupSums, Totals
from jaxstop.fitting.selection import HeldOut
from jaxstop.runtime import FittedPolicy, Router
from jaxstop.runtime.outcomes import Outcomes
from jaxstop.runtime.profiles import feature_profiles
from jaxstop.runtime.replay import Evaluation, summarise
from jaxstop.traces import Traces

_MOST_BARS = 40
_MOST_RIVALS = 16


def held_out_figures(
    sums: GroupSums, totals: Totals, traces: Traces, overhead: float
) -> dict[str, Any]:
    """From a test's sums alone. The `traces` give the ranges."""
    ranges = [
        reward_range(traces),
        *((x.min(), x.max()) for x in (traces.spent, traces.stage + 1)),
    ]
    intervals = [sums.interval(each, *ends) for each, ends in zip(totals, ranges, strict=True)]
    return {
        "held_out": Evaluation.of(*sums.means(totals), overhead=overhead)._asdict(),
        "standard_error": _named(sums.standard_errors(totals)),
        "interval": _named(np.array(intervals)),
    }


def policy_figures(estimates: Estimates, asked: Mapping[str, Any]) -> dict[str, Any]:
    traces = estimates.traces
    sums = GroupSums.of(traces.groups, traces.weights)
    totals = sums.totals(traces, estimates.outcomes[:1])[0]
    figures = estimates.reward(), estimates.spending("cost"), estimates.spending("stages")
    # A certified policy was not trained on these groups, and was tested for its loss alone.
    own = (
        replace(estimates, outcomes=estimates.outcomes[::-1]) if "max_drop" in asked else estimates
    )
    found = {
        **held_out_figures(sums, totals, traces, asked["overhead"]),
        "interval": _named(np.array([each["interval"] for each in figures])),
        "saving": own.saving(),
        "loss": estimates.loss(),
    }
    if "budget" in asked:
        found["cost_interval"] = found["interval"]["cost"]
    if traces.segments:
        found["segments"] = estimates.by_segment()
    if traces.second_cost is not None:
        found["second_cost"] = own.second_cost(asked.get("limits", ()))
    return found


def table_figures(
    fitted: FittedPolicy | Router, traces: Traces, outcomes: Outcomes, overhead: float
) -> dict[str, Any]:
    """Figures of the table itself, and of the policy's `outcomes` on it."""
    first, every = Outcomes.stopping(traces, traces.starts), Outcomes.reference(traces)
    return {
        "first_stage": summarise(traces, first, overhead)._asdict(),
        "all_stages": summarise(traces, every, overhead)._asdict(),
        "instances": len(traces.lengths),
        "groups": len(np.unique(traces.groups)),
        "longest": int(traces.lengths.max()),
        "stops": _stops(traces, outcomes),
        "profiles": feature_profiles(fitted, traces),
    }


def vote_figures(traces: Traces) -> dict[str, Any]:
    """Nothing, unless the table says that it is a vote's."""
    if traces.voting is None and not traces.has_waves:
        return {}
    found: dict[str, Any] = {"agreement": bool(traces.voting and traces.voting.agreement)}
    if traces.request_cost is not None:
        found["samples"] = int(traces.samples.max())
        found["request_cost"] = traces.mean(traces.request_cost)
    if traces.voting and traces.voting.request_cap:
        found["request_cap"] = traces.voting.request_cap
    return {"vote": found}


def rivals(
    sums: GroupSums, goal: Goal, held_out: HeldOut, always: Collection[Family]
) -> dict[str, Any]:
    """Each family's held-out figures for the first goal, and how far `fit` leads it.

    Of many, only those are listed that won a fold, or that are to be there `always`.
    """

    def figures(totals: Totals) -> dict[str, Any]:
        lead, error = sums.lead(goal, held_out.chosen[0], totals)
        value = sums.value(goal, totals)
        return {**_named(sums.means(totals)), "value": value, "lead": lead, "lead_error": error}

    return {
        family.name: {
            "words": family.words,
            **figures(totals[0]),
            "folds": held_out.votes.count(family),
        }
        for family, totals in held_out.families.items()
        if len(held_out.families) <= _MOST_RIVALS or family in (*always, *held_out.votes)
    }


def _stops(traces: Traces, outcomes: Outcomes) -> dict[str, Any]:
    """The share of instances that stop in each span of `width` stages, and their mean reward."""
    stage = outcomes.stages.astype(int) - 1
    width = -(-(int(stage.max()) + 1) // _MOST_BARS)
    counts = np.bincount(stage // width, traces.weights)
    reward = np.bincount(stage // width, outcomes.reward * traces.weights) / np.maximum(counts, 1)
    return {
        "width": width,
        "share": (counts / counts.sum()).round(7).tolist(),
        "reward": [float(f"{mean:.5g}") for mean in reward],
    }


def _named(values: NDArray[np.float64]) -> dict[str, Any]:
    return dict(zip(QUANTITIES, values.tolist(), strict=True))

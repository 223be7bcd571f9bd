"""What was measured of a policy, in the plain numbers that the policy file holds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.goals import Goal
from jaxstop.fitting.group_sums import QUANTITIES, GroupSums, Totals
from jaxstop.fitting.selection import HeldOut
from jaxstop.runtime import FittedPolicy
from jaxstop.runtime.drift import feature_profiles
from jaxstop.runtime.replay import Evaluation, summarise
from jaxstop.traces import Traces

_MOST_BARS = 40


def held_out_figures(
    sums: GroupSums, totals: Totals, traces: Traces, overhead: float
) -> dict[str, Any]:
    ranges = np.array([(x.min(), x.max()) for x in (traces.reward, traces.spent, traces.stage + 1)])
    if np.isin(traces.reward, (0, 1)).all():  # though every answer may have been right
        ranges[0] = 0, 1
    return {
        "held_out": Evaluation.of(*sums.means(totals), overhead=overhead)._asdict(),
        "standard_error": _named(sums.standard_errors(totals)),
        "interval": _named(sums.bounded_intervals(totals, ranges)),
    }


def table_figures(
    fitted: FittedPolicy, traces: Traces, rows: NDArray[np.intp], overhead: float
) -> dict[str, Any]:
    """Figures of the table itself, and of the `rows` at which the policy stops in it."""
    stopping = {"first_stage": traces.starts, "all_stages": traces.ends}
    return {
        **{name: summarise(traces, each, overhead)._asdict() for name, each in stopping.items()},
        "instances": len(traces.lengths),
        "groups": len(np.unique(traces.groups)),
        "longest": int(traces.lengths.max()),
        "stops": _stops(traces, rows),
        "profiles": feature_profiles(fitted, traces, rows),
    }


def rivals(sums: GroupSums, goal: Goal, held_out: HeldOut) -> dict[str, Any]:
    """Each family's held-out figures for the first goal, and how far `fit` leads it."""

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
    }


def cost_interval(
    sums: GroupSums, held_out: Totals, traces: Traces, rows: NDArray[np.intp]
) -> list[float]:
    """Where the saved policy's true mean cost should lie.

    Its own interval ignores that it was picked for fitting the budget on these rows, and the
    held-out one is that of its siblings from the folds. This spans both.
    """
    both = sums.intervals(np.array([held_out, *sums.totals(traces, [rows])]))[:, 1]
    return [max(float(both.min()), 0.0), float(both.max())]


def _stops(traces: Traces, rows: NDArray[np.intp]) -> dict[str, Any]:
    """The share of instances that stop in each span of `width` stages, and their mean reward."""
    stage = traces.stage[rows]
    width = -(-(int(stage.max()) + 1) // _MOST_BARS)
    counts = np.bincount(stage // width)
    reward = np.bincount(stage // width, traces.reward[rows]) / np.maximum(counts, 1)
    return {
        "width": width,
        "share": (counts / len(rows)).round(7).tolist(),
        "reward": [float(f"{mean:.5g}") for mean in reward],
    }


def _named(values: NDArray[np.float64]) -> dict[str, Any]:
    return dict(zip(QUANTITIES, values.tolist(), strict=True))

"""Refuse a table that `fit` cannot use, and a limit on the second cost that is broken.

These checks apply to every goal. Each goal adds its own, in `Goal.check`.
"""

from collections.abc import Mapping

import numpy as np

from jaxstop.errors import LARGEST, InputError
from jaxstop.fitting.leaks import refuse_right_answers
from jaxstop.fitting.modes import Mode
from jaxstop.runtime.evidence import Evidence
from jaxstop.traces.limits import statistic_of
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import MOST_SEGMENTS, MOST_STAGES, Traces

MOST_FEATURES = 1_000
MOST_FOLDS = 1_000


def check_table(traces: Traces) -> None:
    """Refuse a table that exceeds `fit`'s limits on size, or has only one group to split."""
    traces.require_one_reward()
    traces.refuse(
        traces.stage >= MOST_STAGES,
        f"this instance passes the limit of {MOST_STAGES:,} stages. Merge neighbouring stages",
    )
    refuse_right_answers(traces)
    if len(traces.feature_names) > MOST_FEATURES:
        raise InputError(
            f"{traces.source} passes the limit of {MOST_FEATURES:,} features. Name those to use."
        )
    for values in (traces.features, traces.cost, traces.reward):
        traces.refuse(np.abs(values) > LARGEST, f"a number passes {LARGEST:g}. Use a larger unit")
    if len(np.unique(traces.groups)) == 1:
        raise InputError(
            f"{traces.source}: there is only one group or instance, so nothing can be held out. "
            "Log more, or remove the group column if the instances are independent."
        )
    for name, labels in traces.segments.items():
        if len(np.unique(labels)) > MOST_SEGMENTS:
            raise InputError(f"{name!r} passes the limit of {MOST_SEGMENTS} segments. Merge some.")


def check_limits_can_be_kept(mode: Mode, limits: Mapping[str, float]) -> None:
    """Refuse a limit on the second cost that even a policy of one stage would exceed."""
    traces, starts = mode.complete, mode.first_stages
    if limits and traces.second_cost is None:
        raise InputError(f"{traces.source}: name the column to limit, with `second_cost`.")
    for statistic, most in limits.items():
        alone = (Outcomes.reference(traces, stage + 1).second_cost for stage in starts)
        least = min(statistic_of(traces, each, statistic) for each in alone)
        if least > most * (1 + 1e-12):
            raise InputError(
                f"{traces.source}: the {'cheapest' if starts[1:] else 'first'} stage alone has a "
                f"{statistic} of {least:.6g} in {traces.second_cost_name!r}, above the {most:g} in "
                "`limits`."
            )


def check_limits_are_kept(
    traces: Traces, outcomes: Outcomes, limits: Mapping[str, float], evidence: Evidence
) -> None:
    """Refuse a policy that breaks a limit, by its `outcomes` on the table or held out."""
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

"""What a fitted policy would have done on logged traces."""

import logging
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import LARGEST, InputError
from jaxstop.runtime.audits import as_logged, keeps_every_stop, whole_instances
from jaxstop.runtime.executor import FittedPolicy
from jaxstop.traces import Traces

logger = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    """Means over instances. `cost` leaves out the overhead; `rate` is None if no time passed."""

    reward: float
    cost: float
    stages: float
    rate: float | None

    @classmethod
    def of(cls, reward: float, cost: float, stages: float, *, overhead: float) -> "Evaluation":
        rate = float(reward / (overhead + cost)) if overhead + cost >= 1 / LARGEST else None
        return cls(float(reward), float(cost), float(stages), rate)


def evaluate(fitted: FittedPolicy, traces: Traces) -> Evaluation:
    """Replay a policy on logs, with the arithmetic that a live run uses.

    Args:
        fitted: The policy.
        traces: With its features. Of a mixed log, only the instances that ran every stage count,
            with their weights, if the policy would go on where the log was stopped.

    Returns:
        The exact mean `reward`, `cost` and `stages`, and the `rate`.
    """
    traces = replayable(fitted, traces)
    rows = stopping_rows(fitted, traces)
    result = summarise(traces, rows, fitted.goal.get("overhead", 0.0))
    if result.rate is None and fitted.goal.get("objective") == "rate":
        raise InputError(
            f"{traces.locate(rows[0])}: the total time is zero, here and for every instance, so "
            "there is no rate. Log the stages' costs, or fit with an overhead or a price."
        )
    capped = fitted.stages != fitted.last_stage
    cut_short = np.sum((traces.stage[rows] + 1 == fitted.stages) & (traces.lengths > fitted.stages))
    if cut_short and not capped:
        logger.warning(
            "%d instance(s) were stopped at stage %d, the last that the policy was fitted on.",
            cut_short,
            fitted.stages,
        )
    return result


def replayable(fitted: FittedPolicy, traces: Traces) -> Traces:
    """The most of a log on which the policy's results are known, and fairly weighted."""
    if traces.audit_chance is None:
        return traces
    inputs, cut = policy_inputs(traces, fitted.features), traces.is_cut
    ends = traces.ends[cut & (stopping_rows(fitted, traces) == traces.ends)]
    stops_too = all(
        fitted.stops(int(stage), inputs[ends[traces.stage[ends] == stage]]).all()
        for stage in np.unique(traces.stage[ends])
    )
    return as_logged(traces) if stops_too and keeps_every_stop(traces) else whole_instances(traces)


def summarise(traces: Traces, rows: NDArray[np.intp], overhead: float) -> Evaluation:
    """The means of stopping at these rows."""
    reward, cost, stages = traces.reward[rows], traces.spent[rows], traces.stage[rows] + 1
    return Evaluation.of(*map(traces.mean, (reward, cost, stages)), overhead=overhead)


def policy_inputs(traces: Traces, features: tuple[str, ...]) -> NDArray[np.float64]:
    """[rows, features + 2]: the inputs of a `FittedPolicy` on every row."""
    if traces.reward.ndim > 1:
        raise InputError("A fitted policy only stops, so it needs one reward a row, not several.")
    if missing := [name for name in features if name not in traces.feature_names]:
        raise InputError(f"{traces.source}: the policy needs the feature {missing[0]!r}. Add it.")
    columns = [traces.feature_names.index(name) for name in features]
    return traces.with_stage_and_cost().features[:, [*columns, -2, -1]]


def stopping_rows(fitted: FittedPolicy, traces: Traces) -> NDArray[np.intp]:
    """[instances]: the row at which each stops."""
    inputs = policy_inputs(traces, fitted.features)
    rows, running = traces.starts.copy(), np.arange(len(traces.lengths))
    stage = 0
    while len(running := running[traces.lengths[running] > stage + 1]):
        running = running[~fitted.stops(stage, inputs[rows[running]])]
        rows[running] += 1
        stage += 1
    return rows

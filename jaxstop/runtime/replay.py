"""What a fitted policy would have done on logged traces."""

import logging
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.advice import keywords
from jaxstop.errors import LARGEST, InputError
from jaxstop.runtime.audits import as_logged, keeps_every_stop, whole_instances
from jaxstop.runtime.executor import FittedPolicy
from jaxstop.runtime.forks import follow
from jaxstop.runtime.outcomes import Outcomes
from jaxstop.runtime.route_table import RouteTable, require_every_stage
from jaxstop.runtime.router import Router
from jaxstop.runtime.waves import in_waves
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


def evaluate(fitted: FittedPolicy | Router, traces: Traces) -> Evaluation:
    """Replay a policy on logs, with the arithmetic that a live run uses.

    Args:
        fitted: The policy or router.
        traces: With its features. Of a mixed log, only the instances that ran every stage count,
            with their weights, if the policy would go on where the log was stopped.

    Returns:
        The exact mean `reward`, `cost` and `stages`, and the `rate`.
    """
    traces = replayable(fitted, traces)
    outcomes = outcomes_of(fitted, traces)
    result = summarise(traces, outcomes, fitted.goal.get("overhead", 0.0))
    if result.rate is None and fitted.goal.get("objective") == "rate":
        raise InputError(
            f"{traces.locate(0)}: the total time is zero, here and for every instance, so there is "
            "no rate. Log the stages' costs, or fit with an overhead or a price."
        )
    cut_short = np.sum((outcomes.stages == fitted.stages) & (traces.lengths > fitted.stages))
    if cut_short and isinstance(fitted, FittedPolicy) and fitted.stages == fitted.last_stage:
        logger.warning(
            "%d instance(s) were stopped at stage %d, the last that the policy was fitted on.",
            cut_short,
            fitted.stages,
        )
    return result


def replayable(fitted: FittedPolicy | Router, traces: Traces) -> Traces:
    """The most of a log on which the policy's results are known, and fairly weighted."""
    traces = traces if isinstance(fitted, Router) else in_waves(traces, fitted.waves)
    if traces.audit_chance is None or isinstance(fitted, Router):
        return whole_instances(traces)
    inputs, cut = policy_inputs(fitted, traces), traces.is_cut
    ends = traces.ends[cut & (stopping_rows(fitted, traces) == traces.ends)]
    stops_too = all(
        fitted.stops(int(stage), inputs[ends[traces.stage[ends] == stage]]).all()
        for stage in np.unique(traces.stage[ends])
    )
    return as_logged(traces) if stops_too and keeps_every_stop(traces) else whole_instances(traces)


def summarise(traces: Traces, outcomes: Outcomes, overhead: float) -> Evaluation:
    return Evaluation.of(*map(traces.mean, outcomes[:3]), overhead=overhead)


def outcomes_of(fitted: FittedPolicy | Router, traces: Traces) -> Outcomes:
    if traces.reward.ndim > 1:
        raise InputError("A fitted policy only stops, so it needs one reward a row, not several.")
    if isinstance(fitted, Router):
        return Outcomes.routed(traces, *routes_taken(fitted, traces))
    traces = in_waves(traces, fitted.waves)
    return Outcomes.stopping(traces, stopping_rows(fitted, traces))


def routes_taken(router: Router, traces: Traces) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """Which stages each instance runs, and whose answer it gives."""
    require_every_stage(traces, router.stages)
    names = tuple(router.evidence.get("stage_names", ()))
    if (
        names
        and traces.stage_names
        and [x.casefold() for x in names] != [x.casefold() for x in traces.stage_names]
    ):
        raise InputError(
            f"The router numbers the stages otherwise. Give {keywords(stages=list(names))}"
        )
    table = RouteTable(traces, router.categories)
    return follow(router.forks, table, table.shape)


def policy_inputs(fitted: FittedPolicy, traces: Traces) -> NDArray[np.float64]:
    """[rows, inputs]: what `decide` is given on every row."""
    features = [traces.column(name, fitted.categories.get(name)) for name in fitted.features]
    return with_history(
        np.column_stack([*features, traces.stage + 1, traces.spent]), fitted.history
    )


def with_history(inputs: NDArray[np.float64], history: int) -> NDArray[np.float64]:
    """Rows of features, stage and cost, each followed by the features of the rows before it."""
    if not history:
        return inputs
    stage, rows = (
        (inputs[:, -2] - 1).astype(int),
        np.arange(len(inputs)),
    )
    earlier = (inputs[rows - np.minimum(stage, lag + 1), :-2] for lag in range(history))
    return np.hstack([inputs, *earlier])


def stopping_rows(fitted: FittedPolicy, traces: Traces) -> NDArray[np.intp]:
    """[instances]: the row at which each stops."""
    inputs = policy_inputs(fitted, traces)
    rows, running = traces.starts.copy(), np.arange(len(traces.lengths))
    stage = 0
    while len(running := running[traces.lengths[running] > stage + 1]):
        running = running[~fitted.stops(stage, inputs[rows[running]])]
        rows[running] += 1
        stage += 1
    return rows

"""Compute a fitted policy's mean results on a log, by the arithmetic that a live run uses.

This builds on `Deployed.replay`, so it serves stopping policies, votes and routers alike.
"""

import logging
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from jaxstop.errors import LARGEST, InputError
from jaxstop.runtime.deployed import Deployed
from jaxstop.runtime.evidence import Averages, ClassFigures
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

logger = logging.getLogger(__name__)


class _Means(NamedTuple):
    """The named tuple that `Evaluation` extends."""

    reward: float
    cost: float
    stages: float
    rate: float | None


class Evaluation(_Means):
    """A policy's mean reward, cost and number of stages, and its rate of reward.

    `cost` leaves out the overhead. `rate` is None if no time passed.
    """

    intervals: Mapping[str, tuple[float, float] | None] = MappingProxyType({})
    """The 95% interval of each, by name. The runtime, which has no SciPy, gives none."""
    classes: Mapping[str, ClassFigures] = MappingProxyType({})
    """Each class's recall and precision, if the log has a few. Nor does the runtime give these."""

    @classmethod
    def of(cls, reward: float, cost: float, stages: float, *, overhead: float) -> "Evaluation":
        """Add the rate, E[reward] / (overhead + E[cost]), to three means."""
        rate = float(reward / (overhead + cost)) if overhead + cost >= 1 / LARGEST else None
        return cls(float(reward), float(cost), float(stages), rate)

    def as_figures(self) -> Averages:
        """Give the dict that a policy's evidence holds."""
        return Averages(reward=self.reward, cost=self.cost, stages=self.stages, rate=self.rate)


def evaluate(fitted: Deployed, traces: Traces) -> Evaluation:
    """Replay a policy on logs, with the arithmetic that a live run uses.

    Args:
        fitted: The policy or router.
        traces: A log that has its features. If the policy would go on where an audited log was
            stopped, only the instances that ran every stage count, with their weights.

    Returns:
        The exact mean `reward`, `cost` and `stages`, and the `rate`.

    Examples:
        >>> import numpy as np
        >>> from jaxstop import FittedPolicy, Threshold
        >>> fitted = FittedPolicy(Threshold(), {"thresholds": np.array([0.9])}, ("sure",), 2)
        >>> traces = Traces.from_arrays(
        ...     [[0.95, 0.99], [0.6, 0.9]], [1, 4], [[1, 1], [0, 1]], feature_names=["sure"]
        ... )
        >>> result = evaluate(fitted, traces)
        >>> result.reward, result.cost
        (1.0, 3.0)
    """
    return evaluate_by_instance(fitted, traces)[0]


def evaluate_by_instance(fitted: Deployed, traces: Traces) -> tuple[Evaluation, Traces, Outcomes]:
    """Give what `evaluate` does, with the instances that it counted and their outcomes."""
    require_comparable(fitted, traces)
    traces = fitted.replayable(traces)
    outcomes = fitted.replay(traces)
    result = summarise(traces, outcomes, fitted.goal.get("overhead", 0.0))
    if result.rate is None and fitted.goal.get("objective") == "rate":
        raise InputError(
            f"{traces.locate(0)}: the total time is zero, here and for every instance, so there is "
            "no rate. Log the stages' costs, or fit with an overhead or a price."
        )
    for note in fitted.notes_on(traces, outcomes):
        logger.warning("%s", note)
    return result, traces, outcomes


def require_comparable(fitted: Deployed, traces: Traces) -> None:
    """Refuse a log that lacks the kind of reward that the policy was fitted on."""
    traces.require_one_reward()
    if "positive" not in fitted.goal or fitted.evidence.get("classes_against") == "truth":
        traces.require_graded()


def summarise(traces: Traces, outcomes: Outcomes, overhead: float) -> Evaluation:
    """Average each instance's `outcomes`, by the weights of the `traces`."""
    return Evaluation.of(*map(traces.mean, outcomes[:3]), overhead=overhead)

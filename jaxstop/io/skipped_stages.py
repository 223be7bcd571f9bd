"""Tables in which instances ran different subsets of the stages.

Only an audited router's log says why a stage was skipped, so only that is used as it is. For any
other, these functions word an error that says what can be used.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from jaxstop._util.advice import keywords
from jaxstop.errors import InputError
from jaxstop.traces.audits import audit_fault_in_words, complete_instances
from jaxstop.traces.table import Traces

MOST_SUGGESTED = 50
"""Stages in one message."""


def ran_by_all(
    instance: NDArray[np.intp], stage: NDArray[np.intp], count: int
) -> NDArray[np.bool_]:
    """Mark the stages that every instance ran, from each row's instance and stage, both from 0."""
    pairs = np.unique(instance.astype(np.int64) * count + stage)
    return np.bincount(pairs % count, minlength=count) == instance.max() + 1


def order_shown(
    instance: NDArray[np.intp], stage: NDArray[np.intp], likely: list[int]
) -> list[int] | None:
    """Find an order of stages that agrees with the order of every instance's rows, or else None.

    This is a topological sort. Where the rows leave a choice, it follows the order in `likely`.
    """
    rows, count = np.argsort(instance, kind="stable"), len(likely)
    steps = np.c_[stage[rows[:-1]], stage[rows[1:]]][np.diff(instance[rows]) == 0]
    follows = np.zeros((count, count), bool)
    follows[steps[:, 1], steps[:, 0]] = steps[:, 0] != steps[:, 1]
    order: list[int] = []
    while ready := [x for x in likely if x not in order and not follows[x].any()]:
        order.append(ready[0])
        follows[:, ready[0]] = False
    return order if len(order) == count else None


def what_can_be_used(
    instance: NDArray[np.intp], stage: NDArray[np.intp], names: Sequence[str]
) -> str:
    """Word the advice for a table in which different instances skipped different stages.

    It says which instances, or which stages, could still be fitted on. The choice is left to the
    user, since a table does not say why a stage was run.
    """
    pairs = np.unique(instance.astype(np.int64) * len(names) + stage)
    whole = np.count_nonzero(np.bincount(pairs // len(names)) == len(names))
    shared = list(compress(names, ran_by_all(instance, stage, len(names))))
    advice = f" Of the {instance.max() + 1:,} instances, {whole:,} ran every stage."
    if whole:
        advice += (
            " If chance alone chose those, keep only their rows: otherwise they would mislead."
        )
    advice += " To judge every stage, run them all on a random sample."
    if not 2 <= len(shared) <= MOST_SUGGESTED:
        return advice
    return (
        f"{advice} Or, if no stage's result depends on a skipped one, fit on every instance with "
        f"only the stages that they all ran, as in: {keywords(stages=shared)}"
    )


def only_stopped_skip(
    stage: NDArray[np.float64], continues: NDArray[np.bool_], stopped: NDArray[np.bool_]
) -> bool:
    """Tell whether some instances skip stages, and all of those are marked `stopped`.

    A deployed router's log is like that. The rows are sorted, and `continues` marks each that
    belongs to the same instance as the row before.
    """
    step = stage - np.where(continues, np.roll(stage, 1), min(stage.min(), 1) - 1)
    return bool((step > 0).all() and (step > 1).any() and stopped[step > 1].all())


def audited_instances(traces: Traces) -> Traces:
    """Keep the instances of a router's log that ran every stage, weighted to stand for them all."""
    if fault := audit_fault_in_words(traces):
        raise InputError(
            f"{traces.source}: its instances skipped stages. {fault} Serve with an `audit`, and "
            "keep every row, or run every stage on a random sample."
        )
    return complete_instances(traces)

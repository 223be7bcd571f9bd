"""Estimate each class's recall and precision, under a policy and before it.

Accuracy says little of a rare class, so these are given unasked whenever a log has answers from a
few classes. `measure` stores them in the evidence, and `evaluate` gives them for any log.
"""

from collections.abc import Sequence

import numpy as np

from jaxstop.fitting.group_sums import weighted_mean
from jaxstop.runtime.deployed import Deployed
from jaxstop.runtime.evidence import ClassFigures, Evidence, RecallAndPrecision
from jaxstop.runtime.recall import Judged, judged_on, shown_classes
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces


def class_figures(
    traces: Traces, outcomes: Sequence[Outcomes], before: Outcomes | None, positive: str | None
) -> Evidence:
    """Give the evidence's `classes` and what they are measured against, if the log has any to show.

    Args:
        traces: The instances, with their truths or else every stage.
        outcomes: Those of one policy, or more. The values are the first's, and the intervals span
            them all.
        before: Those of the reference policy, if they are known.
        positive: A class to show, however many there are.
    """
    found: dict[str, ClassFigures] = {}
    for label, code in shown_classes(traces, positive).items():
        found[label] = {
            "instances": int(np.sum(traces.truths == code)),
            **_of_a_class(traces, outcomes, code),
            "before": None if before is None else _of_a_class(traces, [before], code),
        }
    return {"classes": found, "classes_against": traces.judged_against} if found else {}


def classes_on(fitted: Deployed, traces: Traces, *, natural_ends: bool = False) -> Evidence:
    """Replay a policy on a log for its `class_figures`, as far as that log can tell them."""
    judged: Judged | None = judged_on(fitted, traces, natural_ends)
    if judged is None:
        return {}
    before = Outcomes.reference(judged.traces, fitted.against) if judged.is_whole else None
    return class_figures(judged.traces, [judged.outcomes], before, fitted.goal.get("positive"))


def _of_a_class(traces: Traces, outcomes: Sequence[Outcomes], code: int) -> RecallAndPrecision:
    """Estimate one class's recall and precision. One that is a share of no instance is None."""
    true = traces.truths == code
    recall, precision = (
        _share(traces, [(true, each.answer == code)[::order] for each in outcomes])
        for order in (1, -1)
    )
    intervals = {"recall": recall[1], "precision": precision[1]}
    if traces.truth_codes is None and all(np.all(x.stages == traces.lengths) for x in outcomes):
        intervals = {name: ends and [1.0, 1.0] for name, ends in intervals.items()}  # by definition
    return {"recall": recall[0], "precision": precision[0], "interval": intervals}


def _share(
    traces: Traces, masks: Sequence[tuple[np.ndarray, ...]]
) -> tuple[float | None, list[float] | None]:
    """Estimate the share of the counted instances that are marked, from pairs of those two masks.

    The value is the first pair's, and the 95% interval spans them all.
    """
    if not masks[0][0].any():
        return None, None
    values, ends = zip(
        *(
            weighted_mean(marked[of] * 1.0, traces.groups[of], traces.weights[of], 0, 1, rare=True)
            for of, marked in masks
            if of.any()
        ),
        strict=True,
    )
    every = np.concatenate([values, *ends])
    return values[0], [float(every.min()), float(every.max())]

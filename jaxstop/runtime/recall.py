"""Decide on which instances of a log a policy's recall and precision can be judged, and of what.

Drift checks and the evidence both start here, so they count the same instances and classes.
"""

from typing import NamedTuple

import numpy as np

from jaxstop.runtime.deployed import Deployed
from jaxstop.traces.audits import complete_instances
from jaxstop.traces.censoring import censoring_in_words
from jaxstop.traces.classes import labels_of
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

MOST_CLASSES = 20
"""Beyond this, answers are taken for free text, and only a goal's own class is shown."""


class Judged(NamedTuple):
    """The instances of a log whose truths are known, and a policy's outcomes on them."""

    traces: Traces
    outcomes: Outcomes
    is_whole: bool
    """Whether they ran every stage, so that the reference policy's answers are known too."""


def shown_classes(traces: Traces, positive: str | None) -> dict[str, int]:
    """Give the code of each class whose recall and precision are worth showing, by its label.

    There are none if a truth is missing, or in a vote, where an answer is only one sample's. Nor
    are there if each instance seems to number its own answers from 0, or if no answer is spelled
    as any truth is.
    """
    if (classes := traces.classes) is None or traces.voting or traces.has_waves:
        return {}
    if traces.truth_codes is not None and np.isnan(traces.truth_codes).any():
        return {}
    answers = traces.answers_at(np.arange(len(traces.cost)))
    first = set(labels_of(np.unique(answers[traces.starts]), classes.labels))
    is_numbered = traces.truth_codes is None and not classes.columns and first <= {"0", "-1", None}
    if positive is None and (is_numbered or not np.isin(answers, traces.truths).any()):
        return {}
    if len(classes.labels) <= MOST_CLASSES:
        return {label: code for code, label in enumerate(classes.labels)}
    return {} if (code := classes.find(positive)) is None else {classes.labels[code]: code}


def judged_on(fitted: Deployed, log: Traces, natural_ends: bool) -> Judged | None:
    """Replay a policy on the part of a log that can judge its answers, if there is one.

    In a log that was cut short, the last row is not the last stage's, so only truths can judge.
    """
    if log.classes is None:
        return None
    is_whole = not (censoring_in_words(log, natural_ends) or is_shorter_than_fitted(fitted, log))
    if not is_whole and log.truth_codes is None:
        return None
    traces = complete_instances(log) if is_whole else fitted.replayable(log)
    if not shown_classes(traces, fitted.goal.get("positive")):
        return None
    return Judged(traces, fitted.replay(traces), is_whole)


def is_shorter_than_fitted(fitted: Deployed, log: Traces) -> bool:
    """Tell whether a log with no column `stopped` ran clearly fewer stages than the fit's did."""
    usual_length = fitted.evidence["all_stages"]["stages"] if "all_stages" in fitted.evidence else 0
    return log.stopped is None and bool(log.lengths.mean() < 0.9 * usual_length)

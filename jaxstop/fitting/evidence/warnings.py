"""Warn of signs that a table is not what its author takes it for.

`measure` stores these sentences in the evidence, and `fit` logs them.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxstop.fitting.leaks import giveaways
from jaxstop.runtime.evidence import Evidence
from jaxstop.traces.censoring import could_be_natural
from jaxstop.traces.table import Traces

_FEW_GROUPS = 30
_HIDDEN_FALL = 0.1  # of a class's recall, beyond the loss of mean reward
_ID = re.compile(r"(?i:(^|[\W_])(q?id|idx)$|^(question|problem|prompt|task)$)|[a-z]Id$")


def about_table(traces: Traces, goal: Mapping[str, Any], *, routed: bool = False) -> Iterator[str]:
    """Yield a warning for each sign that a table would mislead a fit.

    The signs are a feature that leaks the reward or looks like an id, costs that look like running
    totals, few groups, and a negative reward under the goal of a rate.
    """
    for name in giveaways(traces):
        yield (
            f"The feature {name!r} gives away the reward, as a copy of the label would. If it will "
            "not exist in production, these figures are too good: leave it out with `ignore`."
        )
    for name, values in zip(traces.feature_names, traces.features.T, strict=True):
        if _ID.search(name) and (values == np.repeat(values[traces.starts], traces.lengths)).all():
            yield (
                f"The feature {name!r} looks like an id. If instances that share it are repeats, "
                'name it with `columns={"group": "…"}`; otherwise leave it out with `ignore`.'
            )
    later = traces.stage[1:] > 0
    if not routed and np.median(traces.lengths) >= 5 and (np.diff(traces.cost)[later] > 0).all():
        yield (
            "Every stage costs more than the one before. If the costs are running totals, read "
            "them with `cumulative_cost`."
        )
    if (groups := len(np.unique(traces.groups))) < _FEW_GROUPS:
        yield f"With only {groups} groups, the held-out figures and their intervals are rough."
    if goal["objective"] == "rate" and traces.reward[traces.starts].mean() < 0:
        yield "The rate makes little sense when the mean reward is negative. Try `price`."


def about_classes(evidence: Evidence) -> Iterator[str]:
    """Name the class whose recall falls most, if it surely falls far more than the mean reward."""
    recalls = [
        (old - interval[1], label, old, own["recall"])
        for label, own in evidence.get("classes", {}).items()
        if own["before"]
        and (old := own["before"]["recall"])
        and (interval := own["interval"]["recall"])
    ]
    fall, label, before, after = max(recalls, default=(0, "", 0, 0))
    if fall > max(evidence["loss"]["value"], 0) + _HIDDEN_FALL:
        yield (
            f"The recall of {label!r} falls from {before:.2f} to {after:.2f}, which the mean "
            "reward hides. If that class matters, name it with `positive`, and give `min_recall`."
        )


def about_censoring(censoring: str, log: Traces, *, certifying: bool) -> str:
    """Word the warning for a censored log: the sentence `censoring`, its harm, and the remedy."""
    harm = "Every figure counts those stages as worth nothing."
    if certifying:
        harm = "What those stages would earn is unknown, so nothing can be certified."
    fix = " or, if these had no further stage, give `natural_ends`" * could_be_natural(log)
    return f"{censoring} {harm} Let a random share run every stage, as start(audit=0.05) does{fix}."

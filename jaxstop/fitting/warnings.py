"""What a user should know before trusting a fit."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxstop.fitting.leaks import giveaways
from jaxstop.runtime.ends import could_be_natural
from jaxstop.traces import Traces

_NO_SAVING = 0.005
_FEW_GROUPS = 30
_ID = re.compile(r"(?i:(^|[\W_])(q?id|idx)$|^(question|problem|prompt|task)$)|[a-z]Id$")


def about_table(traces: Traces, goal: Mapping[str, Any], *, routed: bool = False) -> Iterator[str]:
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


def about_cut(cut: str, log: Traces, goal: Mapping[str, Any]) -> str:
    harm = "Every figure counts those stages as worth nothing."
    if goal["objective"] == "max_drop":
        harm = "What those stages would earn is unknown, so no drop can be certified."
    fix = " or, if these had no further stage, give `natural_ends`" * could_be_natural(log)
    return f"{cut} {harm} Let a random share run every stage, as start(audit=0.05) does{fix}."


def about_result(goal: Mapping[str, Any], evidence: Mapping[str, Any]) -> Iterator[str]:
    stages, objective = evidence["in_sample"]["stages"], goal["objective"]
    samples = evidence.get("vote", {}).get("samples")
    if evidence["longest"] == 1 and not samples:
        yield "Every instance has one stage, so there is nothing to decide. Log the later stages."
    elif evidence.get("certified") is False:
        if not evidence["cut_short"]:  # which is the reason, and has its own warning
            yield _not_certified(goal, evidence)
    elif samples:
        if stages == 1:
            yield "Waves do not pay for this goal, so the policy is one request."
    elif evidence.get("certified") and evidence["saving"]["value"] < _NO_SAVING:
        yield f"This certifies no saving, or next to none. {_TO_THINK_LESS[objective]}"
    elif "against" in evidence:
        pass  # a router's one stage is an answer in itself
    elif stages == 1:
        yield f"This policy always stops at the first stage. {_TO_THINK_MORE[objective]}"
    elif stages == evidence["all_stages"]["stages"]:
        yield f"This policy never stops early. {_TO_THINK_LESS[objective]}"


_TO_THINK_MORE = {
    "rate": "To think more, try `price`, `budget`, `max_drop` or a larger `overhead`.",
    "price": "To think more, try a lower `price`.",
    "budget": "If later stages earn more, try a larger `budget`.",
    "max_drop": "To think more, try a smaller `max_drop`.",
}
_TO_THINK_LESS = {
    "rate": "To think less, try `price`, `budget`, `max_drop` or a smaller `overhead`.",
    "price": "To think less, try a higher `price`.",
    "budget": "To think less, try a smaller `budget`, or `max_drop`.",
    "max_drop": "To think less, try a larger `max_drop`.",
}


def _not_certified(goal: Mapping[str, Any], evidence: Mapping[str, Any]) -> str:
    more, largest = (evidence["certificate"][key] for key in ("more_groups", "largest_group"))
    sentences = [
        f"A drop of at most {goal['max_drop']:g} could not be certified, so this policy runs "
        + (
            f"stage {evidence['against']['stage']} alone."
            if "against" in evidence
            else "every sample, in one request."
            if "samples" in evidence.get("vote", ())
            else "every stage."
        ),
        "No cheaper policy seems to lose so little, however many groups you log: try a larger "
        "`max_drop`, or better features."
        if more is None
        else f"It would take about {float(f'{more:.2g}'):,.0f} more groups than these "
        f"{evidence['groups']:,}. Or try a lower `confidence` or a larger `max_drop`.",
    ]
    if weakest := evidence["certificate"].get("weakest_segment"):
        sentences.append(
            f"The hardest segment to certify is where {weakest['column']!r} is "
            f"{weakest['label']!r}: log more of it, or merge it with another."
        )
    if stage := evidence["certificate"].get("hardest_stage"):
        sentences.append(
            f"It was tested against every stage, and stage {stage} was the hardest to match. To "
            "promise no more than to match one, name that with `against`."
        )
    if "limits" in goal:
        sentences.append("Only policies within `limits` were tested.")
    if more and largest > 3 * (usual := evidence["instances"] / evidence["groups"]):
        sentences.append(
            f"The largest group has {largest:,} instances and the mean is {usual:.3g}, which "
            "weakens the test. Keeping fewer of the largest groups' instances would help."
        )
    return " ".join(sentences)

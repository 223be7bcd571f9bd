"""Measure a fitted policy, in the plain numbers that its file holds as `evidence`.

`measure` does it all for `fit`. A sweep measures its winner with some of the parts.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.checks import check_limits_are_kept
from jaxstop.fitting.criteria import Criterion
from jaxstop.fitting.evidence.estimates import Estimates, reward_range
from jaxstop.fitting.evidence.warnings import about_censoring, about_classes, about_table
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.frontier import held_out_curves
from jaxstop.fitting.goals.base import Chosen, Goal
from jaxstop.fitting.group_sums import QUANTITIES, GroupSums, Totals
from jaxstop.fitting.selection.cross_validation import HeldOut
from jaxstop.fitting.selection.trainer import FamilyTrainer
from jaxstop.runtime.deployed import Deployed
from jaxstop.runtime.evidence import Evidence, VoteFacts, is_in_waves
from jaxstop.runtime.profiles import feature_profiles
from jaxstop.runtime.replay import Evaluation, summarise
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

_MOST_BARS = 40
_MOST_RIVALS = 16


def measure(fitted: Deployed, trainer: FamilyTrainer, goal: Goal, choice: Chosen) -> Evidence:
    """Gather all the evidence for a policy, with the warnings that go with it.

    Raises:
        InputError: If that shows that the policy passes a limit, or misses its goal.
    """
    mode, table, outcomes = trainer.mode, trainer.table, fitted.replay(trainer.table)
    found = choice.evidence | _policy_figures(fitted, trainer, goal, choice)
    found["in_sample"] = summarise(table, outcomes, goal.overhead).as_figures()
    found |= table_figures(fitted, mode.as_run(fitted, table), outcomes, goal.overhead)
    found |= vote_figures(table) | mode.evidence(fitted, table) | _comparisons(trainer, choice)
    found |= {
        "cut_short": mode.censoring is not None,
        "stopped_instances": len(mode.log.lengths) - len(mode.complete.lengths),
        "folds": trainer.folds,
        "seed": trainer.seed,
    }
    found["warnings"] = list(_warnings(trainer, goal, choice, found))
    check_limits_are_kept(table, outcomes, goal.limits, found)
    return goal.conclude(found)


def _comparisons(trainer: FamilyTrainer, choice: Chosen) -> Evidence:
    """Compare the chosen family with the others, for the goal and along the whole frontier."""
    mode, sums = trainer.mode, trainer.selection.sums
    criterion, _, budgets, held_out = choice.comparison
    curves = (sums.means(each[1:]) for each in (held_out.chosen, held_out.families[mode.tuned]))
    return {
        "family": choice.family.name,
        "rivals": _baselines(sums, criterion, held_out, [*mode.baselines, choice.family]),
        "frontier": held_out_curves(budgets, *curves) | mode.reference_curves(trainer.table),
    }


def _warnings(
    trainer: FamilyTrainer, goal: Goal, choice: Chosen, evidence: Evidence
) -> Iterator[str]:
    """Yield every warning for a fit: on censoring, the goal, the kind of decision and the table."""
    mode, comparison = trainer.mode, choice.comparison
    if mode.censoring:
        yield about_censoring(mode.censoring, mode.log, certifying="certified" in evidence)
    if evidence["longest"] == 1 and not is_in_waves(evidence):
        yield "Every instance has one stage, so there is nothing to decide. Log the later stages."
    else:
        yield from goal.warnings(evidence)
    if mode.against is None and not mode.log.seeks_a_class:
        yield from about_classes(evidence)
    yield from mode.warnings(trainer.table, comparison.criterion, comparison.held_out.outcomes)
    yield from about_table(trainer.table, goal.as_dict(), routed=mode.against is not None)


def held_out_figures(sums: GroupSums, totals: Totals, traces: Traces, overhead: float) -> Evidence:
    """Compute held-out means, standard errors and 95% intervals from `totals` by group.

    The `traces` give only the range of each quantity.
    """
    ranges = [
        reward_range(traces),
        *((x.min(), x.max()) for x in (traces.spent, traces.stage + 1)),
    ]
    intervals = [sums.interval(each, *ends) for each, ends in zip(totals, ranges, strict=True)]
    return {
        "held_out": Evaluation.of(*sums.means(totals), overhead=overhead).as_figures(),
        "standard_error": _named(sums.standard_errors(totals)),
        "interval": _named(np.array(intervals)),
    }


def _policy_figures(
    fitted: Deployed, trainer: FamilyTrainer, goal: Goal, choice: Chosen
) -> Evidence:
    """Estimate the policy's results on new instances, with 95% intervals."""
    both = [choice.held_out, fitted.replay(choice.tested)]
    traces = trainer.mode.as_run(fitted, choice.tested)
    estimates = Estimates(traces, both, fitted.adapts, trainer.mode.against)
    sums = GroupSums.of(traces.groups, traces.weights)
    totals = sums.totals(traces, both[:1])[0]
    figures = estimates.reward(), estimates.spending("cost"), estimates.spending("stages")
    # A certified policy was not trained on these groups, and was tested for its loss alone.
    own = replace(estimates, outcomes=both[::-1]) if choice.is_out_of_sample else estimates
    found = held_out_figures(sums, totals, traces, goal.overhead) | {
        "interval": _named(np.array([each["interval"] for each in figures])),
        "saving": own.saving(),
        "loss": estimates.loss(),
    }
    positive = goal.as_dict().get("positive")
    if not trainer.mode.censoring:
        found |= estimates.classes(positive)
    if traces.segments:
        found["segments"] = estimates.by_segment(positive)
    if traces.second_cost is not None:
        found["second_cost"] = own.second_cost(goal.limits)
    return found


def table_figures(
    fitted: Deployed, traces: Traces, outcomes: Outcomes, overhead: float
) -> Evidence:
    """Describe a table: its size, its first and last stages, and where the policy stops on it."""
    first, every = Outcomes.stopping(traces, traces.starts), Outcomes.reference(traces)
    return {
        "first_stage": summarise(traces, first, overhead).as_figures(),
        "all_stages": summarise(traces, every, overhead).as_figures(),
        "instances": len(traces.lengths),
        "groups": len(np.unique(traces.groups)),
        "longest": int(traces.lengths.max()),
        "stops": _stops(traces, outcomes),
        "profiles": feature_profiles(fitted, traces),
    }


def vote_figures(traces: Traces) -> Evidence:
    """Return the evidence of how a table's votes were recorded, or its thinking, if it has any."""
    if traces.thinking is not None:
        return {"thinking": {"tokens": traces.mean(traces.samples[traces.ends])}}
    if traces.voting is None and not traces.has_waves:
        return {}
    found: VoteFacts = {"agreement": bool(traces.voting and traces.voting.agreement)}
    if traces.request_cost is not None:
        found["samples"] = int(traces.samples.max())
        found["request_cost"] = traces.mean(traces.request_cost)
    if traces.voting and traces.voting.request_cap:
        found["request_cap"] = traces.voting.request_cap
    return {"vote": found}


def _baselines(
    sums: GroupSums, criterion: Criterion, held_out: HeldOut, always: Collection[Family]
) -> dict[str, Any]:
    """Tabulate each family's held-out figures for the goal, and how far `fit`'s choice leads it.

    If there are many families, it lists only those that some fold chose, and those in `always`.
    """

    def figures(totals: Totals) -> dict[str, Any]:
        lead, error = sums.lead(criterion, held_out.chosen[0], totals)
        value = sums.value(criterion, totals)
        return {**_named(sums.means(totals)), "value": value, "lead": lead, "lead_error": error}

    return {
        family.name: {
            "words": family.words,
            **figures(totals[0]),
            "folds": held_out.votes.count(family),
        }
        for family, totals in held_out.families.items()
        if len(held_out.families) <= _MOST_RIVALS or family in (*always, *held_out.votes)
    }


def _stops(traces: Traces, outcomes: Outcomes) -> dict[str, Any]:
    """Bin the instances by the stage where they stop, and give each bin's share and mean reward.

    A bin spans `width` stages, which keeps the histogram to 40 bars.
    """
    stage = outcomes.stages.astype(int) - 1
    width = -(-(int(stage.max()) + 1) // _MOST_BARS)
    counts = np.bincount(stage // width, traces.weights)
    reward = np.bincount(stage // width, outcomes.reward * traces.weights) / np.maximum(counts, 1)
    return {
        "width": width,
        "share": (counts / counts.sum()).round(7).tolist(),
        "reward": [float(f"{mean:.5g}") for mean in reward],
    }


def _named(values: NDArray[np.float64]) -> dict[str, Any]:
    """Key the entries of an array's first axis as "reward", "cost" and "stages"."""
    return dict(zip(QUANTITIES, values.tolist(), strict=True))

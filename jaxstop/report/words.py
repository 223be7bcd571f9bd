"""Put a fitted policy and its evidence into words.

The commands and the HTML page both use these sentences, so they say the same.
"""

from collections.abc import Mapping
from typing import Any

from jaxstop.report.numbers import figure, percent, small, with_range
from jaxstop.runtime.deployed import Deployed
from jaxstop.runtime.evidence import SecondCost

_RARELY = 0.005


def goal_in_words(fitted: Deployed) -> str:
    """Describe what a policy was fitted for, with any limits, as a phrase."""
    goal = {
        "rate": "the most reward for each unit of time, with an overhead of {overhead:g}{unit}",
        "price": "the most reward, less {price:g} for each unit of cost",
        "budget": "the most reward for a mean cost of at most {budget:g}{unit}",
        "reward": "the most reward",
    }.get(fitted.goal["objective"], "the most of the objective {objective!r}")
    if promises := _promises(fitted.goal, " of mean reward"):
        goal = "the least cost that {promises}"
    goal = "{words}" if "words" in fitted.goal else goal
    limits = [
        f"the {statistic} of {fitted.evidence['second_cost']['name']!r} at most "
        f"{most:g}{unit(fitted, 'second_cost')}"
        for statistic, most in fitted.goal.get("limits", {}).items()
    ]
    words = goal.format_map({**fitted.goal, "unit": unit(fitted), "promises": promises})
    return f"{words}, with {' and '.join(limits)}" if limits else words


def unit(fitted: Deployed, cost: str = "cost") -> str:
    """Return the unit of the "cost" or the "second_cost", after a space, or "" if it has none."""
    return f" {fitted.evidence.get('units', {}).get(cost, '')}".rstrip()


def verdict(fitted: Deployed) -> list[str]:
    """Sum up a policy in sentences: what it saves and guarantees, and then how sure that is.

    Ranges are 95% intervals.
    """
    evidence, costs = fitted.evidence, unit(fitted)
    held_out: Mapping[str, Any] = evidence["held_out"]
    interval = evidence["interval"]
    name, full = _reference(fitted)
    lines = [" ".join([_trade(fitted), *_guarantee(fitted)])]
    reference = f"{name} earns {figure(full['reward'])} for {figure(full['cost'])}{costs}"
    if "certified" in evidence:  # its own means are from the testing groups alone
        ranges = " Ranges are held-out 95% intervals, which reach further than a one-sided promise."
        lines.append(f"Running {reference}.{ranges * evidence['certified']}")
    else:
        reward, cost = (with_range(held_out[x], interval[x], figure) for x in ("reward", "cost"))
        lines.append(
            f"Held out, it earns {reward} for a cost of {cost}{costs}, with 95% intervals. Running "
            f"{reference}."
        )
    if evidence.get("vote", {}).get("agreement"):
        lines.append(
            "The reward is agreement with the full vote, not accuracy: no right answers were given."
        )
    if "cost_interval" in evidence or ("vote" in evidence and "in_sample" in evidence):
        lines.append(f"It spends {figure(evidence['in_sample']['cost'])}{costs} on this table.")
    if (second := evidence.get("second_cost")) is not None:
        lines.append(second_cost_in_words(second, unit(fitted, "second_cost")))
    if evidence.get("stopped_instances"):
        lines.append(
            f"The {evidence['instances']:,} instances that ran every stage are weighted to stand "
            f"for the {evidence['stopped_instances']:,} that were stopped too."
        )
    if "by_stage" in evidence:
        idle = [
            fitted.name_of(x + 1)
            for x, each in enumerate(evidence["by_stage"])
            if each["runs"] < _RARELY
        ]
        lines += [f"Not worth having for this goal: {', '.join(idle)}."] * bool(
            idle and evidence.get("certified", True)
        )
    return [*lines, *_what_more_would_buy(fitted)]


def second_cost_in_words(second: SecondCost, unit: str) -> str:
    """State each statistic of a second cost, with its interval, in one sentence."""
    figures = (
        f"a {name} of {with_range(each['value'], each['interval'], figure)}{unit}"
        for name, each in second["statistics"].items()
    )
    return f"{second['name']!r} has {' and '.join(figures)}."


def _reference(fitted: Deployed) -> tuple[str, Mapping[str, Any]]:
    """Return the name and the means of the baseline for a policy's saving and loss.

    That is running every stage or, for a router, one stage alone.
    """
    evidence = fitted.evidence
    return fitted.reference_in_words(), evidence.get("against") or evidence["all_stages"]


def _trade(fitted: Deployed) -> str:
    """Say in a sentence how much cost a policy saves, and how much reward it loses or gains."""
    evidence = fitted.evidence
    if "certified" in evidence and not evidence["certified"]:
        return "It saves nothing."
    if "saving" in evidence:
        saving: Mapping[str, Any] = evidence["saving"]
        loss: Mapping[str, Any] = evidence["loss"]
    else:  # a sweep's winner, or an older file
        own = evidence["held_out"]
        full = evidence.get("certificate", {}).get("all_stages", evidence["all_stages"])
        saving = {"value": max(1 - own["cost"] / full["cost"], 0) if full["cost"] else 0}
        loss = {"value": full["reward"] - own["reward"]}
    if saving.get("interval") == [0, 0]:
        return "It saves nothing."
    verb, sign = ("gains", -1) if loss["value"] < 0 else ("loses", 1)
    change = sorted(sign * end for end in loss.get("interval", ()))
    share = with_range(saving["value"], saving.get("interval"), percent)
    spending = f"saves {share} of the cost of"
    if saving["value"] < 0:
        more = [-end for end in reversed(saving["interval"])]
        spending = f"costs {with_range(-saving['value'], more, '{:.0%}'.format)} more than"
    return (
        f"It {spending} {_reference(fitted)[0]}, and {verb} "
        f"{with_range(abs(loss['value']), change, small)} of mean reward."
    )


def _guarantee(fitted: Deployed) -> list[str]:
    """Word a policy's certificate, or its failure, as a list of one sentence.

    The list is empty if no certificate was asked for.
    """
    goal, evidence = fitted.goal, fitted.evidence
    if not evidence.get("certified"):
        return ["Not certified."] * ("certified" in evidence)
    columns = dict.fromkeys(repr(each["column"]) for each in evidence.get("segments", ()))
    where = f" in every segment of {' and '.join(columns)}" if columns else ""
    level = f"{100 * goal['confidence']:g}% confidence"
    if "positive" not in goal:
        return [f"Certified: with {level}, it {_promises(goal)}{where}."]
    against = evidence["classes_against"]
    return [f"Certified against the {against}: with {level}{where}, it {_promises(goal)}."]


def _promises(goal: Mapping[str, Any], of_reward: str = "") -> str:
    """Word what a goal asks to have certified, to follow "it", or give "" if it asks nothing."""
    shares = [
        f"a {name} of at least {goal[f'min_{name}']:g}"
        for name in ("recall", "precision")
        if f"min_{name}" in goal
    ]
    parts = [f"has {' and '.join(shares)} for {goal['positive']!r}"] if shares else []
    if "max_drop" in goal:
        parts.append(f"loses at most {goal['max_drop']:g}{of_reward}")
    return ", and ".join(parts)


def _what_more_would_buy(fitted: Deployed) -> list[str]:
    """Say how many groups tested a certified policy, and what more logs might save."""
    if not fitted.evidence.get("certified"):
        return []
    facts = fitted.evidence["certificate"]
    words = f"The test used {facts['calibration_groups']:,} groups that it was not trained on."
    if (more := facts.get("with_more")) is not None:
        words += f" With {more['times']} times the logs, it " + (
            f"might save about {percent(more['saving'])}."
            if more["further_saving"] >= 0.01
            else "would probably save no more."
        )
    if (weakest := facts.get("weakest_segment")) is not None:
        words += f" The segment that holds it back is {weakest['column']} = {weakest['label']}."
    return [words]

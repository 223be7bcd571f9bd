"""A fitted policy and its evidence in words, the same for the terminal and the page."""

from itertools import groupby

import numpy as np

from jaxstop.policies import MLP, Logistic, Threshold
from jaxstop.runtime import FittedPolicy

FAMILY_NAMES = {
    "fixed": "a fixed stage",
    "threshold": "one threshold with a cap",
    "per-stage": "thresholds per stage",
    "logistic": "logistic",
    "mlp": "MLP",
}
_MOST_TERMS = 5
_MOST_SPANS = 6


def figure(value: float | None) -> str:
    """Four significant digits, or all the whole ones."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e15 else f"{value:#.4g}"


def goal_in_words(fitted: FittedPolicy) -> str:
    return {
        "rate": "the most reward for each unit of time, with an overhead of {overhead:g}",
        "price": "the most reward, less {price:g} for each unit of cost",
        "budget": "the most reward for a mean cost of at most {budget:g}",
        "max_drop": "the least cost that loses at most {max_drop:g} of mean reward",
    }[fitted.goal["objective"]].format_map(fitted.goal)


def verdict(fitted: FittedPolicy) -> list[str]:
    """What it keeps, what it saves, and how sure that is."""
    evidence = fitted.evidence
    held_out, interval, full = (evidence[key] for key in ("held_out", "interval", "all_stages"))

    full = evidence.get("certificate", {}).get("all_stages", full)  # on the same groups

    def estimate(name: str) -> str:
        low, high = interval[name]
        return f"{figure(held_out[name])} ({figure(low)} to {figure(high)})"

    saving = 1 - held_out["cost"] / full["cost"] if full["cost"] else 0
    lines = [
        f"Held out, it earns {estimate('reward')} for a cost of {estimate('cost')}, with 95% "
        "intervals.",
        f"Running every stage earns {figure(full['reward'])} for {figure(full['cost'])}"
        + (f", so the policy saves {min(saving, 0.99):.0%}." if saving >= 0.005 else "."),
    ]
    if "cost_interval" in evidence:
        low, high = map(figure, evidence["cost_interval"])
        lines.append(
            f"It spends {figure(evidence['in_sample']['cost'])} on this table. On new data like "
            f"it, expect a mean cost of {low} to {high}."
        )
    if evidence.get("certified"):
        goal, facts = fitted.goal, evidence["certificate"]
        lines.append(
            f"Certified: with {100 * goal['confidence']:g}% confidence, it loses at most "
            f"{goal['max_drop']:g} of mean reward. The test used {facts['calibration_groups']:,} "
            f"groups that it was not trained on, where it lost {facts['drop']:.2g}."
        )
    elif "certified" in evidence:
        lines.append("Not certified.")
    return lines


def policy_in_words(fitted: FittedPolicy) -> str:
    policy, cap = fitted.policy, fitted.stages
    capped = cap < fitted.evidence["longest"]
    if isinstance(policy, Threshold) and not fitted.features:
        return f"Always stop after stage {cap}." if capped else "Run every stage."
    ending = f" Never run more than {cap} stages." if capped else ""
    if isinstance(policy, Threshold):
        return _thresholds_in_words(fitted, policy) + ending
    names = [*map(repr, fitted.features), "the stage", "the cost so far"]
    if isinstance(policy, MLP):
        slopes = np.abs(fitted.params["hidden_weights"]) @ np.abs(fitted.params["weights"])
        order = _largest(slopes, fitted)
        reads = ", ".join(names[index] for index in order)
        return f"Stop when a small neural network says so. It leans most on: {reads}.{ending}"
    assert isinstance(policy, Logistic)
    weights = fitted.params["weights"][0]
    terms = (
        f"{names[index]} is {'high' if weights[index] > 0 else 'low'} ({abs(weights[index]):.2f})"
        for index in _largest(np.abs(weights), fitted)
    )
    return (
        "Stop when a weighted score is high enough. Stopping is likelier when "
        f"{', '.join(terms)}.{ending}"
    )


def _largest(sizes: np.ndarray, fitted: FittedPolicy) -> list[int]:
    """The inputs that matter most, of those that vary."""
    sizes = sizes * [len(curve.knots) > 1 or bool(curve.missing) for curve in fitted.scaling]
    order = np.argsort(-sizes, kind="stable")[:_MOST_TERMS]
    return [index for index in order if sizes[index] >= 0.1 * sizes.max()]


def stage_conditions(fitted: FittedPolicy) -> list[tuple[str, str]]:
    """For a threshold policy: each run of stages that shares a threshold, and when it stops."""
    policy = fitted.policy
    if not (isinstance(policy, Threshold) and fitted.features):
        return []
    spans, first = [], 1
    for threshold, run in groupby(fitted.params["thresholds"].tolist()):
        last = first + len(list(run)) - 1
        if abs(threshold) < 1e200:
            condition = f"{'above' if policy.above else 'below'} {threshold:.7g}"
        else:
            condition = "out of reach" if (threshold > 0) == policy.above else "any number"
        spans.append((f"{first}" if first == last else f"{first} to {last}", condition))
        first = last + 1
    return spans


def _thresholds_in_words(fitted: FittedPolicy, policy: Threshold) -> str:
    name, spans = repr(fitted.features[0]), stage_conditions(fitted)
    if len(spans) == 1:
        return f"Stop when {name} is {spans[0][1]}."
    if len(spans) > _MOST_SPANS:
        return f"Stop when {name} is {'above' if policy.above else 'below'} its stage's threshold."
    listed = (
        f"{condition} at stage {stages}" for stages, condition in spans if "reach" not in condition
    )
    return f"Stop when {name} is {', '.join(listed)}."

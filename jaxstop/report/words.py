"""A fitted policy and its evidence in words, the same for the terminal and the page."""

from jaxstop.runtime import FittedPolicy


def figure(value: float | None) -> str:
    """Four significant digits, or all the whole ones."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e15 else f"{value:#.4g}"


def goal_in_words(fitted: FittedPolicy) -> str:
    goal = {
        "rate": "the most reward for each unit of time, with an overhead of {overhead:g}",
        "price": "the most reward, less {price:g} for each unit of cost",
        "budget": "the most reward for a mean cost of at most {budget:g}",
        "max_drop": "the least cost that loses at most {max_drop:g} of mean reward",
        "reward": "the most reward",
    }.get(fitted.goal["objective"], "the most of the objective {objective!r}")
    return goal.format_map(fitted.goal)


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

"""A policy from traces, with figures from groups that it was not trained on."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from jaxstop.errors import require_count
from jaxstop.fitting import evidence, warnings
from jaxstop.fitting.certificate import Promise, certify
from jaxstop.fitting.families import Trainer
from jaxstop.fitting.frontier import frontier, frontier_goals
from jaxstop.fitting.goals import Budget, Goal, Priced, Rate
from jaxstop.fitting.ladder import LADDER_SETS
from jaxstop.fitting.request import (
    MOST_FOLDS,
    check_table,
    check_takes_time,
    choose_families,
    describe_goal,
)
from jaxstop.fitting.rules import apply_rules
from jaxstop.fitting.selection import Selection
from jaxstop.fitting.splits import shuffled
from jaxstop.io.trace_table import read_traces
from jaxstop.runtime import FittedPolicy
from jaxstop.runtime.drift import feature_profiles
from jaxstop.runtime.replay import stopping_rows
from jaxstop.traces import Traces

logger = logging.getLogger(__name__)


def fit(
    traces: Any,
    *,
    price: float | None = None,
    budget: float | None = None,
    max_drop: float | None = None,
    confidence: float | None = None,
    reward_range: tuple[float, float] | None = None,
    overhead: float = 0.0,
    families: Sequence[str] | None = None,
    folds: int = 5,
    seed: int = 0,
    progress: Callable[[float], object] = lambda share: None,
) -> FittedPolicy:
    """Fit a stopping policy to `Traces`, or to anything that `read_traces` takes.

    With no goal it maximises the rate E[r] / (overhead + E[cost]). A `price` maximises
    E[r] − price·E[cost], and a `budget` E[r] with E[cost] ≤ budget. `max_drop` minimises the cost
    while, with probability `confidence` (0.9), E[r] stays within that much of running every stage;
    rewards must then lie in `reward_range` (0 to 1).

    The family is chosen by cross-validation over groups, among `families`: by default "fixed",
    "threshold", "per-stage", "logistic" and "mlp". The result's `evidence["held_out"]` comes from
    groups that had no part in the training or the choice that they judge.
    """
    asked = describe_goal(overhead, price, budget, max_drop, confidence, reward_range)
    allowed = choose_families(families)
    require_count("folds", folds, least=2, most=MOST_FOLDS)
    require_count("seed", seed, least=0, most=2**32 - 1)
    given = traces if isinstance(traces, Traces) else read_traces(traces)
    check_table(given, asked)
    table, overhead = shuffled(given, seed), asked["overhead"]
    folds = min(folds, int(table.groups.max()) + 1)
    selection = Selection(table, folds, nested=True)
    if asked["objective"] == "rate":
        for instances in selection.sets:
            check_takes_time(table, overhead, instances)

    sets = len(selection.sets) + LADDER_SETS * (max_drop is not None)
    goal = _goal(asked)
    trainer = Trainer(goal.price_near, allowed, int(seed), _counter(progress, sets))
    if max_drop is not None:
        promise = Promise(asked["max_drop"], asked["confidence"], asked["reward_range"])
        certification = certify(given, promise, trainer)
        rule, family = certification.rung
        goal = Budget(float(table.spent[next(apply_rules([rule], table))].mean()))  # for the rivals

    menus = selection.train(trainer._replace(price_near=goal.price_near))
    budgets = frontier_goals(table)
    held_out, tally = selection.held_out([goal, *budgets]), selection.tally
    if max_drop is None:
        family = selection.best_family(goal)
        rule = menus[family].rules[goal.choose(menus[family])]
        found = evidence.held_out_figures(tally, held_out.chosen[0], overhead)
    else:
        found = evidence.held_out_figures(certification.tally, certification.held_out, overhead)
        found |= {"certified": certification.certified, "certificate": certification.facts}

    fitted = rule.deploy(table.feature_names)
    rows = stopping_rows(fitted, table)
    if budget is not None:
        found["cost_interval"] = evidence.cost_interval(tally, held_out.chosen[0], table, rows)
    curves = (tally.means(each[1:]) for each in (held_out.chosen, held_out.families["threshold"]))
    found |= {
        **evidence.table_figures(table, rows, overhead),
        "folds": int(folds),
        "seed": int(seed),
        "family": family,
        "rivals": evidence.rivals(tally, goal, held_out),
        "profiles": feature_profiles(fitted, table, rows),
        "frontier": frontier(table, budgets, *curves),
    }
    found["warnings"] = [*warnings.about_result(asked, found), *warnings.about_table(table, asked)]
    for warning in found["warnings"]:
        logger.warning("%s", warning)
    progress(1.0)
    return replace(fitted, goal=asked, evidence=found)


def _goal(asked: dict[str, Any]) -> Goal:
    if "price" in asked:
        return Priced(asked["price"])
    return Budget(asked["budget"]) if "budget" in asked else Rate(asked["overhead"])


def _counter(progress: Callable[[float], object], total: float) -> Callable[[float], None]:
    done = 0.0

    def advance(sets: float) -> None:
        nonlocal done
        done += sets
        progress(0.9 * done / total)

    return advance

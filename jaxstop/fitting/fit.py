"""A policy from traces, with figures from groups that it was not trained on."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jaxstop.errors import require_count
from jaxstop.fitting import evidence, warnings
from jaxstop.fitting.certificate import certify, withheld
from jaxstop.fitting.estimates import Estimates
from jaxstop.fitting.families import choose_families
from jaxstop.fitting.frontier import (
    frontier_goals,
    held_out_curves,
    reference_curves,
    routing_curves,
)
from jaxstop.fitting.goals import Budget, Goal, best_at_price, best_rate
from jaxstop.fitting.ladder import LADDER_SETS
from jaxstop.fitting.promise import Promise
from jaxstop.fitting.request import (
    MOST_FOLDS,
    check_kept,
    check_routing_arguments,
    check_table,
    check_takes_time,
    describe_goal,
)
from jaxstop.fitting.routing.evidence import route_figures, when_to_route
from jaxstop.fitting.routing.request import routable, routing, routing_families
from jaxstop.fitting.rules import try_plans
from jaxstop.fitting.selection import Selection
from jaxstop.fitting.setting import STOPPING
from jaxstop.fitting.splits import shuffled
from jaxstop.fitting.training import Training
from jaxstop.fitting.waves import check_round_trips, voting_in_waves
from jaxstop.io.trace_table import read_traces
from jaxstop.runtime.audits import whole_instances
from jaxstop.runtime.ends import cut_in_words, end_marker
from jaxstop.runtime.limits import read_limits
from jaxstop.runtime.replay import outcomes_of, summarise
from jaxstop.runtime.waves import in_waves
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
    families: Sequence[Any] | None = None,
    history: bool = False,
    route: bool = False,
    before: Sequence[str] = (),
    against: int | str | None = None,
    natural_ends: bool = False,
    limits: Mapping[str, float] | None = None,
    round_trips: int | None = None,
    cost_unit: str = "",
    second_cost_unit: str = "",
    folds: int = 5,
    seed: int = 0,
    progress: Callable[[float], object] = lambda share: None,
) -> Any:
    """Fit a stopping policy to logs in which every instance, or a random share, ran every stage.

    Give at most one of `price`, `budget` and `max_drop`. With none, it maximises the rate
    E[r] / (overhead + E[cost]). The family is chosen by cross-validation over groups.

    Args:
        traces: `Traces`, or anything that `read_traces` takes. If they have segments, each
            one's loss is reported, and certified with `max_drop`.
        price: Maximise E[r] − price·E[cost].
        budget: Maximise E[r], with E[cost] at most this.
        max_drop: Minimise the cost, and certify that E[r] is at most this far below that of
            running every stage.
        confidence: The chance that the certificate holds. The default is 0.9.
        reward_range: What the certificate assumes of a reward. The default is (0, 1).
        overhead: The time that every instance takes besides its stages.
        families: The candidates: names, subclasses of `Policy` or `GradientFamily` objects. The
            default is "fixed", "threshold", "per-stage", "logistic", "mlp" and "value". With
            `route`, it is "single", "chain" and "value". Where it chooses a vote's waves, it is
            "fixed", "threshold" and "per-stage".
        history: Also try a value family that reads the earlier stages' features. Its `decide`
            takes those as further inputs.
        route: Fit a `Router`, which may start at any stage, skip stages, and give the answer of
            any that it ran. No stage's result may depend on which others ran.
        before: For a router, the features that are known before any stage.
        against: The stage that a router's saving, loss and certificate are measured from. By
            default it is the one with the most reward.
        natural_ends: States that shorter traces had no further stage. Otherwise, logs that look
            cut short by a stopping rule get a warning, and no certificate.
        limits: On the traces' second cost, beside any goal, as in {"mean": 80, "p95": 200}.
        round_trips: For a vote in waves, the most requests that one question may take.
        cost_unit: Such as "tokens", for the report.
        second_cost_unit: The same for the second cost.
        folds: Of the cross-validation.
        seed: For the folds and the training.
        progress: Gets the share done so far.

    Returns:
        A `FittedPolicy` or a `Router`. Its `evidence["held_out"]` comes from groups that had no
        part in the training or in the choice that they judge.

    Example:
        >>> import numpy as np
        >>> sure, luck = np.random.default_rng(0).random((2, 5000))
        >>> right = np.c_[luck < sure, np.ones(5000)]
        >>> logs = Traces.from_arrays(np.c_[sure, sure], [1, 10], right, feature_names=["sure"])
        >>> fitted = fit(logs, price=0.03, families=["threshold"])  # the large model costs 0.3
        >>> [fitted.start().should_stop({"sure": sure}, cost=1) for sure in (0.6, 0.8)]
        [False, True]
    """
    asked = describe_goal(overhead, price, budget, max_drop, confidence, reward_range, limits)
    check_routing_arguments(route, history, before, against)
    require_count("folds", folds, least=2, most=MOST_FOLDS)
    require_count("seed", seed, least=0, most=2**32 - 1)
    allowed = () if route else choose_families(families, history)
    log = traces if isinstance(traces, Traces) else read_traces(traces)
    check_round_trips(log, round_trips)
    log = routable(log) if route else log
    cut, whole = cut_in_words(log, natural_ends or route), whole_instances(log)
    setting, starts = STOPPING, range(1)
    if route:
        setting, starts = routing(whole, before, against), range(whole.lengths[0])
        allowed = routing_families(whole, before, families)
    elif whole.has_waves:
        is_default = families is None and not history
        setting, allowed = voting_in_waves(whole, allowed, is_default, round_trips)
    check_table(whole, asked, starts)
    table, overhead = shuffled(whole, seed), asked["overhead"]
    folds = min(folds, int(table.groups.max()) + 1)
    selection = Selection(table, folds, nested=True)
    if asked["objective"] == "rate":
        for instances in selection.sets:
            check_takes_time(table, overhead, instances, starts)

    sets = len(selection.sets) + LADDER_SETS * (max_drop is not None)
    goal, held = _goal(asked), read_limits(limits or {})
    training = Training(
        goal.price_near, allowed, int(seed), _counter(progress, sets), held, setting
    )
    if max_drop is not None:
        promise = Promise(asked["max_drop"], asked["confidence"], asked["reward_range"])
        certification = withheld(table, setting) if cut else certify(log, promise, training)
        plan, family = certification.contender
        goal = Budget(table.mean(try_plans([plan], table)[0].cost))  # for the rivals

    trained = selection.train(training._replace(price_near=goal.price_near))
    budgets = frontier_goals(table, route)
    held_out, sums = selection.held_out([goal, *budgets]), selection.sums
    found: dict[str, Any]
    if max_drop is None:
        family = selection.best_family(goal)
        plan = trained[family].rules[goal.choose(trained[family])]
        tested, judged, found = table, held_out.outcomes, {}
    else:
        tested, judged = certification.tested, certification.held_out
        found = {"certified": certification.certified, "certificate": certification.facts}

    fitted = plan.deploy(table)
    own = outcomes_of(fitted, table)
    both = [judged, own if tested is table else outcomes_of(fitted, tested)]
    if table.voting is not None and not route:
        fitted = replace(fitted, compare=table.voting.compare)
    as_run, tested = (x if route else in_waves(x, fitted.waves) for x in (table, tested))
    curves = (sums.means(each[1:]) for each in (held_out.chosen, held_out.families[setting.tuned]))
    found |= {
        **evidence.policy_figures(Estimates(tested, both, fitted.adapts, setting.against), asked),
        "in_sample": summarise(table, own, overhead)._asdict(),
        **evidence.table_figures(fitted, as_run, own, overhead),
        **evidence.vote_figures(table),
        **(route_figures(fitted, table, setting.against) if setting.against else {}),
        "cut_short": cut is not None,
        "stopped_instances": len(log.lengths) - len(whole.lengths),
        "units": {"cost": str(cost_unit), "second_cost": str(second_cost_unit)},
        "folds": int(folds),
        "seed": int(seed),
        "family": family.name,
        "rivals": evidence.rivals(sums, goal, held_out, [*setting.rivals, family]),
        "frontier": held_out_curves(budgets, *curves)
        | (routing_curves if route else reference_curves)(table),
    }
    found["warnings"] = [
        *([warnings.about_cut(cut, log, asked)] if cut else ()),
        *warnings.about_result(asked, found),
        *(() if route else when_to_route(table, goal, held_out.outcomes)),
        *warnings.about_table(table, asked, routed=route),
    ]
    check_kept(table, own, asked, found)
    if max_drop is not None and not natural_ends and (marker := end_marker(log)):
        logger.warning(
            "%r marks each instance's last row, so the ends are taken as natural.", marker
        )
    for warning in found["warnings"]:
        logger.warning("%s", warning)
    progress(1.0)
    return replace(fitted, goal=asked, evidence=found)


def _goal(asked: dict[str, Any]) -> Goal:
    if "price" in asked:
        return best_at_price(asked["price"])
    return Budget(asked["budget"]) if "budget" in asked else best_rate(asked["overhead"])


def _counter(progress: Callable[[float], object], total: float) -> Callable[[float], None]:
    done = 0.0

    def advance(sets: float) -> None:
        nonlocal done
        done += sets
        progress(0.9 * done / total)

    return advance

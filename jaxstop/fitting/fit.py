"""`fit`: learn a policy from a log, and measure it on groups that it was not trained on.

The steps are in this package. A *goal* says what is wanted, and a *mode* what kind of decision is
learned. A `FamilyTrainer` cross-validates the mode's *families*, the goal chooses among them, and
`measure` gathers the evidence.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, overload

from jaxstop.errors import require_count
from jaxstop.fitting.checks import MOST_FOLDS, check_limits_can_be_kept, check_table
from jaxstop.fitting.evidence.measure import measure
from jaxstop.fitting.goals import make_goal
from jaxstop.fitting.modes import ModeOptions, make_mode
from jaxstop.fitting.selection.trainer import FamilyTrainer
from jaxstop.io.trace_table import read_traces
from jaxstop.runtime import FittedPolicy, Router
from jaxstop.traces.censoring import end_marker
from jaxstop.traces.limits import read_limits
from jaxstop.traces.table import Traces

_NO_OVERHEAD = float("0")  # its own object, so that a 0 that was given can replace a goal's

logger = logging.getLogger(__name__)


@overload
def fit(traces: Any, *, route: Literal[False] = False, **options: Any) -> FittedPolicy: ...
@overload
def fit(traces: Any, *, route: Literal[True], **options: Any) -> Router: ...
@overload
def fit(traces: Any, *, route: bool, **options: Any) -> FittedPolicy | Router: ...
def fit(  # type: ignore[misc]  # the overloads leave the keywords to this signature
    traces: Any,
    *,
    price: float | None = None,
    budget: float | None = None,
    max_drop: float | None = None,
    min_recall: float | None = None,
    min_precision: float | None = None,
    positive: Any = None,
    confidence: float | None = None,
    reward_range: tuple[float, float] | None = None,
    overhead: float = _NO_OVERHEAD,
    goal: Mapping[str, Any] | None = None,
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
) -> FittedPolicy | Router:
    """Fit a stopping policy to logs in which every instance, or a random share, ran every stage.

    Give `price`, or `budget`, or any of `max_drop`, `min_recall` and `min_precision`. With none, it
    maximises the rate E[r] / (overhead + E[cost]). The family is chosen by cross-validation over
    groups.

    Args:
        traces: `Traces`, or anything that `read_traces` takes. If they have segments, each
            one's loss is reported, and a certificate holds in each.
        price: Maximise E[r] − price·E[cost].
        budget: Maximise E[r], with E[cost] at most this.
        max_drop: Minimise the cost, and certify that E[r] is at most this far below that of
            running every stage.
        min_recall: Minimise the cost, and certify that this share of the positives are found. The
            traces need answers. Without truths, the last stage's answer stands in.
        min_precision: Likewise, that this share of the positive answers are right.
        positive: The class that those two are of. It may be left out if that is 1 or true, and the
            only other is 0 or false.
        confidence: The chance that the certificate holds. The default is 0.9.
        reward_range: What the certificate assumes of a reward. The default is (0, 1).
        overhead: The time that every instance takes besides its stages.
        goal: Another policy's `goal`, to fit for the same again. Any of the arguments above
            replaces its number.
        families: Those to try: names, subclasses of `Policy` or `GradientFamily` objects. The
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
        limits: On the traces' second cost, beside any goal, as in `{"mean": 80, "p95": 200}`.
        round_trips: For a vote in waves, the most requests that one question may take.
        cost_unit: Such as "tokens", for the report.
        second_cost_unit: The second cost's unit, such as "ms", for the report.
        folds: The number of folds for cross-validation.
        seed: For the folds and the training.
        progress: Gets the share done so far.

    Returns:
        A `FittedPolicy` or a `Router`. Its `evidence["held_out"]` comes from groups that had no
        part in the training or in the choice that they judge.

    Examples:
        >>> import numpy as np
        >>> sure, luck = np.random.default_rng(0).random((2, 5000))
        >>> right = np.c_[luck < sure, np.ones(5000)]
        >>> logs = Traces.from_arrays(np.c_[sure, sure], [1, 10], right, feature_names=["sure"])
        >>> fitted = fit(logs, price=0.03, families=["threshold"])  # the large model costs 0.3
        >>> [fitted.start().should_stop({"sure": sure}, cost=1) for sure in (0.6, 0.8)]
        [False, True]
    """
    numbers = {
        "price": price,
        "budget": budget,
        "max_drop": max_drop,
        "min_recall": min_recall,
        "min_precision": min_precision,
        "positive": positive,
        "overhead": None if overhead is _NO_OVERHEAD else overhead,
    }
    wanted = make_goal(
        goal, **numbers, confidence=confidence, reward_range=reward_range, limits=limits
    )
    options = ModeOptions(families, history, route, before, against, round_trips, natural_ends)
    options.check()
    require_count("folds", folds, least=2, most=MOST_FOLDS)
    require_count("seed", seed, least=0, most=2**32 - 1)

    wanted, log = wanted.on(traces if isinstance(traces, Traces) else read_traces(traces))
    mode = make_mode(log, options)
    check_table(mode.complete)
    check_limits_can_be_kept(mode, wanted.limits)
    trainer = FamilyTrainer(mode, read_limits(wanted.limits), int(folds), int(seed), progress)
    wanted.check(trainer)

    choice = wanted.choose(trainer)
    fitted = mode.deploy(choice.candidate, trainer.table)
    evidence = measure(fitted, trainer, wanted, choice)
    evidence["units"] = {"cost": str(cost_unit), "second_cost": str(second_cost_unit)}

    if "certified" in evidence and not natural_ends and (marker := end_marker(mode.log)):
        logger.warning(
            "%r marks each instance's last row, so the ends are taken as natural.", marker
        )
    for warning in evidence["warnings"]:
        logger.warning("%s", warning)
    progress(1.0)
    return replace(fitted, goal=wanted.as_dict(), evidence=evidence)

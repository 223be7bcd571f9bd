"""Find the cheapest policy for which a guarantee can be certified, by Learn-then-Test.

This is fixed-sequence testing, after Angelopoulos et al., "Learn then Test", and the `Certified`
goals call it. Training groups fix a sequence of contenders, from cautious to bold. The other
groups, for *calibration*, test each in turn, and the first failure ends the tests. So the chance
that any passes wrongly is that of one test.
"""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import LARGEST
from jaxstop.fitting.candidates.rules import try_candidates
from jaxstop.fitting.certificate.class_ladder import build_class_ladder
from jaxstop.fitting.certificate.guarantee import Guarantee, PromiseTest, promise_tests
from jaxstop.fitting.certificate.ladder import FOLDS, Contender, build_ladder
from jaxstop.fitting.certificate.promises import Precision, Recall
from jaxstop.fitting.certificate.shortfall import shortfall
from jaxstop.fitting.modes import Mode
from jaxstop.fitting.selection.splits import shuffled, split_before
from jaxstop.fitting.selection.training import Training
from jaxstop.runtime.evidence import Certificate
from jaxstop.stats.betting import outcomes_needed
from jaxstop.traces.audits import complete_instances
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

_TRAINING_SHARE = 0.25
_HELD_OUT_FOLDS = 10
_MARGINS_AT_ONCE = 2**21
_MORE = 4  # times the groups, for the estimate of what more would buy


class Certification(NamedTuple):
    """The result of the tests: whether any policy was certified, which to deploy, and the facts."""

    certified: bool
    contender: Contender
    tested: Traces
    held_out: Outcomes
    """The outcomes on `tested`, with each fold under the contender that the others certify."""
    facts: Certificate


def sets_to_train(log: Traces) -> int:
    """Count the training sets of a certificate's ladder, for a progress bar."""
    return (1 if log.seeks_a_class else 2) * (FOLDS + 1)


def certify(log: Traces, guarantee: Guarantee, learn: Training) -> Certification:
    """Certify the cheapest policy that the test sequence reaches, or fall back on the reference.

    A quarter of the groups train and order the contenders, and the rest test them.

    Args:
        log: The whole log, with any instances that an earlier policy stopped.
        guarantee: The claim to test.
        learn: Trains the mode's families.

    Returns:
        The policy, its held-out outcomes, and the facts of the test, which include what more groups
        would bring.
    """
    tests = promise_tests(log, guarantee, learn.mode.references)
    # By id: an order by content would let the outcomes choose the split and the order of the bets.
    traces = shuffled(complete_instances(log), learn.seed, by_content=False)
    groups = int(traces.groups.max()) + 1
    first = max(round(_TRAINING_SHARE * groups), 1)
    training, calibration = split_before(traces, [first])

    ladder = (build_class_ladder if log.seeks_a_class else build_ladder)(training, tests, learn)
    outcomes = try_candidates(
        [learn.mode.fallback, *(each.candidate for each in ladder)], calibration
    )
    folds = min(_HELD_OUT_FOLDS, groups - first)
    *others_passed, passed = np.min(
        [_descents(test, training, calibration, outcomes[1:], folds) for test in tests], axis=0
    )
    needs = np.transpose([_groups_needed(x, calibration, [None, *outcomes[1:]]) for x in tests])
    facts: Certificate = {
        "training_groups": first,
        "calibration_groups": groups - first,
        "largest_group": int(np.bincount(traces.groups).max()),
        "test": "exact" if all(test.is_exact for test in tests) else "betting",
    }
    weakest = tests[int(needs[min(passed + 1, len(ladder))].argmax())]
    safest = [learn.mode.fallback, *(each.candidate for each in ladder[:1])]
    if not passed and (short := shortfall(tests, traces, first, safest)):
        weakest, facts["shortfall"] = short
    if weakest.segment is not None:
        facts["weakest_segment"] = dict(zip(("column", "label"), weakest.segment, strict=True))
    if weakest.reference != learn.mode.against:
        facts["hardest_stage"] = weakest.reference
    if not passed:
        facts["more_groups"] = _more_groups(needs.max(axis=1), groups)
        return uncertified(traces, learn.mode)._replace(facts=facts)

    later = needs.max(axis=1)[passed + 1 :]
    within_reach = passed + _leading(later <= _MORE * (groups - first))
    reward, cost = np.array([list(map(calibration.mean, each[:2])) for each in outcomes]).T.tolist()
    now, then = (1 - cost[rung] / (cost[0] or 1) for rung in (passed, within_reach))
    facts["drop"] = reward[0] - reward[passed]
    reference = {"reward": reward[0], "cost": cost[0]}
    facts |= {"against": reference} if learn.mode.against else {"all_stages": reference}
    facts["with_more"] = {"times": _MORE, "saving": then, "further_saving": then - now}
    if log.classes and log.classes.positive is not None:
        facts["ladder"] = _ladder_figures(calibration, outcomes, passed, log.classes.positive)
    held_out = np.array(outcomes[0])
    for fold, rung in enumerate(others_passed):
        members = calibration.groups % folds == fold
        held_out[:, members] = outcomes[rung].take(members)
    return Certification(True, ladder[passed - 1], calibration, Outcomes(*held_out), facts)


def uncertified(traces: Traces, mode: Mode) -> Certification:
    """Give the result for a log on which no policy can be certified.

    Args:
        traces: The complete instances, with their groups already shuffled.
        mode: Gives the policy to deploy instead: every stage or, for a router, the reference stage.

    Returns:
        A `Certification` with `certified=False`, and that policy's outcomes on `traces`.
    """
    largest = int(np.bincount(traces.groups).max())
    facts = Certificate(
        training_groups=0, calibration_groups=0, largest_group=largest, more_groups=None
    )
    fallback = Contender(mode.fallback, mode.baselines[0])
    return Certification(False, fallback, traces, Outcomes.reference(traces, mode.against), facts)


def _ladder_figures(
    calibration: Traces, outcomes: Sequence[Outcomes], passed: int, positive: int
) -> dict[str, Any]:
    """Measure the reference policy and then each of the ladder's, for a report to draw."""
    figures = {
        share.name: [share.measure(calibration, each, positive) for each in outcomes]
        for share in (Recall, Precision)
    }
    figures["cost"] = [calibration.mean(each.cost) for each in outcomes]
    rounded = {name: [x and float(f"{x:.5g}") for x in own] for name, own in figures.items()}
    return {**rounded, "certified": int(passed)}


def _descents(
    test: PromiseTest,
    training: Traces,
    calibration: Traces,
    outcomes: Sequence[Outcomes],
    folds: int,
) -> NDArray[np.intp]:
    """Count how many policies of a certificate's ladder pass a `test` before the first fails.

    `outcomes` holds each policy's on the `calibration` instances. The result is [folds + 1]:
    a count with each fold of those groups left out, and then one with all of them.
    """
    fold = test.groups(calibration) % folds
    passed, step = np.zeros(folds + 1, np.intp), max(_MARGINS_AT_ONCE // max(len(fold), 1), 1)
    for start in range(0, len(outcomes), step):
        margins = test.margins(calibration, outcomes[start : start + step])
        for left_out in np.flatnonzero(passed == start):
            passed[left_out] += _leading(test.passes(margins[:, fold != left_out], training))
    return passed


def _leading(passes: NDArray[np.bool_]) -> int:
    """Count the true values before the first false one."""
    return int(np.logical_and.accumulate(passes).sum())


def _groups_needed(
    test: PromiseTest, calibration: Traces, outcomes: Sequence[Outcomes | None]
) -> list[float]:
    """Estimate how many calibration groups each policy needs to pass a `test` half the time.

    None stands for a policy that does no wrong. A count includes the groups that the test does not
    concern.
    """
    counted = len(test.groups(calibration))
    share = max(counted, 1) / (np.ptp(calibration.groups) + 1)
    unseen = np.array([test.promise.gain / test.promise.worst])
    margins = (test.margins(calibration, [each])[0] if counted else unseen for each in outcomes)
    return [outcomes_needed(each, test.delta) / share for each in margins]


def _more_groups(needs: NDArray[np.float64], groups: int) -> int | None:
    """Estimate how many more groups must be logged to get a certificate.

    `needs` holds the calibration groups that a policy with no loss would need, and then those for
    each policy of the ladder. The aim is to pass the ladder's first, and those after it that need
    at most twice as many. The result is None if more groups would not help: there are enough
    already, and even the first policy loses too much.
    """
    needed, *contenders = needs
    if hopeful := bool(contenders) and contenders[0] < math.inf:
        needed = max(takewhile(lambda need: need <= 2 * contenders[0], contenders))
    # Half as many again, because at that count the test passes only half the time.
    more = 1.5 * needed / (1 - _TRAINING_SHARE) - groups
    if more == math.inf or (more <= 0 and not hopeful):
        return None
    return math.ceil(min(max(more, groups / 2), LARGEST))

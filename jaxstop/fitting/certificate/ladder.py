"""Fix the sequence of policies that a certificate will test, from the training groups alone.

That sequence is the *ladder*, and its policies are *contenders*. `learn_then_test` tests them in
order on other groups. One failure ends the tests, so the order decides how much can be certified,
though never whether the certificate holds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.decision_rows import DecisionRows, keeps_limits
from jaxstop.fitting.candidates.pareto import ParetoFront
from jaxstop.fitting.candidates.rules import Candidate, Rule, try_candidates
from jaxstop.fitting.certificate.guarantee import PromiseTest
from jaxstop.fitting.criteria import WithinBudget
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.families.waves import (
    WaveCandidate,
    decisions_in_waves,
    most_worth_paying,
    request_sizes,
)
from jaxstop.fitting.selection.cross_validation import Selection
from jaxstop.fitting.selection.training import Training
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

FOLDS = 3
_STEP = 0.01  # of the cost of every stage
_MOST_STEPS = 12
_BOLD_CONTENDERS = 60
_LUCK = 2.0  # standard errors


class Contender(NamedTuple):
    """A candidate in a certificate's test sequence, with the family that it came from."""

    candidate: Candidate
    family: Family


@dataclass(frozen=True)
class _Losing:
    """A training target: the cheapest candidate that loses at most `loss` of mean reward.

    The rewards that it is given must already have the reference policy's subtracted.
    """

    loss: float

    def budget(self, front: ParetoFront) -> WithinBudget:
        """Return the budget of the cheapest candidate that meets the target, or else the best."""
        within = front.reward >= min(-self.loss, front.reward[-1])
        return WithinBudget(float(front.cost[within.argmax()]))

    def price_near(self, front: ParetoFront) -> float:
        return self.budget(front).price_near(front)


def build_ladder(
    training: Traces, tests: Sequence[PromiseTest], learn: Training
) -> list[Contender]:
    """Train and order the policies that a certificate will test, the likeliest to pass first.

    Each is cheaper than the one before. Some are trained with no credit for beating the reference
    policy, so they rarely differ from it, and need few groups to pass. The rest are trained on the
    true reward. They save more where later stages spoil answers as well as mend them, but that may
    be luck, so they are ranked with a penalty.
    """
    references = (Outcomes.reference(training, stage) for stage in learn.mode.references)
    reference = max(references, key=lambda each: training.mean(each.reward))
    change = training.reward - np.repeat(reference.reward, training.lengths)
    aim = _Losing(tests[0].promise.gain / 2)
    safe = _descent(replace(training, reward=np.minimum(change, 0)), aim, learn)
    contenders = safe + _descent(replace(training, reward=change), aim, learn)

    outcomes = try_candidates([contender.candidate for contender in contenders], training)
    seen = [test for test in tests if len(test.groups(training))]
    sureness = np.min([_sureness(test, training, outcomes, len(safe)) for test in seen], axis=0)
    cost = np.array([training.mean(each.cost) for each in outcomes])
    within = keeps_limits(learn.limits, training, outcomes)
    cost[~within & (cost > cost.min())] = np.inf

    order = np.argsort(-sureness, kind="stable")
    cheapest = np.minimum.accumulate(np.r_[training.mean(reference.cost), cost[order]])
    return [contenders[index] for index in order[np.diff(cheapest) < 0]]


def _sureness(
    test: PromiseTest, training: Traces, outcomes: Sequence[Outcomes], safe: int
) -> NDArray[np.float64]:
    """Estimate by how many standard errors each policy would pass a certificate's test.

    `outcomes` holds each policy's results on `training`. The first `safe` policies were trained
    with no credit for beating the reference policy. The others' estimates are lowered, as their
    gains may be luck.
    """
    lossless, measured = test.margins(training, [None]).sum(), []
    for each in outcomes:
        (left,) = test.margins(training, [each])
        size = np.linalg.norm(left) or 1
        measured.append((left.sum() / size, lossless / size))
    clarity, without_gains = np.transpose(measured)
    sureness = np.minimum(clarity, without_gains)
    sureness[:safe] = np.minimum.accumulate(sureness[:safe])
    sureness[safe:] -= _LUCK
    return np.maximum(sureness, clarity - 2 * _LUCK)  # a gain far beyond luck counts after all


def _descent(training: Traces, aim: _Losing, learn: Training) -> list[Contender]:
    """Train each family for a target loss of reward, and list the best one's policies to certify.

    They come by falling cost: from one that runs nearly every stage, to the cheapest that meets the
    `aim`, and on to cheaper ones.
    """
    selection = Selection(training, FOLDS, nested=False)
    trained = selection.train(learn._replace(price_near=aim.price_near))
    # Compare the families at the least cost at which one meets the aim: at a higher cost they
    # would tie. Under limits, a family may have no policy that meets it.
    able = [x for x in learn.mode.families if trained[x].reward[-1] >= -aim.loss]
    able = able or [max(learn.mode.families, key=lambda family: trained[family].reward[-1])]
    budget = WithinBudget(min(aim.budget(trained[family]).budget for family in able))
    family = selection.best_family(budget)
    front = trained[family]
    # A router has no small steps down from its reference, and under limits they are of little use.
    from_the_top = bool(learn.limits or learn.mode.against)
    anchor = len(front.candidates) - 1 if from_the_top else aim.budget(front).choose(front)
    bolder = np.unique(np.linspace(anchor, 0, _BOLD_CONTENDERS).round().astype(int))[::-1]
    return [
        Contender(candidate, family)
        for candidate in _with_steps(front, bolder, DecisionRows(training))
    ]


def _with_steps(
    front: ParetoFront, chosen: NDArray[np.intp], decisions: DecisionRows
) -> Iterator[Candidate]:
    """Yield the candidates at the indices `chosen` of a Pareto front, from dear to cheap.

    Wherever the cost would jump, interpolated rules come between, so that a certificate's ladder
    has small steps.
    """
    traces, saved, cap = decisions.traces, 0.0, decisions.longest
    full = traces.mean(Outcomes.reference(traces).cost) or 1
    for index in chosen:
        if isinstance(candidate := front.candidates[index], Rule | WaveCandidate):
            saving = max(1 - float(front.cost[index]) / full, 1e-9)
            count = min(int((saving - saved) / _STEP), _MOST_STEPS) if saved else _MOST_STEPS
            if isinstance(candidate, Rule):
                yield from _approach(candidate, decisions, count, saved / saving, cap)
                cap = candidate.cap
            else:
                yield from _approach_in_waves(candidate, decisions, count, saved / saving)
            saved = saving
        yield candidate


def _approach_in_waves(
    candidate: WaveCandidate, decisions: DecisionRows, count: int, share: float
) -> list[WaveCandidate]:
    """List dearer versions of a vote's `candidate`, for a certificate to test before it.

    They have the same waves and more cautious rules, and must save enough to be worth their extra
    requests. For a candidate that makes a single request, they are larger single requests. `share`
    is the part of its saving that the policy tested before them already makes.
    """
    traces = decisions.traces
    if len(candidate.waves) == 1:
        larger = [size for size in request_sizes(traces)[:-1] if size > candidate.waves[0]]
        candidates = [WaveCandidate.one_request(size) for size in reversed(larger) if not share]
        if traces.thinking is None:
            return candidates
    else:
        joined = decisions_in_waves(decisions, candidate.waves)
        rules = _approach(candidate.rule, joined, count, share, joined.longest)
        candidates = [WaveCandidate(candidate.waves, rule) for rule in rules]
    most = most_worth_paying(decisions)
    tried = zip(candidates, try_candidates(candidates, traces), strict=True)
    return [each for each, outcomes in tried if traces.mean(outcomes.cost) <= most]


def _approach(
    rule: Rule, decisions: DecisionRows, count: int, share: float, cap: int
) -> list[Rule]:
    """Interpolate `count` stopping rules, in even steps from a more cautious rule to `rule`.

    The cautious one has this `cap`, and makes this `share` of `rule`'s stops. A certificate's
    ladder needs such steps, because the rules that are best in training lie far apart, each just
    short of making one more mistake.
    """
    if count <= 0:
        return []
    scores = decisions.scores(rule.score)
    levels = np.unique(scores[scores > rule.thresholds.min()])
    between = (levels[:-1] + levels[1:]) / 2
    left = np.arange(count, 0, -1) / (count + 1)
    places = (left * (1 - share) * len(between)).astype(int)
    floors = between[places] if len(between) else left - np.inf
    caps = np.ceil(rule.cap + left * max(cap - rule.cap, 0))
    return [
        Rule(rule.score, np.maximum(rule.thresholds, floor), int(each))
        for floor, each in zip(floors, caps, strict=True)
    ]

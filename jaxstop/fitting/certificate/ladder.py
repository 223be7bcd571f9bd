"""The policies that a certificate will test, in an order that is fixed on training groups.

One failure ends the tests, so the order decides how much can be certified, though never whether
the certificate holds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.decision_rows import ChoicePoints, keep_limits
from jaxstop.fitting.candidates.pareto import TradeOffs
from jaxstop.fitting.candidates.rules import Plan, Rule, try_plans
from jaxstop.fitting.certificate.guarantee import DropTest
from jaxstop.fitting.criteria import WithinBudget
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.families.waves import (
    WavePlan,
    choices_in_waves,
    most_worth_paying,
    request_sizes,
)
from jaxstop.fitting.selection.cross_validation import Selection
from jaxstop.fitting.selection.training import Training
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

_FOLDS = 3
_STEP = 0.01  # of the cost of every stage
_MOST_STEPS = 12
_BOLD_CONTENDERS = 60
_LUCK = 2.0  # standard errors

LADDER_SETS = 2 * (_FOLDS + 1)


class Contender(NamedTuple):
    rule: Plan
    family: Family


@dataclass(frozen=True)
class _Losing:
    """An aim for training on rewards that are measured from the standard's: to lose this much."""

    loss: float

    def budget(self, options: TradeOffs) -> WithinBudget:
        within = options.reward >= min(-self.loss, options.reward[-1])
        return WithinBudget(float(options.cost[within.argmax()]))

    def price_near(self, options: TradeOffs) -> float:
        return self.budget(options).price_near(options)


def build_ladder(training: Traces, tests: Sequence[DropTest], learn: Training) -> list[Contender]:
    """The policies to test: the surest to pass first, and each cheaper than the last.

    The safe ones are trained with no credit for beating the standard, so they rarely differ from
    it and pass on few groups. Those trained on the true reward save more where answers flip both
    ways, but may owe it to luck, so they are placed as if they had been lucky.
    """
    standards = (Outcomes.reference(training, stage) for stage in learn.mode.standards)
    standard = max(standards, key=lambda each: training.mean(each.reward))
    change = training.reward - np.repeat(standard.reward, training.lengths)
    aim = _Losing(tests[0].promise.max_drop / 2)
    safe = _descent(replace(training, reward=np.minimum(change, 0)), aim, learn)
    contenders = safe + _descent(replace(training, reward=change), aim, learn)

    outcomes = try_plans([contender.rule for contender in contenders], training)
    seen = [test for test in tests if len(test.groups(training))]
    sureness = np.min([_sureness(test, training, outcomes, len(safe)) for test in seen], axis=0)
    cost = np.array([training.mean(each.cost) for each in outcomes])
    within = keep_limits(learn.limits, training, [each.second_cost for each in outcomes])
    cost[~within & (cost > cost.min())] = np.inf

    order = np.argsort(-sureness, kind="stable")
    cheapest = np.minimum.accumulate(np.r_[training.mean(standard.cost), cost[order]])
    return [contenders[index] for index in order[np.diff(cheapest) < 0]]


def _sureness(
    test: DropTest, training: Traces, outcomes: Sequence[Outcomes], safe: int
) -> NDArray[np.float64]:
    """By how many standard errors each contender should pass. The first so many are `safe`."""
    lossless, measured = test.margins(training).sum(), []
    for each in outcomes:
        left = test.margins(training, each.reward)
        size = np.linalg.norm(left) or 1
        measured.append((left.sum() / size, lossless / size))
    clarity, without_gains = np.transpose(measured)
    sureness = np.minimum(clarity, without_gains)
    sureness[:safe] = np.minimum.accumulate(sureness[:safe])
    sureness[safe:] -= _LUCK
    return np.maximum(sureness, clarity - 2 * _LUCK)  # a gain far beyond luck counts after all


def _descent(training: Traces, aim: _Losing, learn: Training) -> list[Contender]:
    """Policies from nearly every stage to the best one for the aim, and on to cheaper ones."""
    selection = Selection(training, _FOLDS, nested=False)
    trained = selection.train(learn._replace(price_near=aim.price_near))
    # Where the boldest family keeps the aim: at a cost that all can afford, they would tie.
    # Under limits, a family may have no policy that does.
    able = [x for x in learn.mode.families if trained[x].reward[-1] >= -aim.loss]
    able = able or [max(learn.mode.families, key=lambda family: trained[family].reward[-1])]
    budget = WithinBudget(min(aim.budget(trained[family]).budget for family in able))
    family = selection.best_family(budget)
    options = trained[family]
    # A router has no steps down from its standard, and under limits they are of little use.
    from_the_top = bool(learn.limits or learn.mode.against)
    anchor = len(options.rules) - 1 if from_the_top else aim.budget(options).choose(options)
    bolder = np.unique(np.linspace(anchor, 0, _BOLD_CONTENDERS).round().astype(int))[::-1]
    return [
        Contender(plan, family) for plan in _with_steps(options, bolder, ChoicePoints(training))
    ]


def _with_steps(
    options: TradeOffs, chosen: NDArray[np.intp], choices: ChoicePoints
) -> Iterator[Plan]:
    """The `chosen` options, with rules between them wherever the cost would jump."""
    traces, saved, cap = choices.traces, 0.0, choices.longest
    full = traces.mean(Outcomes.reference(traces).cost) or 1
    for index in chosen:
        if isinstance(plan := options.rules[index], Rule | WavePlan):
            saving = max(1 - float(options.cost[index]) / full, 1e-9)
            count = min(int((saving - saved) / _STEP), _MOST_STEPS) if saved else _MOST_STEPS
            if isinstance(plan, Rule):
                yield from _approach(plan, choices, count, saved / saving, cap)
                cap = plan.cap
            else:
                yield from _approach_in_waves(plan, choices, count, saved / saving)
            saved = saving
        yield plan


def _approach_in_waves(
    plan: WavePlan, choices: ChoicePoints, count: int, share: float
) -> list[WavePlan]:
    """Steps in the same waves that are worth their requests or, to one request, larger ones."""
    traces = choices.traces
    if len(plan.waves) == 1:
        larger = [size for size in request_sizes(traces)[:-1] if size > plan.waves[0]]
        return [WavePlan.one_request(size) for size in reversed(larger) if not share]
    joined = choices_in_waves(choices, plan.waves)
    rules = _approach(plan.rule, joined, count, share, joined.longest)
    plans, most = [WavePlan(plan.waves, rule) for rule in rules], most_worth_paying(choices)
    tried = zip(plans, try_plans(plans, traces), strict=True)
    return [each for each, outcomes in tried if traces.mean(outcomes.cost) <= most]


def _approach(rule: Rule, choices: ChoicePoints, count: int, share: float, cap: int) -> list[Rule]:
    """Even steps to this rule, from one with this `cap` that makes this `share` of its stops.

    The best rules on the training groups lie just short of each mistake, and far apart.
    """
    if count <= 0:
        return []
    scores = choices.scores(rule.score)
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

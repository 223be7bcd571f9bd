"""The policies that a certificate will test, in an order that is fixed on training groups.

One failure ends the tests, so the order decides how much can be certified, though never whether
the certificate holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.choice_points import ChoicePoints, surely_within
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.goals import Budget
from jaxstop.fitting.promise import DropTest
from jaxstop.fitting.rules import Rule, apply_rules
from jaxstop.fitting.selection import Selection
from jaxstop.fitting.trade_offs import TradeOffs
from jaxstop.fitting.training import Training
from jaxstop.traces import Traces

_FOLDS = 3
_STEP = 0.01  # of the cost of every stage
_MOST_STEPS = 12
_BOLD_CONTENDERS = 60
_LUCK = 2.0  # standard errors

LADDER_SETS = 2 * (_FOLDS + 1)


class Contender(NamedTuple):
    rule: Rule
    family: Family


@dataclass(frozen=True)
class _Losing:
    """An aim for training on rewards that are measured from the last stage's: to lose this much."""

    loss: float

    def budget(self, options: TradeOffs) -> Budget:
        within = options.reward >= min(-self.loss, options.reward[-1])
        return Budget(float(options.cost[within.argmax()]))

    def price_near(self, options: TradeOffs) -> float:
        return self.budget(options).price_near(options)


def build_ladder(training: Traces, tests: Sequence[DropTest], learn: Training) -> list[Contender]:
    """The policies to test: the surest to pass first, and each cheaper than the last.

    The safe ones are trained with no credit for beating the last stage, so they rarely differ from
    it and pass on few groups. Those trained on the true reward save more where answers flip both
    ways, but may owe it to luck, so they are placed as if they had been lucky.
    """
    change = training.reward - np.repeat(training.reward[training.ends], training.lengths)
    aim = _Losing(tests[0].promise.max_drop / 2)
    safe = _descent(replace(training, reward=np.minimum(change, 0)), aim, learn)
    contenders = safe + _descent(replace(training, reward=change), aim, learn)

    stops = list(apply_rules([contender.rule for contender in contenders], training))
    seen = [test for test in tests if len(test.groups(training))]
    sureness = np.min([_sureness(test, training, stops, len(safe)) for test in seen], axis=0)
    cost = np.array([training.mean(training.spent[rows]) for rows in stops])
    for limit in learn.limits:
        burden = limit.burden(training)
        mean, square = (np.array([training.mean(burden[x] ** n) for x in stops]) for n in (1, 2))
        cost[~surely_within(limit, mean, square, training) & (cost > cost.min())] = np.inf

    order = np.argsort(-sureness, kind="stable")
    cheapest = np.minimum.accumulate(
        np.r_[training.mean(training.spent[training.ends]), cost[order]]
    )
    return [contenders[index] for index in order[np.diff(cheapest) < 0]]


def _sureness(
    test: DropTest, training: Traces, stops: Sequence[NDArray[np.intp]], safe: int
) -> NDArray[np.float64]:
    """By how many standard errors each contender should pass. The first so many are `safe`."""
    lossless, measured = test.margins(training, training.ends).sum(), []
    for rows in stops:
        left = test.margins(training, rows)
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
    budget = Budget(min(aim.budget(trained[family]).budget for family in learn.families))
    family = selection.best_family(budget)
    options, choices = trained[family], ChoicePoints(training)
    # Under limits, the steps down from every stage are of little use, so the best rule begins.
    anchor = len(options.rules) - 1 if learn.limits else aim.budget(options).choose(options)
    bolder = np.unique(np.linspace(anchor, 0, _BOLD_CONTENDERS).round().astype(int))[::-1]
    full = training.mean(training.spent[training.ends]) or 1
    rules: list[Rule] = []
    saved, cap = 0.0, choices.longest
    for index in bolder:
        rule, saving = options.rules[index], max(1 - float(options.cost[index]) / full, 1e-9)
        count = min(int((saving - saved) / _STEP), _MOST_STEPS) if rules else _MOST_STEPS
        rules += [*_approach(rule, choices, count, saved / saving, cap), rule]
        saved, cap = saving, rule.cap
    return [Contender(rule, family) for rule in rules]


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

"""The policies that a certificate will test, in an order that is fixed on training groups.

One failure ends the tests, so the order decides how much can be certified, though never whether
the certificate holds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.choice_points import ChoicePoints
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.families.threshold import THRESHOLD
from jaxstop.fitting.goals import Budget
from jaxstop.fitting.rules import Rule, apply_rules
from jaxstop.fitting.selection import Selection
from jaxstop.fitting.trade_offs import TradeOffs
from jaxstop.fitting.training import Training
from jaxstop.traces import Traces

_FOLDS = 3
_CAUTIOUS_CONTENDERS = 12
_BOLD_CONTENDERS = 60
_LUCK = 2.0  # standard errors

LADDER_SETS = 2 * (_FOLDS + 1)

Margins = Callable[[Traces, NDArray[np.intp]], NDArray[np.float64]]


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


def build_ladder(
    training: Traces, max_drop: float, margins: Margins, learn: Training
) -> list[Contender]:
    """The policies to test: the surest to pass first, and each cheaper than the last.

    The safe ones are trained with no credit for beating the last stage, so they rarely differ from
    it and pass on few groups. Those trained on the true reward save more where answers flip both
    ways, but may owe it to luck, so they are placed as if they had been lucky.
    """
    change = training.reward - np.repeat(training.reward[training.ends], training.lengths)
    aim = _Losing(max_drop / 2)
    safe = _descent(replace(training, reward=np.minimum(change, 0)), aim, learn)
    contenders = safe + _descent(replace(training, reward=change), aim, learn)

    lossless, measured = margins(training, training.ends), []
    for rows in apply_rules([contender.rule for contender in contenders], training):
        left = margins(training, rows)
        size = np.sqrt(np.mean(left**2)) or 1
        measured.append((left.mean() / size, lossless.mean() / size, training.spent[rows].mean()))
    clarity, without_gains, cost = np.transpose(measured)
    luck, sureness = _LUCK / len(lossless) ** 0.5, np.minimum(clarity, without_gains)
    sureness[: len(safe)] = np.minimum.accumulate(sureness[: len(safe)])
    sureness[len(safe) :] -= luck
    sureness = np.maximum(sureness, clarity - 2 * luck)  # a gain far beyond luck counts after all

    order = np.argsort(-sureness, kind="stable")
    cheapest = np.minimum.accumulate(np.r_[training.spent[training.ends].mean(), cost[order]])
    return [contenders[index] for index in order[np.diff(cheapest) < 0]]


def _descent(training: Traces, aim: _Losing, learn: Training) -> list[Contender]:
    """Policies from nearly every stage to the best one for the aim, and on to cheaper ones."""
    selection = Selection(training, _FOLDS, nested=False)
    trained = selection.train(learn._replace(price_near=aim.price_near))
    budget = aim.budget(trained[THRESHOLD])
    family = selection.best_family(budget)
    options = trained[family]
    anchor = budget.choose(options)
    bolder = np.unique(np.linspace(anchor, 0, _BOLD_CONTENDERS).round().astype(int))[::-1]
    rules = [
        *_approach(options.rules[anchor], ChoicePoints(training)),
        *(options.rules[i] for i in bolder),
    ]
    return [Contender(rule, family) for rule in rules]


def _approach(rule: Rule, choices: ChoicePoints) -> list[Rule]:
    """Steps from running every stage to this rule: higher thresholds, and later caps."""
    scores = choices.scores(rule.score)
    levels = np.unique(scores[scores > rule.thresholds.min()])
    between = (levels[:-1] + levels[1:]) / 2
    shares = np.arange(_CAUTIOUS_CONTENDERS, 0, -1) / (_CAUTIOUS_CONTENDERS + 1)
    floors = between[(shares * len(between)).astype(int)] if len(between) else shares - np.inf
    caps = np.ceil(rule.cap + shares * (choices.longest - rule.cap))
    return [
        Rule(rule.score, np.maximum(rule.thresholds, floor), int(cap))
        for floor, cap in zip(floors, caps, strict=True)
    ]

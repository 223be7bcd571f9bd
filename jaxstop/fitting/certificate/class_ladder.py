"""Fix the sequence of policies to test for recall and precision, from the training groups alone.

A rare class leaves few mistakes to learn from, so the rules that are best in training jump about.
This ladder takes just one of them, and loosens its thresholds in small steps. The testing groups,
which are three times as many, then find how far it may go.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.answer_rules import AnswerRule
from jaxstop.fitting.candidates.decision_rows import DecisionRows, keeps_limits
from jaxstop.fitting.candidates.pareto import ParetoFront
from jaxstop.fitting.candidates.rules import Candidate, Replay
from jaxstop.fitting.certificate.guarantee import PromiseTest
from jaxstop.fitting.certificate.ladder import FOLDS, Contender
from jaxstop.fitting.certificate.promises import Promise
from jaxstop.fitting.criteria import WithinBudget
from jaxstop.fitting.selection.cross_validation import Selection
from jaxstop.fitting.selection.training import Training
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

_TESTED_PER_TRAINED = 3
_EMPHASES = (1 / 4, 4, 1 / 16, 16)
_MOST_OF_A_FRONT = 60
_SHIFTS = np.sinh(np.linspace(-3.5, 3, 261))  # in the log-odds of stopping: finest near none
_STEP = 0.02  # of the cost, or of the saving if that is less
_LEAST_STEP = 0.002  # of the cost of every stage
_NEARLY = 0.97  # of the best chance to pass


class _Prospects(NamedTuple):
    """Some policies, by falling cost, with what the training groups foretell of their tests."""

    candidates: Sequence[Candidate]
    cost: NDArray[np.float64]
    log_chance: NDArray[np.float64]
    """Of passing every test."""

    @property
    def first(self) -> int:
        """Where the tests should start: the most cautious policy that is nearly the surest.

        That need not be the dearest, as dismissing a negative early may spare a false alarm.
        """
        return int(np.argmax(self.log_chance >= self.log_chance.max() + np.log(_NEARLY)))

    @property
    def aim(self) -> int:
        """The cheapest policy that has half the best chance."""
        return int(np.flatnonzero(self.log_chance >= self.log_chance.max() - np.log(2))[-1])

    def expected_saving(self, full: float) -> float:
        """Estimate the cost that is saved, if they are tested in order until one fails."""
        reached = np.exp(np.minimum.accumulate(self.log_chance[self.first :]))
        return float(reached @ -np.diff(self.cost[self.first :], prepend=full))


def build_class_ladder(
    training: Traces, tests: Sequence[PromiseTest], learn: Training
) -> list[Contender]:
    """Train the families on the promises' margins, and list the best rule from cautious to bold."""
    weighed, budget = _balanced(training, tests, learn)
    positives = min(len(test.groups(training)) for test in tests)
    selection = Selection(weighed, FOLDS, nested=False, telling_groups=positives)
    trained = selection.train(learn._replace(price_near=budget.price_near))
    family = selection.best_family(budget)
    front = _prospects(_spread(trained[family]), training, tests, learn)
    rungs = front.candidates
    if isinstance(rule := rungs[front.aim], AnswerRule):
        rungs = _loosened(rule, DecisionRows(training))
    ladder = _prospects([learn.mode.fallback, *rungs], training, tests, learn)
    return [Contender(each, family) for each in ladder.candidates[ladder.first :]]


def _balanced(
    training: Traces, tests: Sequence[PromiseTest], learn: Training
) -> tuple[Traces, WithinBudget]:
    """Weigh the promises' margins into one reward, and find the cost that a policy should aim at.

    The weights are Lagrange multipliers. Each promise's starts in its own standard errors, and is
    then set to where the quick pilot family is expected to save most.
    """
    parts: dict[Promise, np.ndarray] = {}
    for test in tests:
        parts[test.promise] = parts.get(test.promise, 0) + _margins_by_row(test, training)
    full = training.mean(Outcomes.reference(training).cost)

    def attempt(weights: np.ndarray) -> tuple[float, np.ndarray, Traces, float]:
        weighed = replace(training, reward=weights @ np.array(list(parts.values())))
        pilot = learn.mode.pilot.prepare(DecisionRows(weighed, learn.limits), np.nan)
        found = _prospects(_spread(pilot), training, tests, learn)
        return found.expected_saving(full), weights, weighed, float(found.cost[found.aim])

    best = attempt(np.ones(len(parts)))
    for emphasised in np.eye(len(parts))[1:]:
        others = (attempt(best[1] * factor**emphasised) for factor in _EMPHASES)
        best = max(best, *others, key=lambda each: each[0])
    return best[2], WithinBudget(best[3])


def _margins_by_row(test: PromiseTest, training: Traces) -> NDArray[np.float64]:
    """Give the margin of stopping at each row, less that of the last, in standard errors."""
    rows = np.arange(len(training.cost))
    instance = np.repeat(np.arange(len(training.lengths)), training.lengths)
    everywhere = Outcomes.stopping(training, rows)
    margins = test.promise.margins(training, everywhere, test.reference, instance)
    change = (margins - margins[training.ends][instance]) * test.concerns(training)[instance]
    return change / (test.largest * test.promise.worst * _least_error(test, training))


def _least_error(test: PromiseTest, training: Traces) -> float:
    """Compute the standard error of the summed margins, for a policy that just keeps a promise."""
    mistake = test.heaviest / test.largest
    return float(np.sqrt(max(test.margins(training, [None]).sum(), mistake) * mistake))


def _spread(front: ParetoFront) -> list[Candidate]:
    """Take an even spread of a Pareto front's candidates, from dear to cheap."""
    chosen = np.unique(np.linspace(0, len(front.cost) - 1, _MOST_OF_A_FRONT).round().astype(int))
    return [front.candidates[index] for index in chosen[::-1]]


def _prospects(
    candidates: Sequence[Candidate], training: Traces, tests: Sequence[PromiseTest], learn: Training
) -> _Prospects:
    """Keep the candidates, given from dear to cheap, that are a step cheaper than the last kept.

    Those that break a limit are left out, unless all do. The chance of passing allows for the noise
    of both parts of the log, and for the mistake that a rule fitted to these groups just avoids.
    """
    from scipy.special import log_ndtr  # on first use, as in `stats.intervals`

    replay, full = Replay(training), training.mean(Outcomes.reference(training).cost)
    kept, outcomes, costs = [], [], [np.inf]
    for candidate in candidates:
        cost = training.mean((own := candidate.outcomes(replay)).cost)
        step = max(_STEP * min(cost, full - cost), _LEAST_STEP * full)
        is_apart = cost < costs[-1] - step * (candidate is not candidates[-1])
        if is_apart and keeps_limits(learn.limits, training, [own])[0]:
            kept.append(candidate)
            outcomes.append(own)
            costs.append(cost)
    if not kept:
        kept, outcomes, costs = [candidate], [own], [*costs, cost]
    saving, log_chance = 1 - np.array(costs[1:]) / (full or 1), np.zeros(len(kept))
    for test in tests:
        margins = test.margins(training, outcomes)
        error = np.maximum(np.linalg.norm(margins, axis=1), _least_error(test, training))
        clarity = (margins.sum(axis=1) - saving * test.heaviest / test.largest) / error
        needed = NormalDist().inv_cdf(1 - test.delta)
        noise = np.sqrt(1 + _TESTED_PER_TRAINED)
        log_chance += log_ndtr((clarity * np.sqrt(_TESTED_PER_TRAINED) - needed) / noise)
    return _Prospects(kept, np.array(costs[1:]), log_chance)


def _loosened(rule: AnswerRule, decisions: DecisionRows) -> list[AnswerRule]:
    """List versions of a rule from one that hardly stops, through itself, to a bold one.

    Each threshold stops a share of its rows, and all those shares move alike in their log-odds.
    """
    scores, cells = rule.score(decisions.scores), rule.cells(decisions.scores, decisions.stage)
    thresholds = np.full((rule.thresholds.size, len(_SHIFTS)), np.inf)
    for cell, threshold in enumerate(rule.thresholds.flat):
        values = np.sort(scores[(cells == cell) & ~np.isnan(scores)])
        if stopping := np.count_nonzero(values > threshold):
            odds = stopping / (len(values) - stopping + 0.5) * np.exp(_SHIFTS)
            going_on = np.round(len(values) / (1 + odds)).astype(int)
            distinct = np.unique(values)
            cuts = np.r_[-np.inf, (distinct[:-1] + distinct[1:]) / 2, np.inf]
            highest = distinct.searchsorted(values[going_on - 1], side="right")
            thresholds[cell] = cuts[np.where(going_on > 0, highest, 0)]
    changes = np.r_[True, (thresholds[:, 1:] != thresholds[:, :-1]).any(axis=0)]
    shape = rule.thresholds.shape
    return [AnswerRule(rule.score, each.reshape(shape)) for each in thresholds.T[changes]]

"""Fix the sequence of policies to test for recall and precision, from the training groups alone.

A rare class leaves few mistakes to learn from, so the rules that are best in training jump about.
This ladder takes just one of them, and loosens each answer's thresholds in small steps. The testing
groups, which are three times as many, then find how far it may go.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.answer_rules import AnswerRule
from jaxstop.fitting.candidates.answer_thresholds import shifted_thresholds, totals_by_pair
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront
from jaxstop.fitting.candidates.rules import Candidate
from jaxstop.fitting.certificate.forecast import Forecast
from jaxstop.fitting.certificate.guarantee import PromiseTest
from jaxstop.fitting.certificate.ladder import FOLDS, Contender
from jaxstop.fitting.criteria import WithinBudget
from jaxstop.fitting.selection.cross_validation import Selection
from jaxstop.fitting.selection.training import Training
from jaxstop.traces.table import Traces

_MOST_OF_A_FRONT = 60
_SHIFTS = np.r_[np.sinh(np.linspace(3, -3.5, 391)), -np.inf]  # in log-odds: finest near none
_STEP = 0.02  # in the log-odds of the share of the cost that is saved
_LONG_STEP = 10  # steps, where a pass is unlikely
_UNLIKELY, _NEARLY = np.log([1e-3, 0.97])  # beside another policy's chance to pass


def build_class_ladder(
    training: Traces, tests: Sequence[PromiseTest], learn: Training
) -> list[Contender]:
    """Train the families on the promises' margins, and list the best rule from cautious to bold."""
    forecast = Forecast(DecisionRows(training, learn.limits), tests)
    weighed = replace(training, reward=forecast.margins.sum(axis=0))
    pilot = learn.mode.pilot.prepare(DecisionRows(weighed, learn.limits), np.nan)
    budget = WithinBudget(float(pilot.cost[_aim(pilot, forecast)]))
    selection = Selection(weighed, FOLDS, nested=False)
    trained = selection.train(learn._replace(price_near=budget.price_near))
    front = trained[family := selection.best_family(budget)]
    if isinstance(rule := front.candidates[_aim(front, forecast)], AnswerRule):
        rungs = _loosened(rule, forecast)
    else:  # a fixed stage, or a user's policy that has no threshold
        every = [learn.mode.fallback, *(front.candidates[x] for x in _spread(front))]
        rungs = [every[x] for x in _steps(*forecast.of(every))]
    return [Contender(each, family) for each in rungs]


def _spread(front: ParetoFront) -> NDArray[np.intp]:
    """Take an even spread of the indices of a Pareto front, from dear to cheap."""
    places = np.linspace(0, len(front.cost) - 1, _MOST_OF_A_FRONT)
    return np.unique(places.round().astype(int))[::-1]


def _aim(front: ParetoFront, forecast: Forecast) -> int:
    """Find where on a front the tests will probably end: just past half the best chance to pass."""
    tried = _spread(front)
    _, log_chance = forecast.of([front.candidates[x] for x in tried])
    likely = np.flatnonzero(log_chance >= log_chance.max() - np.log(2))
    return int(tried[min(likely[-1] + 1, len(tried) - 1)])


def _loosened(rule: AnswerRule, forecast: Forecast) -> list[Candidate]:
    """List versions of a rule, from cautious to bold, with each answer's thresholds moved apart.

    That balances the two kinds of mistake, which training weighed only roughly.
    """
    decisions, count = forecast.decisions, len(_SHIFTS)
    thresholds, levels = shifted_thresholds(decisions, rule, _SHIFTS)
    totals = totals_by_pair(decisions, levels, (count, count), forecast.added)
    negative, positive = thresholds[..., ::-1]
    return [
        AnswerRule(rule.score, np.array([negative[:, pair // count], positive[:, pair % count]]))
        for pair in _steps(*forecast.of_totals(totals))
    ]


def _steps(saving: NDArray[np.float64], log_chance: NDArray[np.float64]) -> NDArray[np.intp]:
    """Choose, for each small step in the saving, the policy that is likeliest to pass.

    One failure ends the tests, so none comes before a cheaper one that is clearly likelier. The
    first need not be the dearest, as dismissing a negative early may spare a false alarm.
    """
    step = np.log((saving + 0.05) / (1.005 - saving)) // _STEP
    order = np.lexsort((-log_chance, step))
    best = order[np.unique(step[order], return_index=True)[1]]
    best = best[log_chance[best] > -np.inf]
    to_come = np.maximum.accumulate(log_chance[best][::-1])[::-1]
    is_tried = (to_come > log_chance.max() + _UNLIKELY) | (np.arange(len(best)) % _LONG_STEP == 0)
    return best[is_tried & (log_chance[best] >= to_come + _NEARLY)]

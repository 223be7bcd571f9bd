"""The cheapest policy whose drop in reward can be certified, by Learn-then-Test.

After Angelopoulos et al., "Learn then Test". Training groups fix a ladder of policies, from
cautious to bold. The other groups test each rung in turn, and the first failure ends the descent.
So the chance that any rung passes wrongly is that of one test.
"""

import math
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import LARGEST
from jaxstop.fitting.betting import is_positive, outcomes_needed
from jaxstop.fitting.decisions import Decisions
from jaxstop.fitting.families import Trainer
from jaxstop.fitting.goals import Budget
from jaxstop.fitting.menu import Menu
from jaxstop.fitting.rules import Rule, apply_rules, fixed_stage
from jaxstop.fitting.selection import Selection
from jaxstop.fitting.splits import outer_folds
from jaxstop.fitting.tally import Tally, Totals
from jaxstop.traces import Traces

_TRAINING_SHARE = 0.4
_CAUTIOUS_RUNGS = 12
_BOLD_RUNGS = 60
_INNER_FOLDS = 4
_HELD_OUT_FOLDS = 10

CERTIFYING_SETS = _INNER_FOLDS + 1


@dataclass(frozen=True)
class Promise:
    """With probability `confidence`, E[r] is at most `max_drop` below that of every stage."""

    max_drop: float
    confidence: float
    reward_range: tuple[float, float]

    @property
    def allowance(self) -> float:
        """The margin of a group that loses nothing, and about the most variance at the limit."""
        return float(self.max_drop / (np.ptp(self.reward_range) - self.max_drop))

    def holds(self, margins: NDArray[np.float64]) -> bool:
        return is_positive(margins, 1 - self.confidence, min(self.allowance, 1))

    def margins(self, traces: Traces, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """[groups]: what stopping at `rows` leaves of the allowed drop, scaled to be at least −1.

        A group counts by its size, as in E[r]. None is taken to be larger than the largest here.
        """
        groups = traces.groups - traces.groups.min()
        left = self.max_drop - (traces.reward[traces.ends] - traces.reward[rows])
        worst = np.bincount(groups).max() * (np.ptp(self.reward_range) - self.max_drop)
        return np.bincount(groups, left) / worst


class Certification(NamedTuple):
    certified: bool
    rule: Rule
    family: str
    tally: Tally
    held_out: Totals
    """Of calibration groups, each under the rung that the others certify."""
    facts: dict[str, Any]


def certify(traces: Traces, promise: Promise, trainer: Trainer) -> Certification:
    """`traces` are `shuffled`. The trainer's goal is replaced."""
    groups = int(traces.groups.max()) + 1
    for_training = traces.groups < max(round(_TRAINING_SHARE * groups), 1)
    calibration = traces.take(np.flatnonzero(~for_training))
    family, ladder = _ladder(traces.take(np.flatnonzero(for_training)), promise, trainer)
    margins = [promise.margins(calibration, rows) for rows in apply_rules(ladder, calibration)]
    rules = [fixed_stage(int(traces.lengths.max())), *ladder]

    def descend(included: NDArray[np.bool_] | slice) -> Rule:
        return rules[len(list(takewhile(lambda m: promise.holds(m[included]), margins)))]

    rule, tested = descend(slice(None)), calibration.groups - calibration.groups.min()
    count = int(tested.max()) + 1
    facts: dict[str, Any] = {"training_groups": groups - count, "calibration_groups": count}
    if rule is rules[0]:
        tally = Tally.of(traces.groups)
        facts["more_groups"] = _more_groups(margins, promise, groups)
        return Certification(
            False, rule, "fixed", tally, tally.totals(traces, [traces.ends])[0], facts
        )

    tally, held_out = Tally.of(calibration.groups), np.zeros(())
    for fold in outer_folds(np.arange(count), min(_HELD_OUT_FOLDS, count)):
        part = calibration.take(np.flatnonzero(fold[tested]))
        held_out = held_out + tally.totals(part, apply_rules([descend(~fold)], part))[0]
    (rows,) = apply_rules([rule], calibration)
    drop = calibration.reward[calibration.ends] - calibration.reward[rows]
    return Certification(True, rule, family, tally, held_out, {**facts, "drop": float(drop.mean())})


@dataclass(frozen=True)
class _Harmless(Budget):
    """As a goal for training: the cost at which thresholds lose a mean reward of `budget`."""

    def as_budget(self, menu: Menu) -> Budget:
        within = menu.reward >= min(-self.budget, menu.reward[-1])
        return Budget(float(menu.cost[within.argmax()]))

    def price_near(self, menu: Menu) -> float:
        return self.as_budget(menu).price_near(menu)


def _ladder(training: Traces, promise: Promise, trainer: Trainer) -> tuple[str, list[Rule]]:
    """Policies in the order in which to test them.

    They get no credit for doing better than the last stage. Such luck does not last, and its
    noise would fail the first rungs.
    """
    last = np.repeat(training.reward[training.ends], training.lengths)
    harm = replace(training, reward=np.minimum(training.reward - last, 0))
    aim = _Harmless(promise.max_drop / 2)
    selection = Selection(harm, _INNER_FOLDS, nested=False)
    menus = selection.train(trainer._replace(goal=aim))
    goal = aim.as_budget(menus["threshold"])
    family = selection.best_family(goal)
    menu = menus[family]
    anchor = goal.choose(menu)
    bolder = np.unique(np.linspace(0, anchor, _BOLD_RUNGS).round().astype(int))[::-1]
    ladder = [*_approach(menu.rules[anchor], Decisions(harm)), *(menu.rules[i] for i in bolder)]
    stops_early = [(rows < harm.ends).any() for rows in apply_rules(ladder, harm)]
    return family, [rule for rule, useful in zip(ladder, stops_early, strict=True) if useful]


def _approach(rule: Rule, decisions: Decisions) -> list[Rule]:
    """Steps from running every stage to this rule: higher thresholds, and later caps."""
    scores = decisions.scores(rule.score)
    levels = np.unique(scores[scores > rule.thresholds.min()])
    between = (levels[:-1] + levels[1:]) / 2
    shares = np.arange(_CAUTIOUS_RUNGS, 0, -1) / (_CAUTIOUS_RUNGS + 1)
    floors = between[(shares * len(between)).astype(int)] if len(between) else shares - np.inf
    caps = np.ceil(rule.cap + shares * (decisions.longest - rule.cap))
    return [
        Rule(rule.score, np.maximum(rule.thresholds, floor), int(cap))
        for floor, cap in zip(floors, caps, strict=True)
    ]


def _more_groups(margins: list[NDArray[np.float64]], promise: Promise, groups: int) -> int | None:
    """To pass the first rung, and those after it that take at most twice as many."""
    if promise.max_drop == 0:
        return None
    delta = 1 - promise.confidence
    needs = [outcomes_needed(each, delta) for each in margins]
    if needs and needs[0] < math.inf:
        needed = max(takewhile(lambda need: need <= 2 * needs[0], needs))
    else:  # these groups show no such rung, so suppose one that loses nothing
        needed = min(outcomes_needed(np.array([promise.allowance]), delta), LARGEST)
    # Half as many again, because at that count the test passes only half the time.
    return max(math.ceil(1.5 * needed / (1 - _TRAINING_SHARE)) - groups, math.ceil(groups / 2))

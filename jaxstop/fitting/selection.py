"""Choosing a family by cross-validation, and judging that choice by cross-validating it in turn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.families import Menus, Trainer
from jaxstop.fitting.goals import Goal
from jaxstop.fitting.request import FAMILIES
from jaxstop.fitting.rules import apply_rules
from jaxstop.fitting.splits import inner_folds, outer_folds
from jaxstop.fitting.tally import Tally, Totals
from jaxstop.traces import Traces

# A lead of up to this many standard errors is a tie. Larger margins lost reward on simulated logs.
_TIES = {"threshold": 0.25, "per-stage": 0.5, "logistic": 0.5, "mlp": 0.5}

Mask = NDArray[np.bool_]


class HeldOut(NamedTuple):
    """For each goal, the outcomes of every instance under policies that never saw its group."""

    chosen: Totals
    """[goals, …]: with the family chosen inside each training set."""
    families: dict[str, Totals]
    """[goals, …]: with each family alone."""
    votes: list[str]
    """The family that each fold chose for the first goal."""


class Selection:
    """Trains every set that (nested) cross-validation needs, together, and compares the results."""

    def __init__(self, traces: Traces, folds: int, *, nested: bool) -> None:
        self._traces, self._fold_count = traces, folds
        self.tally = Tally.of(traces.groups)
        self._everything = np.ones(len(traces.lengths), bool)
        self._outer = outer_folds(traces.groups, folds) if nested else []
        trainings = [self._everything, *(~fold for fold in self._outer)]
        sets = [each & ~fold for each in trainings for fold in self._inner(each)]
        self.sets = list({self._key(mask): mask for mask in trainings + sets}.values())

    def train(self, trainer: Trainer) -> Menus:
        """Give the menus that are trained on every instance."""
        trained = trainer(self._traces, self.sets)
        self._menus = dict(zip(map(self._key, self.sets), trained, strict=True))
        self._allowed = trainer.families
        menus = self._menus[self._key(self._everything)]
        self._names = [family for family in FAMILIES if family in menus]
        return menus

    def best_family(self, goal: Goal) -> str:
        return self._choose(self._everything, [goal])[0]

    def held_out(self, goals: Sequence[Goal]) -> HeldOut:
        every, chosen, votes = np.zeros(()), np.zeros(()), []
        for fold in self._outer:
            totals, families = self._test(~fold, fold, goals), self._choose(~fold, goals)
            every = every + totals
            chosen = chosen + totals[range(len(goals)), list(map(self._names.index, families))]
            votes.append(families[0])
        return HeldOut(chosen, dict(zip(self._names, every.swapaxes(0, 1), strict=True)), votes)

    def _choose(self, training: Mask, goals: Sequence[Goal]) -> list[str]:
        if not (folds := self._inner(training)):
            return [self._allowed[0]] * len(goals)
        totals = np.sum([self._test(training & ~fold, fold, goals) for fold in folds], axis=0)
        tally = self.tally.within(self._traces.groups[training])
        return [
            simplest_of_the_best(
                goal, tally, {name: each[self._names.index(name)] for name in self._allowed}
            )
            for goal, each in zip(goals, totals, strict=True)
        ]

    def _test(self, training: Mask, testing: Mask, goals: Sequence[Goal]) -> Totals:
        """[goals, families, …]"""
        menus = [self._menus[self._key(training)][name] for name in self._names]
        rules = [menu.rules[goal.choose(menu)] for goal in goals for menu in menus]
        tested = self._traces.take(np.flatnonzero(testing))
        totals = self.tally.totals(tested, apply_rules(rules, tested))
        return totals.reshape(len(goals), len(menus), *totals.shape[1:])

    def _inner(self, training: Mask) -> list[Mask]:
        return inner_folds(self._traces.groups, training, self._fold_count)

    @staticmethod
    def _key(mask: Mask) -> bytes:
        return np.packbits(mask).tobytes()


def simplest_of_the_best(goal: Goal, tally: Tally, families: dict[str, Totals]) -> str:
    """From the simplest on, each family takes over only if it leads by more than a tie."""
    best, *challengers = families
    for name in challengers:
        lead, error = tally.lead(goal, families[name], families[best])
        if lead > _TIES[name] * error:
            best = name
    return best

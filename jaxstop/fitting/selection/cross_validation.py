"""Choose a family by cross-validation, and judge that choice by nested cross-validation.

Inner folds choose the family, and outer folds measure the whole procedure, so the held-out figures
owe nothing to a lucky choice. `FamilyTrainer` and the certificate's test sequence both use this.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop._util.workers import in_parallel
from jaxstop.fitting.candidates.rules import try_candidates
from jaxstop.fitting.criteria import Criterion
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.group_sums import GroupSums, Totals
from jaxstop.fitting.selection.splits import inner_folds, outer_folds
from jaxstop.fitting.selection.training import ByFamily, Training
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

Mask = NDArray[np.bool_]

_FEW_GROUPS = 200  # here a family must lead the simple ones by one standard error
_TIE = 0.5  # standard errors, between two of the others


class HeldOut(NamedTuple):
    """Cross-validated results of policies, for each criterion by which one may be chosen.

    A criterion is, for example, the most reward within a budget.
    """

    chosen: Totals
    """[criteria, …]: with the family chosen inside each training set."""
    families: dict[Family, Totals]
    """[criteria, …]: with each family alone."""
    votes: list[Family]
    """The family that each fold chose for the first criterion."""
    outcomes: Outcomes
    """Each instance's, for the first criterion and under the family that its fold chose."""


class Selection:
    """The choice among families by cross-validation, on a table whose groups are shuffled.

    It lists every training set that the folds need, as `sets`, and trains them together. If it is
    `nested`, `held_out` can also measure that choice on outer folds.
    """

    def __init__(self, traces: Traces, folds: int, *, nested: bool) -> None:
        self._traces, self._fold_count = traces, folds
        self.sums = GroupSums.of(traces.groups, traces.weights)
        self._everything = np.ones(len(traces.lengths), bool)
        self._outer = outer_folds(traces.groups, folds) if nested else []
        trainings = [self._everything, *(~fold for fold in self._outer)]
        sets = [each & ~fold for each in trainings for fold in self._inner(each)]
        self._every_fold_chooses = all(map(self._inner, trainings))
        self.sets = list({self._key(mask): mask for mask in trainings + sets}.values())

    def train(self, training: Training) -> ByFamily:
        """Train every family on every set, and return the fronts from the whole table."""
        by_set = training(self._traces, self.sets)
        self._trained = dict(zip(map(self._key, self.sets), by_set, strict=True))
        on_everything = self._trained[self._key(self._everything)]
        self._allowed, self._families = training.mode.families, list(on_everything)
        return on_everything

    def best_family(self, criterion: Criterion) -> Family:
        """Choose the family for a criterion, by cross-validation on the whole table."""
        return self._choose(self._everything, [criterion])[0]

    def held_out(self, criteria: Sequence[Criterion]) -> HeldOut:
        """Test each family, and the choice among them, on every outer fold."""
        every, chosen, votes = np.zeros(()), np.zeros(()), []
        outcomes = np.zeros((len(Outcomes._fields), len(self._everything)))
        for fold, (totals, families, own) in zip(
            self._outer, in_parallel(partial(self._judge, criteria), self._outer), strict=True
        ):
            every = every + totals
            chosen = (
                chosen + totals[range(len(criteria)), list(map(self._families.index, families))]
            )
            votes.append(families[0])
            outcomes[:, fold] = own
        by_family = dict(zip(self._families, every.swapaxes(0, 1), strict=True))
        return HeldOut(chosen, by_family, votes, Outcomes(*outcomes))

    def _judge(
        self, criteria: Sequence[Criterion], fold: Mask
    ) -> tuple[Totals, list[Family], Outcomes]:
        """Test one outer fold, for its totals, the families chosen without it and its outcomes."""
        families = self._choose(~fold, criteria)
        front = self._trained[self._key(~fold)][families[0]]
        candidate, tested = (
            front.candidates[criteria[0].choose(front)],
            self._traces.take(np.flatnonzero(fold)),
        )
        return self._test(~fold, fold, criteria), families, try_candidates([candidate], tested)[0]

    def _choose(self, training: Mask, criteria: Sequence[Criterion]) -> list[Family]:
        """Choose a family for each criterion, by cross-validation within `training`."""
        # If a fold has too few groups to choose, so must the whole, or its figures are another's.
        if not (folds := self._inner(training)) or not self._every_fold_chooses:
            return [self._allowed[0]] * len(criteria)
        totals = np.sum([self._test(training & ~fold, fold, criteria) for fold in folds], axis=0)
        sums = self.sums.within(self._traces.groups[training], self._traces.weights[training])
        return [
            simplest_of_the_best(
                criterion,
                sums,
                {x: each[self._families.index(x)] for x in self._able(training, criterion)},
            )
            for criterion, each in zip(criteria, totals, strict=True)
        ]

    def _able(self, training: Mask, criterion: Criterion) -> Sequence[Family]:
        """List the families that can meet a criterion's constraint there or, if none can, all."""
        fronts = self._trained[self._key(training)]
        able = [x for x in self._allowed if criterion.allows(*fronts[x][:2]).any()]
        return able or self._allowed

    def _test(self, training: Mask, testing: Mask, criteria: Sequence[Criterion]) -> Totals:
        """Sum the outcomes on `testing` of each family's pick, as [criteria, families, …]."""
        trained = [self._trained[self._key(training)][family] for family in self._families]
        rules = [
            front.candidates[criterion.choose(front)] for criterion in criteria for front in trained
        ]
        tested = self._traces.take(np.flatnonzero(testing))
        totals = self.sums.totals(tested, try_candidates(rules, tested))
        return totals.reshape(len(criteria), len(trained), *totals.shape[1:])

    def _inner(self, training: Mask) -> list[Mask]:
        return inner_folds(self._traces.groups, training, self._fold_count)

    @staticmethod
    def _key(mask: Mask) -> bytes:
        return np.packbits(mask).tobytes()


def simplest_of_the_best(
    criterion: Criterion, sums: GroupSums, families: dict[Family, Totals]
) -> Family:
    """Choose the best simple family, unless a richer one beats it by more than noise.

    With few groups a richer family is seldom truly better, and its lead is mostly luck. So the lead
    that it needs, in standard errors, grows as the table shrinks.
    """
    simple = [family for family in families if family.is_simple] or list(families)[:1]
    best = base = max(simple, key=lambda family: sums.value(criterion, families[family]))
    margin = (_FEW_GROUPS / np.count_nonzero(sums.sizes)) ** 0.5

    def leads(family: Family, other: Family, errors: float) -> bool:
        lead, error = sums.lead(criterion, families[family], families[other])
        return lead > errors * error

    for family in families:
        if (
            family not in simple
            and leads(family, base, margin)
            and (best is base or leads(family, best, _TIE))
        ):
            best = family
    return best

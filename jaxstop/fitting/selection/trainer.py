"""`FamilyTrainer`: one log, ready to be trained on for any goal.

It holds the shuffled table and its folds. A goal asks it to cross-validate the mode's families, and
then chooses a policy from what it gets back.
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxstop.fitting.criteria import Criterion, WithinBudget
from jaxstop.fitting.frontier import frontier_budgets
from jaxstop.fitting.modes import Mode
from jaxstop.fitting.selection.cross_validation import HeldOut, Selection
from jaxstop.fitting.selection.splits import shuffled
from jaxstop.fitting.selection.training import ByFamily, Training
from jaxstop.traces.limits import Limit

_SHARE_OF_TRAINING = 0.9  # of the whole fit's time


class CrossValidation(NamedTuple):
    """Every family, trained for one criterion and judged on groups that it never saw."""

    criterion: Criterion
    trained: ByFamily
    """Each family's Pareto front, from the whole table."""
    budgets: list[WithinBudget]
    """The points of the report's frontier."""
    held_out: HeldOut
    """The held-out results for the criterion, and then for each of the budgets."""


class FamilyTrainer:
    """Trains and cross-validates the families for one log, within any limits on a second cost.

    It uses only the instances that ran every stage.
    """

    def __init__(
        self,
        mode: Mode,
        limits: tuple[Limit, ...],
        folds: int,
        seed: int,
        progress: Callable[[float], object],
    ) -> None:
        self.mode, self.seed, self._limits, self._progress = mode, seed, limits, progress
        self.table = shuffled(mode.complete, seed)
        self.folds = min(folds, int(self.table.groups.max()) + 1)
        self.selection = Selection(self.table, self.folds, nested=True)
        self.sets_to_train = len(self.selection.sets)
        """The total for the progress. A goal that trains further sets adds them first."""
        self._sets_trained = 0.0

    def training(self, criterion: Criterion) -> Training:
        """Give the function that trains every family on any sets of instances."""
        return Training(criterion.price_near, self.mode, self.seed, self._advance, self._limits)

    def cross_validate(self, criterion: Criterion) -> CrossValidation:
        """Train for a criterion, in every fold and on the whole table."""
        trained = self.selection.train(self.training(criterion))
        budgets = frontier_budgets(self.table, self.mode.least_cost(self.table))
        held_out = self.selection.held_out([criterion, *budgets])
        return CrossValidation(criterion, trained, budgets, held_out)

    def _advance(self, sets: float) -> None:
        self._sets_trained += sets
        self._progress(_SHARE_OF_TRAINING * self._sets_trained / self.sets_to_train)

"""The goal of a user who has so much to spend on an instance, on average.

`fit(budget=...)` selects it. It ranks policies by `criteria.WithinBudget`.
"""

from dataclasses import dataclass

import numpy as np

from jaxstop.errors import InputError
from jaxstop.fitting.criteria import Criterion, WithinBudget
from jaxstop.fitting.goals.base import Goal
from jaxstop.fitting.selection.trainer import FamilyTrainer
from jaxstop.runtime.evidence import Evidence


@dataclass(frozen=True, kw_only=True)
class Budget(Goal):
    """Maximise E[reward], with E[cost] at most the budget on the table that it is fitted on."""

    name = "budget"
    to_think_more = "If later stages earn more, try a larger `budget`."
    to_think_less = "To think less, try a smaller `budget`, or `max_drop`."

    budget: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_amount("budget")

    def criterion(self) -> Criterion:
        return WithinBudget(self.budget)

    def check(self, trainer: FamilyTrainer) -> None:
        traces, starts = trainer.mode.complete, trainer.mode.first_stages
        least = min(traces.mean(traces.cost[traces.starts + stage]) for stage in starts)
        if self.budget < least * (1 - 1e-12):
            digit = 10 ** (np.floor(np.log10(least)) - 5)  # so that the advice is rounded up
            raise InputError(
                f"{traces.source}: the {'cheapest' if starts[1:] else 'first'} stage alone costs "
                f"more than `budget` {self.budget:g}. The least possible is "
                f"{np.ceil(least / digit * (1 - 1e-13)) * digit:.6g}."
            )

    def conclude(self, evidence: Evidence) -> Evidence:
        if self.limits and (cost := evidence["in_sample"]["cost"]) > self.budget * (1 + 1e-3):
            raise InputError(
                f"No policy within `limits` keeps the `budget`. The cheapest spends {cost:.4g}."
            )
        return evidence | {"cost_interval": evidence["interval"]["cost"]}

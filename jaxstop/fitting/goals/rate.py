"""The default goal: the most reward for each unit of time, as in Póczos et al.

`fit` uses it when no other goal is given. It ranks policies by `criteria.best_rate`.
"""

from dataclasses import dataclass

import numpy as np

from jaxstop.errors import LARGEST, InputError
from jaxstop.fitting.criteria import Criterion, best_rate
from jaxstop.fitting.goals.base import Goal
from jaxstop.fitting.selection.trainer import FamilyTrainer
from jaxstop.traces.table import Traces


@dataclass(frozen=True, kw_only=True)
class Rate(Goal):
    """Maximise E[reward] / (overhead + E[cost])."""

    name = "rate"
    to_think_more = "To think more, try `price`, `budget`, `max_drop` or a larger `overhead`."
    to_think_less = "To think less, try `price`, `budget`, `max_drop` or a smaller `overhead`."

    def criterion(self) -> Criterion:
        return best_rate(self.overhead)

    def check(self, trainer: FamilyTrainer) -> None:
        """Refuse a first stage that takes no time, in the whole log or in any training set."""
        complete, starts = trainer.mode.complete, trainer.mode.first_stages
        for stage in starts:
            self._check_takes_time(complete, np.ones(len(complete.lengths), bool), stage)
        for instances in trainer.selection.sets:
            for stage in starts:
                self._check_takes_time(trainer.table, instances, stage)

    def _check_takes_time(self, traces: Traces, instances: np.ndarray, stage: int) -> None:
        rows = traces.starts[instances] + stage
        if self.overhead + traces.cost[rows].mean() < 1 / LARGEST:
            raise InputError(
                f"{traces.locate(rows[0])}: {f'stage {stage + 1}' if stage else 'the first stage'} "
                f"costs 0, as it does for {len(rows) - 1:,} other instance(s). Stopping there "
                "takes a total time of zero, so the rate has no maximum. Give an `overhead`, or a "
                "`price`."
            )

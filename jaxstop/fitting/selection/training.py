"""Train every family on many subsets of one table.

`Selection` calls this with the training sets of its folds. On each, the mode's quick *pilot* family
trains first, to estimate the price of cost near which the others should take most care.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop._util.workers import in_parallel
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.modes import Mode
from jaxstop.traces.limits import Limit
from jaxstop.traces.table import Traces

_SETS_AT_ONCE = 16
_SHARE_OF_PREPARING = 1 / 3

ByFamily = dict[Family, ParetoFront]


class Training(NamedTuple):
    """A function that trains a mode's families and baselines on any subsets of a table."""

    price_near: Callable[[ParetoFront], float]
    """The goal's price of cost, as judged from what the mode's pilot family can do."""
    mode: Mode
    seed: int
    advance: Callable[[float], object] = lambda sets: None
    """Called with the number of sets' worth of work just done."""
    limits: tuple[Limit, ...] = ()

    def __call__(self, traces: Traces, sets: Sequence[NDArray[np.bool_]]) -> Iterator[ByFamily]:
        """Yield, for each mask in `sets`, every family's front from those instances alone.

        The mode's baselines are always there.
        """
        for first in range(0, len(sets), _SETS_AT_ONCE):
            yield from self._train(traces, sets[first : first + _SETS_AT_ONCE])

    def _train(self, traces: Traces, sets: Sequence[NDArray[np.bool_]]) -> list[ByFamily]:
        families = list(dict.fromkeys([*self.mode.baselines, *self.mode.families]))

        def decisions_in(chosen: NDArray[np.bool_]) -> DecisionRows:
            return DecisionRows(traces.take(np.flatnonzero(chosen)), self.limits)

        def prepare(chosen: NDArray[np.bool_]) -> list[Any]:
            decisions = decisions_in(chosen)
            price = self.price_near(decisions.once(_rough, self.mode.pilot))
            return [
                x.prepare(decisions, price) if x.uses_price else decisions.once(_rough, x)
                for x in families
            ]

        def finish(chosen: NDArray[np.bool_], *learned: Any) -> ByFamily:
            decisions = cache(partial(decisions_in, chosen))
            return {x: x.finish(decisions, own) for x, own in zip(families, learned, strict=True)}

        prepared = zip(*in_parallel(prepare, sets), strict=True)
        self.advance(len(sets) * _SHARE_OF_PREPARING)
        # Side by side, because compiling takes one core and is a third of the time.
        learned = in_parallel(lambda family, own: family.learn(own, self.seed), families, prepared)
        self.advance(len(sets) * (1 - _SHARE_OF_PREPARING))
        return in_parallel(finish, sets, *learned)


def _rough(decisions: DecisionRows, family: Family) -> Any:
    """Run a family's `prepare` on one training set, with no price of cost to aim at.

    This is for the quick family that is trained first to estimate that price, and for families that
    use none.
    """
    return family.prepare(decisions, np.nan)

"""The five families of candidates, trained on many subsets of one table."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.decisions import Decisions
from jaxstop.fitting.learned import Lesson, learn, prepare
from jaxstop.fitting.menu import Menu, merge
from jaxstop.fitting.rules import InputScore, LearnedScore
from jaxstop.fitting.thresholds import by_stage, fixed_stages, sweep
from jaxstop.fitting.workers import in_parallel
from jaxstop.traces import Traces

_LEARNED = ("logistic", "mlp")
_SETS_A_BATCH = 16

Menus = dict[str, Menu]


class Trainer(NamedTuple):
    price_near: Callable[[Menu], float]
    """Training covers the whole frontier, and takes most care near the goal's price."""
    families: tuple[str, ...]
    seed: int
    advance: Callable[[float], object] = lambda sets: None
    """Called with the number of sets' worth of work just done."""

    def __call__(self, traces: Traces, sets: Sequence[NDArray[np.bool_]]) -> Iterator[Menus]:
        """For each set of instances, the menus that are trained on it and on nothing else.

        "fixed" and "threshold" are always there, as rivals.
        """
        learned = [family for family in _LEARNED if family in self.families]
        share = 1 / (1 + len(learned))
        for first in range(0, len(sets), _SETS_A_BATCH):
            batch = sets[first : first + _SETS_A_BATCH]
            counted = in_parallel(partial(self._count, traces, bool(learned)), batch)
            self.advance(len(batch) * share)
            lessons = [lesson for _, lesson in counted if lesson is not None]
            # Side by side, because compiling takes one core and is a third of the time.
            trained = in_parallel(partial(learn, lessons, seed=self.seed), learned)
            scores = [
                {f: s[i] for f, s in zip(learned, trained, strict=True)} for i in range(len(batch))
            ]
            self.advance(len(batch) * (1 - share))
            swept = in_parallel(partial(_sweep_learned, traces), batch, scores)
            yield from (menus | more for (menus, _), more in zip(counted, swept, strict=True))

    def _count(
        self, traces: Traces, with_lesson: bool, chosen: NDArray[np.bool_]
    ) -> tuple[Menus, Lesson | None]:
        """The families that need no gradient, and what the others will need."""
        decisions = Decisions(traces.take(np.flatnonzero(chosen)))
        columns = range(len(traces.feature_names))
        scores = [InputScore(column, sign) for column in columns for sign in (1, -1)]
        fixed = fixed_stages(decisions)
        threshold = merge([fixed, *(sweep(decisions, score, capped=True) for score in scores)])
        menus = {"fixed": fixed, "threshold": threshold}

        near, span = self.price_near(threshold), decisions.price_range()
        prices = np.r_[near, np.geomspace(*span, 6)[1:-1]]
        if "per-stage" in self.families:
            menus["per-stage"] = fixed
            if scores and decisions.longest > 1:
                finer = np.r_[near * np.geomspace(0.25, 4, 9), np.geomspace(*span, 12)]
                menus["per-stage"] = merge([fixed, *_per_stage(decisions, scores, prices, finer)])
        return menus, prepare(decisions, prices) if with_lesson else None


def _per_stage(
    decisions: Decisions,
    scores: Sequence[InputScore],
    prices: NDArray[np.float64],
    finer: NDArray[np.float64],
) -> list[Menu]:
    """Try every score at a few prices, and those that win one at many."""
    rough = merge([by_stage(decisions, score, prices) for score in scores])
    winners = {rough.rules[(rough.reward - p * rough.cost).argmax()].score for p in prices}
    return [rough, *(by_stage(decisions, score, finer) for score in scores if score in winners)]


def _sweep_learned(
    traces: Traces, chosen: NDArray[np.bool_], scores: dict[str, list[LearnedScore]]
) -> Menus:
    """A learned score gets its threshold as any other does: from every training row, in float64."""
    if not scores:
        return {}
    decisions = Decisions(traces.take(np.flatnonzero(chosen)))
    return {
        family: merge([sweep(decisions, score, capped=False) for score in some])
        for family, some in scores.items()
    }

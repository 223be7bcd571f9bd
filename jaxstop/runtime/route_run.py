"""One instance on its route. `export` copies this, so it needs no NumPy."""

import math
from collections.abc import Mapping
from typing import Any

from jaxstop.errors import InputError
from jaxstop.features.labels import label_of
from jaxstop.floats import finite_number
from jaxstop.runtime.run import read_feature


class RouteRun:
    """Run `next_stage`, give `observe` what it showed, and repeat until `next_stage` is None.

    Stages are counted from 1. A call that is refused has no effect.
    """

    def __init__(self, router: Any, before: Mapping[str, Any] | None) -> None:
        self._router = router
        self._answers: dict[int, Any] = {}
        self.route: tuple[int, ...] = ()
        self._seen = self._read(0, {} if before is None else before)
        self.cost = 0.0
        self.next_stage: int | None = None
        self.best_stage: int | None = None
        self._choose()

    def observe(self, features: Mapping[str, Any], cost: float) -> None:
        """Give the features of `next_stage` by name, with any `answer`, and that stage's cost."""
        if (stage := self.next_stage) is None:
            raise InputError("This run has ended. Call start() again for the next instance.")
        seen, cost = self._read(stage, features), finite_number("cost", cost, 0)
        self._seen |= seen
        self._seen[stage, "cost", 0] = cost
        if isinstance(features, Mapping):
            self._answers[stage] = features.get("answer")
        self.route, self.cost, self.best_stage = (*self.route, stage), self.cost + cost, stage
        self._choose()

    @property
    def answer(self) -> Any:
        """The `answer` that was observed at `best_stage`, if any."""
        return self._answers.get(self.best_stage or 0)

    def _read(self, stage: int, features: Mapping[str, Any]) -> dict[Any, Any]:
        router = self._router
        seen: dict[Any, Any] = {
            (stage, name, 0): read_feature(features, name, router.codes)
            for name in router.needs[stage]
            if name != "answer"
        }
        if "answer" in router.needs[stage]:
            try:
                seen[stage] = own = label_of(features["answer"])
            except (KeyError, TypeError, IndexError):
                raise InputError("'answer' is missing. Give None if the stage gave none.") from None
            for other in self.route:
                theirs = self._seen.get(other)
                seen[stage, "answer", other] = math.nan if None in (own, theirs) else own == theirs
        return seen

    def _choose(self) -> None:
        action = self._router.act(self.route, self._seen)
        self.next_stage = action if action > 0 else None
        if action < 0:
            self.best_stage = -action

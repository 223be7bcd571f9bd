"""`RouteRun`: apply a router to one live instance.

`Router.start` makes it. `export` copies this file, so it needs no NumPy.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxstop._util.floats import finite_number
from jaxstop.errors import InputError
from jaxstop.features.labels import label_of
from jaxstop.runtime.run import read_feature
from jaxstop.runtime.served_rows import (
    audit_columns,
    checked_audit,
    draws_audit,
    graded_rows,
    logged_row,
    require_audit,
)


class RouteRun:
    """One instance on its route through the stages, under a router.

    Get one from `start`. Run `next_stage`, give `observe` what it showed, and repeat until
    `next_stage` is None. Stages are counted from 1. A call that is refused has no effect. An
    audited run goes on to the stages that its `route` left out, which add to its `cost` and do not
    change its answer.

    Args:
        router: The router.
        before: The features that are known before any stage.
        audit: The chance that it runs every stage. With any number here, the run keeps `rows`.
        rng: The generator for that draw.

    Attributes:
        next_stage: The stage to run now, or None at the end.
        best_stage: The stage whose answer to give.
        route: The stages that the router has chosen and that have run, in order.
        cost: The cost so far.
        audited: Whether it was drawn to run every stage.
    """

    def __init__(
        self,
        router: Any,
        before: Mapping[str, Any] | None,
        audit: float | None = None,
        rng: Any = None,
    ) -> None:
        self._router, self._audit = router, checked_audit(audit, rng)
        self._before = {} if before is None else before
        self._rows: dict[int, dict[str, Any]] = {}
        self._is_routing = True
        self._answers: dict[int, Any] = {}
        self.route: tuple[int, ...] = ()
        self._seen = self._read(0, self._before)
        self.audited = draws_audit(self._audit, rng)
        self.cost = 0.0
        self.next_stage: int | None = None
        self.best_stage: int | None = None
        self._choose()

    def observe(self, features: Mapping[str, Any], cost: float) -> None:
        """Record what `next_stage` showed, and choose the next stage or the answer.

        Args:
            features: That stage's features by name, with any `answer`.
            cost: That stage's own cost.
        """
        if (stage := self.next_stage) is None:
            raise InputError("This run has ended. Call start() again for the next instance.")
        seen, cost = self._read(stage, features), finite_number("cost", cost, 0)
        self._answers[stage] = features.get("answer") if isinstance(features, Mapping) else None
        self.cost += cost
        if self._audit is not None:
            roles, needs = {"stage": stage, "cost": cost}, self._router.needs
            known = logged_row(roles, self._before, needs[0])
            self._rows[stage] = known | logged_row(roles, features, needs[stage])
        if self._is_routing:
            self._seen |= {**seen, (stage, "cost", 0): cost}
            self.route, self.best_stage = (*self.route, stage), stage
        self._choose()

    @property
    def answer(self) -> Any:
        """The `answer` that was observed at `best_stage`, if any."""
        return self._answers.get(self.best_stage or 0)

    @property
    def answers(self) -> list[Any]:
        """The answers of the stages that ran, in the order of their numbers, as in `rows`."""
        return [self._answers[stage] for stage in sorted(self._answers)]

    def rows(self, instance: Any, rewards: Sequence[float] | None = None) -> list[dict[str, Any]]:
        """Return this run's log. The run must have started with `audit`.

        Args:
            instance: The id to log it under.
            rewards: One for each stage that ran, in the order of their numbers. Without them, the
                column is left for you to fill in.

        Returns:
            A row of a trace table for each stage that ran, as a dict of plain values.
        """
        audit, stages = require_audit(self._audit), self._router.stages
        is_stopped = len(self._rows) < stages
        chance = audit if len(self.route) < stages else 1.0
        last = max(self._rows, default=0)
        rows = [
            {**row, "stopped": int(is_stopped and stage == last), "audit_chance": chance}
            for stage, row in sorted(self._rows.items())
        ]
        columns = audit_columns(self._router, audit, self.audited, len(rows))
        return graded_rows(rows, instance, rewards, columns)

    def _read(self, stage: int, features: Mapping[str, Any]) -> dict[Any, Any]:
        """Return the router's inputs from one stage, with its agreement with earlier answers."""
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
        """Set `next_stage`: the router's choice, then any stage that an audit still needs."""
        if self._is_routing:
            if (action := self._router.act(self.route, self._seen)) > 0:
                self.next_stage = action
                return
            self.best_stage, self._is_routing = -action, False
        stages = range(1, self._router.stages + 1) if self.audited else ()
        self.next_stage = next((stage for stage in stages if stage not in self._answers), None)

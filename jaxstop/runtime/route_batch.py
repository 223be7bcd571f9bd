"""`RouteBatch`: apply a router to many instances together.

It is the array form of `RouteRun`, and `Router.start_batch` makes it.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop._util.floats import as_array
from jaxstop.errors import InputError, require_count
from jaxstop.features.labels import label_of
from jaxstop.runtime.batch_columns import Columns, Features, as_columns
from jaxstop.runtime.batch_log import BatchLog
from jaxstop.runtime.forks import Reading, Route, agreement


class RouteBatch:
    """Many instances on their routes through the stages, under one router.

    Get one from `Router.start_batch`. Run `next_stage` on the instances in `running`, and give
    `observe` what it showed, in that order. Each stage comes at most once, and then once more for
    the audited instances whose routes left it out.

    Args:
        router: The router.
        size: The number of instances.
        before: The features that are known before any stage.
        audit: The chance that each runs every stage. With any number here, the batch keeps `rows`.
        rng: The generator for those draws.

    Attributes:
        next_stage: The stage to run now, counted from 1, or None at the end.
        running: The indices of the instances to run it on.
        best_stages: [size], the stage whose answer to give for each.
        cost: [size], each one's cost so far.
        audited: [size], whether each was drawn to run every stage.
    """

    def __init__(
        self,
        router: Any,
        size: int,
        before: Features | None,
        audit: float | None = None,
        rng: Any = None,
    ) -> None:
        require_count("size", size, least=0)
        self._router, self._log = router, BatchLog(router, size, audit, rng)
        self.audited = self._log.audited
        self._ran = np.zeros((router.stages, size), bool)
        self._route_lengths = np.zeros(size, np.intp)
        self._seen: dict[tuple[int, str], np.ndarray] = {}
        self._waiting: dict[Route, NDArray[np.intp]] = {}
        self._labels: dict[str, int] = {}
        self.running = np.arange(size)
        self.next_stage: int | None = None
        self.best_stages = np.zeros(size, np.intp)
        self.cost = np.zeros(size)
        self._keep(0, self._read(0, {} if before is None else before))
        known = {} if audit is None else {x: as_array(y) for x, y in as_columns(before).items()}
        self._before = {
            x: np.broadcast_to(y, size) for x, y in known.items() if y.shape in ((), (size,))
        }
        self._choose({(): self.running})

    def observe(self, features: Features, cost: ArrayLike) -> None:
        """Record what `next_stage` showed, and choose the next stage and its instances.

        Args:
            features: By name, with any `answer`: one value for all of `running`, or one for each.
            cost: The stage's own cost, for all or for each.
        """
        if (stage := self.next_stage) is None:
            raise InputError("Every instance has its answer. Check `next_stage` before each stage.")
        seen = {**self._read(stage, features), "cost": Columns(len(self.running)).costs(cost)}
        if self._log.audit is not None:
            known = {name: values[self.running] for name, values in self._before.items()}
            roles = {"stage": stage, "cost": seen["cost"]}
            self._log.add(self.running, roles, known | as_columns(features))
        self.cost[self.running] += seen["cost"]
        self._ran[stage - 1, self.running] = True
        if self._waiting:  # otherwise the routes have ended, and this stage is the audit's
            self._keep(stage, seen)
            self.best_stages[self.running] = stage
            self._route_lengths[self.running] += 1
        self._choose({x: self._waiting.pop(x) for x in list(self._waiting) if x[-1] == stage})

    def rows(
        self, instances: ArrayLike | None = None, rewards: ArrayLike | None = None
    ) -> dict[str, np.ndarray]:
        """Return the log of what has run. The batch must have started with `audit`.

        Args:
            instances: An id for each instance. By default they count from 0.
            rewards: [size, stages], read only where a stage ran. Without it, the column is left for
                you to fill in.

        Returns:
            The columns of a trace table, by name.
        """
        columns, stages = self._log.columns(), self._router.stages
        place, last = columns["instance"], stages - self._ran[::-1].argmax(axis=0)
        is_stopped = (columns["audit_rows"] < stages) & (columns["stage"] == last[place])
        chance = np.where(self._route_lengths[place] < stages, columns["audit_share"], 1.0)
        columns |= {"stopped": is_stopped.astype(int), "audit_chance": chance}
        return self._log.graded(columns, instances, rewards)

    def _read(self, stage: int, features: Features) -> dict[str, Any]:
        """Read what the router needs of a stage, with labels and answers coded as numbers."""
        read, seen = Columns(len(self.running)), {}
        for name in self._router.needs[stage]:
            if name == "answer":
                labels = map(label_of, read.cells(features, name))
                seen[name] = np.array(
                    [
                        np.nan if x is None else self._labels.setdefault(x, len(self._labels))
                        for x in labels
                    ]
                )
            else:
                seen[name] = read.feature(features, name, self._router.codes)
        return seen

    def _keep(self, stage: int, seen: dict[str, Any]) -> None:
        for name, values in seen.items():
            self._seen[stage, name] = np.full(len(self.cost), np.nan)
            self._seen[stage, name][self.running] = values

    def _value(self, reading: Reading, instances: NDArray[np.intp]) -> np.ndarray:
        own = self._seen[reading.stage, reading.name][instances]
        return (
            agreement(own, self._seen[reading.earlier, "answer"][instances])
            if reading.earlier
            else own
        )

    def _choose(self, arrived: dict[Route, NDArray[np.intp]]) -> None:
        """Decide for the instances that `arrived` at each node, and set the next stage to run."""
        for route, instances in arrived.items():
            fork = self._router.forks[route]
            values = [self._value(reading, instances) for reading in fork.readings]
            actions = fork.act_on_many(np.reshape(values, (len(values), len(instances))).T)
            for action in np.unique(actions).tolist():
                if action > 0:
                    self._waiting[(*route, action)] = instances[actions == action]
                else:
                    self.best_stages[instances[actions == action]] = -action
        wanted = {route[-1] for route in self._waiting}
        self.next_stage = next((x for x in self._router.order if x in wanted), None)
        due = [each for route, each in self._waiting.items() if route[-1] == self.next_stage]
        self.running = np.sort(np.concatenate([np.zeros(0, np.intp), *due]))
        if not wanted and (left_out := self.audited & ~self._ran).any():
            self.next_stage = int(left_out.any(axis=1).argmax()) + 1
            self.running = np.flatnonzero(left_out[self.next_stage - 1])

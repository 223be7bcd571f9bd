"""Many instances on their routes together."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop.errors import InputError, require_count
from jaxstop.features.labels import label_of
from jaxstop.runtime.batch_columns import Columns, Features
from jaxstop.runtime.forks import Reading, Route, agreement


class RouteBatch:
    """Run `next_stage` on the instances in `running`, and give `observe` what it showed, in order.

    Each stage comes at most once. At the end, `next_stage` is None.
    """

    def __init__(self, router: Any, size: int, before: Features | None) -> None:
        require_count("size", size, least=0)
        self._router = router
        self._seen: dict[tuple[int, str], np.ndarray] = {}
        self._waiting: dict[Route, NDArray[np.intp]] = {}
        self._labels: dict[str, int] = {}
        self.running = np.arange(size)
        self.next_stage: int | None = None
        self.best_stages = np.zeros(size, np.intp)
        self.cost = np.zeros(size)
        self._keep(0, self._read(0, {} if before is None else before))
        self._choose({(): self.running})

    def observe(self, features: Features, cost: ArrayLike) -> None:
        """`cost`, and each of the `features`, is one value or one for each of `running`."""
        if (stage := self.next_stage) is None:
            raise InputError("Every instance has its answer. Check `next_stage` before each stage.")
        seen = {**self._read(stage, features), "cost": Columns(len(self.running)).costs(cost)}
        self._keep(stage, seen)
        self.cost[self.running] += seen["cost"]
        self.best_stages[self.running] = stage
        self._choose({x: self._waiting.pop(x) for x in list(self._waiting) if x[-1] == stage})

    def _read(self, stage: int, features: Features) -> dict[str, Any]:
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

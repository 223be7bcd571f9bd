"""Draw which instances of a batch are audited, and log what they run as a trace table.

`Batch` and `RouteBatch` each keep one such log. It is the array form of `served_rows`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop._util.floats import as_array, as_floats
from jaxstop.errors import InputError
from jaxstop.runtime.served_rows import audit_columns, checked_audit, draws_audit, require_audit


class BatchLog:
    """Which instances of a live batch are audited, and the rows that they log at each stage.

    Its random draws and its rows are the same as if the `size` instances had run one by one.
    """

    def __init__(self, policy: Any, size: int, audit: float | None, rng: Any) -> None:
        self._policy, self.audit = policy, checked_audit(audit, rng)
        self._stages: list[dict[str, np.ndarray]] = []
        self.audited = np.zeros(size, bool)
        if self.audit and (rng is None or isinstance(rng, np.random.Generator)):
            self.audited = np.random.default_rng(rng).random(size) < self.audit
        elif self.audit:
            self.audited[:] = [draws_audit(self.audit, rng) for _ in range(size)]

    def add(
        self, running: NDArray[np.intp], roles: Mapping[str, Any], features: Mapping[str, Any]
    ) -> None:
        """Log one stage. Each value is one for all that are `running`, or one for each.

        `roles` are the table's own columns, such as the stage and the cost, and no feature replaces
        one.
        """
        roles, own = {"instance": running, **roles}, {x: as_array(y) for x, y in features.items()}
        fitting = {x: _finite(own[x]) for x in own if own[x].shape in ((), running.shape)}
        row = roles | fitting | roles
        self._stages.append({x: np.broadcast_to(row[x], running.shape).copy() for x in row})

    def columns(self) -> dict[str, np.ndarray]:
        """Return the logged columns, with each instance's index in the batch as its id."""
        audit = require_audit(self.audit)
        if not self._stages:
            raise InputError("No stage has run yet, so there are no rows.")
        columns = {
            name: np.concatenate(
                [x.get(name, np.full(len(x["stage"]), np.nan)) for x in self._stages]
            )
            for name in {name: None for stage in self._stages for name in stage}
        }
        place = columns["instance"]
        about = audit_columns(self._policy, audit, self.audited[place], np.bincount(place)[place])
        return columns | {name: np.full(len(place), values) for name, values in about.items()}

    def graded(
        self, columns: dict[str, np.ndarray], instances: ArrayLike | None, rewards: ArrayLike | None
    ) -> dict[str, np.ndarray]:
        """Add to `columns` the user's ids, and rewards from an array of [size, stages]."""
        size, stages = len(self.audited), int(columns["stage"].max(initial=0))
        ids = np.arange(size) if instances is None else as_array(instances)
        if ids.shape != (size,):
            raise InputError(f"instances must be {size} ids, not of shape {ids.shape}.")
        reward = np.full((size, stages), np.nan)
        if rewards is not None:
            reward = as_floats("rewards", rewards, lenient=True)
        if reward.ndim != 2 or len(reward) != size or reward.shape[1] < stages:
            raise InputError(f"rewards must have shape ({size}, {stages}), not {reward.shape}.")
        place = columns["instance"]
        return columns | {"instance": ids[place], "reward": reward[place, columns["stage"] - 1]}


def _finite(values: np.ndarray) -> np.ndarray:
    """Replace infinities by NaN, since a trace table can hold them only as missing values."""
    return np.where(np.isinf(values), np.nan, values) if values.dtype.kind == "f" else values

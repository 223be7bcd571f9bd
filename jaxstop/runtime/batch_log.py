"""What a batch has run, as the columns of a trace table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop.errors import InputError
from jaxstop.floats import as_array, as_floats


class BatchLog:
    def __init__(self, size: int) -> None:
        self._chance = np.ones(size)
        self._stages: list[dict[str, np.ndarray]] = []

    def add(
        self,
        running: NDArray[np.intp],
        features: Mapping[str, Any],
        cost: np.ndarray,
        early: NDArray[np.bool_],
        stops: NDArray[np.bool_],
        audit: float,
    ) -> None:
        """One stage. The policy said to stop `early` on some, and those not audited did stop."""
        self._chance[running[early]] = audit
        own = {name: as_array(values) for name, values in features.items()}
        roles: dict[str, Any] = {
            "instance": running,
            "stage": len(self._stages) + 1,
            "cost": cost,
            "stopped": (early & stops).astype(int),
            "audit_chance": self._chance[running],
        }
        row = roles | {x: own[x] for x in own if own[x].shape in ((), running.shape)} | roles
        self._stages.append({x: np.broadcast_to(row[x], running.shape).copy() for x in row})

    def columns(
        self, instances: ArrayLike | None, rewards: ArrayLike | None
    ) -> dict[str, np.ndarray]:
        size = len(self._chance)
        if not self._stages:
            raise InputError("No stage has run yet, so there are no rows.")
        columns = {
            name: np.concatenate(
                [x.get(name, np.full(len(x["stage"]), np.nan)) for x in self._stages]
            )
            for name in {name: None for stage in self._stages for name in stage}
        }
        ids = np.arange(size) if instances is None else as_array(instances)
        if ids.shape != (size,):
            raise InputError(f"instances must be {size} ids, not of shape {ids.shape}.")
        reward = np.full((size, len(self._stages)), np.nan)
        if rewards is not None:
            reward = as_floats("rewards", rewards, lenient=True)
        if reward.ndim != 2 or len(reward) != size or reward.shape[1] < len(self._stages):
            raise InputError(
                f"rewards must have shape ({size}, {len(self._stages)}), not {reward.shape}."
            )
        number = columns["instance"]
        return columns | {"instance": ids[number], "reward": reward[number, columns["stage"] - 1]}

"""Logged traces as flat NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop.errors import InputError
from jaxstop.floats import as_array, as_floats


@dataclass(frozen=True, eq=False)
class Traces:
    """A row for each stage of each instance: instance after instance, stages in order.

    Nothing is padded, so one long trace costs only its own rows.
    """

    features: NDArray[np.float64]
    """[rows, features], with NaN where a value is missing."""
    cost: NDArray[np.float64]
    """[rows]: each stage's own cost."""
    reward: NDArray[np.float64]
    """[rows], or [rows, answers] where the policy picks the answer."""
    lengths: NDArray[np.intp]
    """[instances]: the number of stages of each."""
    groups: NDArray[np.intp]
    """[instances]: those with the same number stay on one side of any split."""
    feature_names: tuple[str, ...]
    source: str = "The traces"
    """The file that they came from, for messages."""
    source_rows: NDArray[np.intp] | None = None
    """[rows]: the place of each in that file."""

    def __post_init__(self) -> None:
        for name in ("features", "cost", "reward"):
            vars(self)[name] = as_floats(name, getattr(self, name))
        vars(self).update(lengths=as_array(self.lengths), groups=as_array(self.groups))
        if self.lengths.size == 0 or self.lengths.min() < 1:
            raise InputError("Traces need at least one instance, each with at least one stage.")
        rows = int(self.lengths.sum())
        wanted = {
            "features": (rows, len(self.feature_names)),
            "cost": (rows,),
            "reward": (rows, *self.reward.shape[1:2]),
            "groups": self.lengths.shape,
        }
        for name, shape in wanted.items():
            values = getattr(self, name)
            if values.shape != shape:
                raise InputError(f"{name} must have shape {shape}, not {values.shape}.")
            wrong = np.isinf(values) if name == "features" else ~np.isfinite(values)
            self.refuse(wrong, f"{name} must be finite")
        self.refuse(self.cost < 0, "cost must not be negative")

    @classmethod
    def from_arrays(
        cls,
        features: ArrayLike,
        cost: ArrayLike,
        reward: ArrayLike,
        *,
        lengths: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        feature_names: Sequence[str] | None = None,
        cumulative_cost: bool = False,
    ) -> Self:
        """Make traces from arrays that start with the axes [instances, stages].

        `features` and `reward` may have a third axis, and `cost` may be one row for all instances.
        Entries past an instance's `lengths` are ignored. With `cumulative_cost`, each cost is the
        total so far.
        """
        given = {"features": features, "cost": cost, "reward": reward}
        features, cost, reward = (as_floats(*each, lenient=True) for each in given.items())
        shape = features.shape[:2]
        if not (features.ndim in (2, 3) and reward.shape[:2] == shape):
            raise InputError(
                "features and reward must both start with the axes [instances, stages], "
                f"not {features.shape} and {reward.shape}."
            )
        if cost.shape not in ((), shape[1:], shape):
            raise InputError(f"cost must have shape {shape} or {shape[1:]}, not {cost.shape}.")
        counts = np.full(shape[0], shape[1]) if lengths is None else as_array(lengths)
        if counts.shape != shape[:1] or counts.dtype.kind not in "iu" or (counts > shape[1]).any():
            raise InputError(f"lengths must be {shape[0]} whole numbers, at most {shape[1]}.")
        features = np.atleast_3d(features)
        if feature_names is None:
            feature_names = [f"feature_{index}" for index in range(features.shape[2])]
        if len(set(feature_names)) < len(feature_names):
            raise InputError(f"feature_names must all differ, not {feature_names}.")
        logged = np.arange(shape[1]) < counts[:, None]
        traces = cls(
            features[logged],
            np.broadcast_to(cost, shape)[logged],
            reward[logged],
            counts.astype(np.intp),
            np.arange(shape[0]) if groups is None else number_groups(groups),
            tuple(feature_names),
        )
        if not cumulative_cost:
            return traces
        own = own_costs(traces.cost, traces.stage > 0)
        traces.refuse(
            own < 0,
            "the cost falls, so it is not a running total. If it is each stage's own, leave out "
            "`cumulative_cost`",
        )
        return replace(traces, cost=own)

    @cached_property
    def starts(self) -> NDArray[np.intp]:
        """[instances]: the first row of each."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def stage(self) -> NDArray[np.intp]:
        """[rows]: the stage, counted from 0."""
        return np.arange(len(self.cost)) - np.repeat(self.starts, self.lengths)

    @cached_property
    def spent(self) -> NDArray[np.float64]:
        """[rows]: the cost so far, added in the order that a live run adds it."""
        spent = self.cost.copy()
        for length in np.unique(self.lengths):
            rows = self.starts[self.lengths == length, None] + np.arange(length)
            spent[rows] = spent[rows].cumsum(axis=1)
        return spent

    @property
    def ends(self) -> NDArray[np.intp]:
        """[instances]: the last row of each."""
        return self.starts + self.lengths - 1

    def first_rows(self, marked: NDArray[np.bool_]) -> NDArray[np.intp]:
        """[instances]: the first marked row of each. Every instance must have one."""
        rows = np.flatnonzero(marked)
        return rows[rows.searchsorted(self.starts)]

    def best_rows(self, values: NDArray[np.float64]) -> NDArray[np.intp]:
        """[instances]: the first row of each at which `values` is highest."""
        highest = np.maximum.reduceat(values, self.starts)
        return self.first_rows(values == np.repeat(highest, self.lengths))

    @classmethod
    def concatenate(cls, parts: Sequence["Traces"]) -> Self:
        """One after another. Groups of different parts stay apart."""
        if len({part.feature_names for part in parts}) != 1:
            raise InputError("Give traces that all have the same features, in the same order.")
        groups = [np.unique(part.groups, return_inverse=True)[1] for part in parts]
        offsets = np.cumsum([0, *(each.max() + 1 for each in groups[:-1])])
        features, cost, reward, lengths = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("features", "cost", "reward", "lengths")
        )
        apart = np.concatenate([each + by for each, by in zip(groups, offsets, strict=True)])
        return cls(features, cost, reward, lengths, apart, parts[0].feature_names)

    def take(self, instances: NDArray[np.intp]) -> Self:
        """These instances alone, in this order."""
        lengths = self.lengths[instances]
        shift = self.starts[instances] - (np.cumsum(lengths) - lengths)
        rows = np.arange(lengths.sum()) + np.repeat(shift, lengths)
        return replace(
            self,
            features=self.features[rows],
            cost=self.cost[rows],
            reward=self.reward[rows],
            lengths=lengths,
            groups=self.groups[instances],
            source_rows=None if self.source_rows is None else self.source_rows[rows],
        )

    def with_stage_and_cost(self) -> Self:
        """A copy with a `FittedPolicy`'s extra inputs: the stage from 1, and the cost so far."""
        features = np.column_stack([self.features, self.stage + 1, self.spent])
        return replace(
            self, features=features, feature_names=(*self.feature_names, "stage", "cost")
        )

    def locate(self, row: int) -> str:
        """Where a row came from, to begin a message."""
        if self.source_rows is not None:
            return f"{self.source}, row {self.source_rows[row]}"
        instance = np.searchsorted(self.starts, row, side="right") - 1
        return f"{self.source}, at index [{instance}, {self.stage[row]}]"

    def refuse(self, wrong: NDArray[np.bool_], rule: str) -> None:
        """Raise for the first wrong row, if there is one."""
        if wrong.any():
            raise InputError(f"{self.locate(np.argwhere(wrong)[0, 0])}: {rule}.")


def number_groups(groups: ArrayLike) -> NDArray[np.intp]:
    """The rank of each one's name."""
    try:
        return np.unique(as_array(groups), return_inverse=True)[1]
    except TypeError:
        raise InputError("groups must be all numbers or all text, with none missing.") from None


def own_costs(totals: NDArray[np.float64], continues: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each row's own cost from running totals, which begin anew where a row does not continue."""
    own = totals - np.where(continues, np.roll(totals, 1), 0)
    # Kept to 13 digits of the total, so that 0.3 − 0.1 is the 0.2 that was logged.
    places = 13 - np.ceil(np.log10(np.maximum(totals, 1e-100)))
    scale = 10 ** places.clip(0, 22)
    return np.where((places >= 0) & (places <= 22), np.round(own * scale) / scale, own)

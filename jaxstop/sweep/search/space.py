"""`Space`: the settings that a search may choose, with its configurations as rows of an array.

A *point* has a number for each searched setting: its value, or its index in a list. It is NaN where
the chosen kind does not have the setting, so that equal configurations are equal points.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.sweep.spec.records import MOST_TRIALS
from jaxstop.sweep.spec.sections import Spec
from jaxstop.sweep.spec.values import Range

Points = NDArray[np.float64]
"""[points, settings], or [settings] for one."""


def sharing_compilations(spec: Spec) -> Spec:
    """Return a search's spec, with its steps and its batch `padded` where they can be.

    A user's own optimiser or estimator may need them as Python integers.
    """
    if any(kind.function is not None for kind in spec.kinds["optimizer"].values()):
        return spec
    padded = ["optimizer.steps"]
    if spec.ends("optimizer.batch")[0] > 0 and "optimizer.estimator" not in spec.objects:
        padded.append("optimizer.batch")
    return replace(spec, padded=tuple(key for key in padded if key not in spec.fixed))


class Space:
    """The searched settings of a spec, and the conversions of their points."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.keys = spec, [*spec.grids, *spec.ranges]
        self.spans = [Range(0, len(x) - 1, False) for x in spec.grids.values()]
        self.spans += spec.ranges.values()
        self.is_ordered = np.array([_is_ordered(spec.named_values(key)) for key in self.keys])
        """[settings]: whether neighbouring numbers stand for like values."""
        self.in_shape = np.array([key not in spec.traced for key in self.keys])
        """[settings]: whether a change needs another compilation."""
        choosers = {chooser for key in self.keys for chooser in spec.choosers(key)}
        self._chooses = np.array([key in choosers for key in self.keys])
        self._applying: dict[bytes, NDArray[np.bool_]] = {}

    def at(self, shares: np.ndarray, shape: Points | None = None) -> Points:
        """Make the points that lie these shares, from 0 to 1, along each setting.

        Given a point as `shape`, they all take its values of the settings that are not traced.
        """
        columns = [span.at(column) for span, column in zip(self.spans, shares.T, strict=True)]
        points = np.column_stack(columns).astype(np.float64)
        if shape is not None:
            return np.where(self._applies(shape), np.where(self.in_shape, shape, points), np.nan)
        return self.canonical(points)

    def shares_of(self, points: Points) -> np.ndarray:
        """Say how far along each setting some points lie. It is the inverse of `at`."""
        pairs = zip(self.spans, points.T, strict=True)
        return np.column_stack([span.shares_of(column) for span, column in pairs])

    def canonical(self, points: Points) -> Points:
        """Put NaN wherever a point's kind does not have the setting."""
        if not (self._chooses.any() and len(points)):
            return points
        return np.where([self._applies(point) for point in points], points, np.nan)

    def shape_of(self, point: Points) -> bytes:
        """Return a key that is equal for the points that share a compilation."""
        return point[self.in_shape].tobytes()

    def every_point(self, shape: Points | None = None) -> Iterator[Points]:
        """Yield every point, or every point of one shape. A range of floats gives only its ends."""
        choices: list[Sequence[float]] = [
            range(low, high + 1)[: MOST_TRIALS + 1] if isinstance(low, int) else (low, high)
            for low, high, _ in self.spans
        ]
        if shape is not None:
            for index in np.flatnonzero(self.in_shape):
                choices[index] = [shape[index]]
        kinds = (x if chooses else x[:1] for x, chooses in zip(choices, self._chooses, strict=True))
        for kind in product(*kinds):
            applies = self._applies(np.array(kind, np.float64))
            free = [
                ([value] if chooses else values) if has else [np.nan]
                for value, values, chooses, has in zip(
                    kind, choices, self._chooses, applies, strict=True
                )
            ]
            yield from (np.array(each, np.float64) for each in product(*free))

    def values(self, key: str, points: Points) -> list[Any]:
        """List one setting's value at each point, with None where it does not apply."""
        index = self.keys.index(key)
        numbers, listed = points[:, index].tolist(), self.spec.grids.get(key)
        if listed is not None:
            return [listed[int(x)] if x == x else None for x in numbers]
        kind = int if self.spans[index].is_whole else float
        return [kind(x) if x == x else None for x in numbers]

    def settings(self, point: Points) -> dict[str, Any]:
        """Return the values of the searched settings that apply at a point."""
        keys = (key for key, x in zip(self.keys, point, strict=True) if not np.isnan(x))
        return {key: self.values(key, point[None])[0] for key in keys}

    def configuration(self, point: Points) -> dict[str, Any]:
        """Return all the settings at a point. One that does not apply has its first value."""
        return self.spec.first_configuration | self.settings(point)

    def numbers(self, key: str, points: Points) -> np.ndarray:
        """Return a numeric setting, searched or fixed, as an array with an entry for each point."""
        named = np.array(self.spec.named_values(key))
        if key not in self.keys:
            return named.repeat(len(points))
        index = self.keys.index(key)
        column = np.nan_to_num(points[:, index], nan=self.spans[index].low)
        return named[column.astype(int)] if key in self.spec.grids else column.astype(named.dtype)

    def _applies(self, point: Points) -> NDArray[np.bool_]:
        """Tell for each setting whether the kinds that a point chooses have it."""
        if (kinds := point[self._chooses].tobytes()) not in self._applying:
            chosen = self.configuration(np.where(self._chooses, point, np.nan))
            self._applying[kinds] = np.array([self.spec.applies(x, chosen) for x in self.keys])
        return self._applying[kinds]


def _is_ordered(values: Sequence[Any]) -> bool:
    """Tell whether a setting's values are numbers that rise or fall in the order given."""
    if not all(type(value) in (int, float) for value in values):
        return False
    return list(values) in (sorted(values), sorted(values, reverse=True))

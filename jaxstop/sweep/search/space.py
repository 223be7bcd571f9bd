"""`Space`: the settings that a search may choose, with its configurations as rows of an array.

A *point* has a number for each searched setting: its value, or its index in a list. It is NaN where
the chosen kind does not have the setting, so that equal configurations are equal points.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.sweep.spec.columns import Column
from jaxstop.sweep.spec.configurations import Configurations
from jaxstop.sweep.spec.records import MOST_TRIALS
from jaxstop.sweep.spec.settings import Spec, spec_of
from jaxstop.sweep.spec.values import Range

Points = NDArray[np.float64]
"""[points, settings], or [settings] for one."""


def sharing_compilations(spec: Spec) -> Spec:
    """Return a search's spec, with its steps and its batch `padded` where they can be.

    A user's own optimiser or estimator may need them as Python integers, and under a budget
    of episodes the batch decides the steps.
    """
    if spec.has_budget or any(
        kind.function is not None for kind in spec.kinds["optimizer"].values()
    ):
        return spec
    padded = ["optimizer.steps"]
    if spec.ends("optimizer.batch")[0] > 0 and "optimizer.estimator" not in spec.objects:
        padded.append("optimizer.batch")
    return replace(spec, padded=tuple(key for key in padded if key not in spec.fixed))


class Space:
    """The searched settings of a study's specs, and the conversions of their points.

    A setting that several variants search has a `qualified` name in each, and is searched apart.
    """

    def __init__(self, specs: Sequence[Spec]) -> None:
        self.specs, self._names = specs, _names_in(specs)
        self.grids: dict[str, list[Any]] = {
            key: list(dict.fromkeys(x.variants[key] for x in specs)) for key in specs[0].variants
        }
        self.ranges: dict[str, Range] = {}
        traced, choosers = set[str](), set(self.grids)
        for spec, names in zip(specs, self._names, strict=True):
            self.grids |= {names[key]: values for key, values in spec.grids.items()}
            self.ranges |= {names[key]: span for key, span in spec.ranges.items()}
            traced |= {names[key] for key in spec.traced}
            choosers |= {names[chooser] for key in names for chooser in spec.choosers(key)}
        self.keys = [*self.grids, *self.ranges]
        self.spans = [Range(0, len(x) - 1, False) for x in self.grids.values()]
        self.spans += self.ranges.values()
        self.is_ordered = np.array([_is_ordered(self._named(key)) for key in self.keys])
        """[settings]: whether neighbouring numbers stand for like values."""
        self.in_shape = np.array([key not in traced for key in self.keys])
        """[settings]: whether a change needs another compilation."""
        self._chooses = np.array([key in choosers for key in self.keys])
        self._applying: dict[bytes, NDArray[np.bool_]] = {}

    @property
    def variant_keys(self) -> list[str]:
        """The settings that choose among variants. They come first in a point."""
        return list(self.specs[0].variants)

    def ends(self, key: str) -> tuple[Any, Any]:
        """Return the least and the greatest value of a searched setting."""
        return min(values := self._named(key)), max(values)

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
        numbers, listed = points[:, index].tolist(), self.grids.get(key)
        if listed is not None:
            return [listed[int(x)] if x == x else None for x in numbers]
        kind = int if self.spans[index].is_whole else float
        return [kind(x) if x == x else None for x in numbers]

    def chosen(self, point: Points) -> dict[str, Any]:
        """Return the values of the searched settings that apply at a point, by `keys`."""
        keys = (key for key, x in zip(self.keys, point, strict=True) if not np.isnan(x))
        return {key: self.values(key, point[None])[0] for key in keys}

    def settings(self, point: Points) -> dict[str, Any]:
        """Return those values under the names that the point's own spec has for them."""
        chosen, (spec, names) = self.chosen(point), self._spec_at(point)
        return spec.variants | {key: chosen[name] for key, name in names.items() if name in chosen}

    def configuration(self, point: Points) -> dict[str, Any]:
        """Return all the settings at a point. One that does not apply has its first value."""
        return self._spec_at(point)[0].first_configuration | self.settings(point)

    def configurations(self, points: Points) -> Configurations:
        """Make a table of the settings at some points."""
        which, varied = np.zeros(len(points), np.intp), []
        for number, (spec, names) in enumerate(zip(self.specs, self._names, strict=True)):
            places = [self.grids[key].index(name) for key, name in spec.variants.items()]
            which[these := (points[:, : len(places)] == places).all(axis=1)] = number
            varied.append({key: self._column(name, points[these]) for key, name in names.items()})
        return Configurations(self.specs, which, varied)

    def traced(self, points: Points) -> dict[str, np.ndarray]:
        """Return the traced settings of points of one shape, as an array for each."""
        (spec, names), found = self._spec_at(points[0]), {}
        for key in spec.traced:
            named, index = np.array(spec.named_values(key)), self.keys.index(names[key])
            column = np.nan_to_num(points[:, index], nan=self.spans[index].low)
            found[key] = (
                named[column.astype(int)] if key in spec.grids else column.astype(named.dtype)
            )
        return found

    def _column(self, key: str, points: Points) -> Column:
        """Code one searched setting's value at each point."""
        if key in self.ranges:
            return Column.of(self.values(key, points), self.ranges[key])
        codes = np.nan_to_num(points[:, self.keys.index(key)], nan=-1)
        return Column(self.grids[key], codes.astype(np.intp))

    def _named(self, key: str) -> Sequence[Any]:
        """Return a searched setting's listed values, or the ends of its range."""
        return self.grids.get(key) or self.ranges[key][:2]

    def _spec_at(self, point: Points) -> tuple[Spec, dict[str, str]]:
        """Return the spec of a point's variants, and the `keys` of that spec's settings."""
        pairs = zip(self.variant_keys, point, strict=False)
        spec = spec_of(self.specs, {key: self.grids[key][int(x)] for key, x in pairs})
        return next(each for each in zip(self.specs, self._names, strict=True) if each[0] is spec)

    def _applies(self, point: Points) -> NDArray[np.bool_]:
        """Tell for each setting whether the variants and the kinds that a point chooses have it."""
        if (kinds := point[self._chooses].tobytes()) not in self._applying:
            chosen = self.configuration(np.where(self._chooses, point, np.nan))
            spec, names = self._spec_at(point)
            having = {name for key, name in names.items() if spec.applies(key, chosen)}
            self._applying[kinds] = np.isin(self.keys, [*spec.variants, *having])
        return self._applying[kinds]


def _names_in(specs: Sequence[Spec]) -> list[dict[str, str]]:
    """Name each spec's searched settings, with their variants only where that tells them apart."""
    qualified = defaultdict(set)
    for spec in specs:
        for key in (*spec.grids, *spec.ranges):
            qualified[key].add(spec.qualified(key))
    return [
        {x: spec.qualified(x) if len(qualified[x]) > 1 else x for x in (*spec.grids, *spec.ranges)}
        for spec in specs
    ]


def _is_ordered(values: Sequence[Any]) -> bool:
    """Tell whether a setting's values are numbers that rise or fall in the order given."""
    if not all(type(value) in (int, float) for value in values):
        return False
    return list(values) in (sorted(values), sorted(values, reverse=True))

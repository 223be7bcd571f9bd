"""`Configurations`: a table of settings, with a row for each thing that a study trains.

A sweep's `Plan` is one, and a search's trials make another. So both write their results alike.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.sweep.spec.columns import Column, members_of, number_by, settings_in
from jaxstop.sweep.spec.settings import Spec


class Configurations:
    """A numbered list of configurations, with a column for each setting that differs among them.

    Args:
        specs: The study's specs.
        which: For each configuration, the index of its spec.
        varied: For each spec, the columns of its own grids and ranges, over its own configurations.
    """

    def __init__(
        self, specs: Sequence[Spec], which: np.ndarray, varied: Sequence[Mapping[str, Column]]
    ) -> None:
        self.specs, self.which, self._varied, self.count = specs, which, varied, len(which)
        self._sizes = np.bincount(which, minlength=len(specs))
        self._places = np.argsort(np.argsort(which, kind="stable"))
        self.columns = {key: self.column(key) for key in _differing(specs)}

    def column(self, key: str) -> Column:
        """Return any setting's values, whether it is fixed or varied."""
        parts = []
        for spec, varied, size in zip(self.specs, self._varied, self._sizes, strict=True):
            fixed = [spec.fixed[key]] if spec.fixed.get(key) is not None else []
            is_derived = key == "optimizer.steps" and spec.has_budget
            column = varied.get(key) or Column([] if is_derived else fixed, np.zeros(size, np.intp))
            has = applies(spec, varied, key, size) & bool(column.values)
            parts.append(column._replace(codes=np.where(has, column.codes, -1)))
        return Column.joined(parts).take(self._places)

    def varied(self, configuration: int) -> dict[str, Any]:
        """Return a configuration's values of the varied settings that apply to it."""
        return settings_in(self.columns, configuration)

    def settings(self, configuration: int) -> dict[str, Any]:
        """Return all of a configuration's settings. One that does not apply has its first value."""
        spec = self.specs[self.which[configuration]]
        own = (x for x in self.varied(configuration).items() if x[0] not in spec.fixed)
        return spec.first_configuration | dict(own)

    def numbers(self, keys: Iterable[str], these: np.ndarray) -> dict[str, np.ndarray]:
        """Return some numeric settings of configurations of one spec, as an array for each."""
        first, found = self.specs[self.which[these[0]]].first_configuration, {}
        for key in keys:
            values, codes, _ = self.columns.get(key) or self.column(key)
            used, codes = np.unique(codes[these], return_inverse=True)
            cells = [values[code] if code >= 0 else first[key] for code in used]
            found[key] = np.array(cells, type(first[key]))[codes]
        return found

    def by_shape(self, *sections: str) -> list[NDArray[np.intp]]:
        """Group those that differ, in these sections, only in settings that are traced."""
        codes = [self.which]
        for key, column in self.columns.items():
            if key.startswith(sections):
                is_traced = np.array([key in spec.traced for spec in self.specs])
                codes.append(np.where(is_traced[self.which], 0, column.codes))
        return members_of(number_by(codes, self.count)) if self.count else []


def applies(spec: Spec, varied: Mapping[str, Column], key: str, count: int) -> NDArray[np.bool_]:
    """Return a mask of a spec's configurations whose kind has this setting."""
    if not (count and (choosers := {x: varied[x] for x in spec.choosers(key)})):
        return np.ones(count, bool)
    choices = number_by((column.codes for column in choosers.values()), count)
    firsts = np.unique(choices, return_index=True)[1]
    chosen = (spec.first_configuration | settings_in(choosers, first) for first in firsts)
    return np.array([spec.applies(key, each) for each in chosen])[choices]


def _differing(specs: Sequence[Spec]) -> list[str]:
    """List the variants' names, what any spec varies, and what the variants are given unalike."""
    keys = [*specs[0].variants]
    for spec in specs:
        given = (key for key in spec.fixed if key not in spec.defaults)
        keys += [x for x in given if any(other.fixed.get(x) != spec.fixed[x] for other in specs)]
        keys += [*spec.grids, *spec.ranges]
    return list(dict.fromkeys(keys))

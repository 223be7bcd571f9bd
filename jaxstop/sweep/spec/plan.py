"""The runs of a sweep, in their fixed order, and the groups that share a compilation.

`run_sweep` trains from a `Plan`, and `results` labels its tables and plots from it.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.sweep.spec.sections import Spec
from jaxstop.sweep.spec.values import MOST_RUNS

MOST_GROUPS = 200


class VariedSetting(NamedTuple):
    """One swept setting's value in each configuration, as a list of values and indices into it."""

    values: list[Any]
    codes: NDArray[np.intp]
    """[configurations]: indices into `values`."""


class Plan:
    """A numbered list of a sweep's configurations and runs.

    A configuration is a point of the grid with one draw from the ranges, and a run adds a seed. The
    arrays `group` and `task` have a number for each configuration. Those with the same `group`
    share a compilation, and those with the same `task` share a problem and an objective.

    Runs are numbered as nested loops would: the grids in the spec's order, the draws, the seeds.
    """

    def __init__(self, spec: Spec, seed: int) -> None:
        if bool(spec.ranges) != bool(spec.samples):
            raise spec.error(
                f"{next(iter(spec.ranges))} is a random range. Put `samples = N` above the first "
                "section, or make it a grid with `points = N`."
                if spec.ranges
                else "samples counts the draws from random ranges, and there are none. Remove it."
            )
        shape = [*map(len, spec.grids.values()), spec.samples or 1]
        self.spec, self.configurations = spec, math.prod(shape)
        self.runs = self.configurations * len(spec.seeds)
        if self.runs > MOST_RUNS:
            raise spec.error(
                f"it has {self.runs:,} runs, and the limit is {MOST_RUNS:,}. Split it."
            )

        *points, draw = np.unravel_index(np.arange(self.configurations), shape)
        pairs = zip(spec.grids.items(), points, strict=True)
        self.columns = {key: VariedSetting(values, codes) for (key, values), codes in pairs}
        shares = np.random.default_rng(seed).random((shape[-1], len(spec.ranges)))
        for (key, span), drawn in zip(spec.ranges.items(), shares.T, strict=True):
            values, codes = np.unique(span.at(drawn), return_inverse=True)
            self.columns[key] = VariedSetting(values.tolist(), codes[draw])

        # Where kinds are a grid, one that lacks a setting is not repeated for each of its values.
        kept = np.ones(self.configurations, bool)
        for key in spec.grids:
            kept &= self.applies(key) | (self.columns[key].codes == 0)
        self.columns = {
            k: VariedSetting(values, codes[kept]) for k, (values, codes) in self.columns.items()
        }
        self.configurations = int(kept.sum())
        self.runs = self.configurations * len(spec.seeds)

        self.group = self._number_by([key for key in self.columns if key not in spec.traced])
        self.task = self._number_by(list(filter(spec.changes_the_task, self.columns)))
        self.groups = int(self.group.max()) + 1
        if self.groups > MOST_GROUPS:
            raise spec.error(
                f"it needs {self.groups:,} compilations, and the limit is {MOST_GROUPS}. Vary "
                "fewer of the settings that are whole numbers or text."
            )

    def applies(self, key: str) -> NDArray[np.bool_]:
        """Return a mask of the configurations whose kind has this setting."""
        if not (choosers := self.spec.choosers(key)):
            return np.ones(self.configurations, bool)
        choices = self._number_by(choosers)
        firsts = np.unique(choices, return_index=True)[1]
        return np.array([self.spec.applies(key, self.settings(first)) for first in firsts])[choices]

    def varied(self, configuration: int) -> dict[str, Any]:
        """Return a configuration's values of the varied settings that apply to it."""
        settings = self.settings(configuration)
        return self.spec.applicable({key: settings[key] for key in self.columns})

    def settings(self, configuration: int) -> dict[str, Any]:
        """Return all of a configuration's settings, fixed and varied."""
        chosen = {
            key: values[codes[configuration]] for key, (values, codes) in self.columns.items()
        }
        return self.spec.fixed | chosen

    def runs_of(self, group: int) -> NDArray[np.intp]:
        """Return the numbers of the runs that share one compilation."""
        return np.flatnonzero(np.repeat(self.group == group, len(self.spec.seeds)))

    def inputs(self, runs: NDArray[np.intp]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the traced settings of these runs, as an array for each, and the runs' seeds."""
        configuration, seed = np.divmod(runs, len(self.spec.seeds))
        numbers = {
            key: np.array([column.values[code] for code in column.codes[configuration]])
            for key, column in self.columns.items()
            if key in self.spec.traced
        }
        return numbers, np.array([self.spec.seeds[index] for index in seed])

    def _number_by(self, keys: Sequence[str]) -> NDArray[np.intp]:
        """Number the configurations, alike for those that agree in all these settings."""
        number = np.zeros(self.configurations, np.intp)
        for column in (self.columns[key] for key in keys):
            number = np.unique(number * len(column.values) + column.codes, return_inverse=True)[1]
        return number

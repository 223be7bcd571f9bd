"""The runs of a sweep, in their fixed order, and the groups that share a compilation.

`run_sweep` trains from a `Plan`, and `results` labels its tables and plots from it.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jaxstop.sweep.spec.columns import Column
from jaxstop.sweep.spec.configurations import Configurations, applies
from jaxstop.sweep.spec.settings import Spec
from jaxstop.sweep.spec.values import MOST_RUNS

MOST_GROUPS = 200


class Plan(Configurations):
    """A numbered list of a sweep's configurations and runs.

    A configuration is a point of the grid with one draw from the ranges, and a run adds a seed.
    Runs are numbered as nested loops would: the variants, the grids in the spec's order, the draws,
    the seeds.
    """

    def __init__(self, specs: Sequence[Spec], seed: int) -> None:
        first, ranges = specs[0], [key for spec in specs for key in spec.ranges]
        if bool(ranges) != bool(first.samples):
            raise first.error(
                f"{ranges[0]} is a random range. Put `samples = N` above the first section, or "
                "make it a grid with `points = N`."
                if ranges
                else "samples counts the draws from random ranges, and there are none. Remove it."
            )
        self.seeds = np.array(first.seeds)
        if (runs := sum(math.prod(_sides(spec)) for spec in specs) * len(self.seeds)) > MOST_RUNS:
            raise first.error(f"it has {runs:,} runs, and the limit is {MOST_RUNS:,}. Split it.")
        varied, draws = zip(*(_grid(spec, seed) for spec in specs), strict=True)
        super().__init__(specs, np.arange(len(specs)).repeat(list(map(len, draws))), varied)
        self.runs, self.draw = self.count * len(self.seeds), np.concatenate(draws)
        self.groups = self.by_shape("")
        """The configurations that share each compilation."""
        if len(self.groups) > MOST_GROUPS:
            raise first.error(
                f"it needs {len(self.groups):,} compilations, and the limit is {MOST_GROUPS}. Vary "
                "fewer of the settings that are whole numbers or text."
            )

    def runs_of(self, configurations: np.ndarray) -> NDArray[np.intp]:
        """Return the numbers of some configurations' runs."""
        return (configurations[:, None] * len(self.seeds) + np.arange(len(self.seeds))).ravel()

    def inputs(self, runs: NDArray[np.intp]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the traced settings of one group's runs, as an array for each, and their seeds."""
        configuration, seed = np.divmod(runs, len(self.seeds))
        traced = self.specs[self.which[configuration[0]]].traced
        return self.numbers(traced, configuration), self.seeds[seed]


def _sides(spec: Spec) -> list[int]:
    """List the number of values of each grid, and then the number of draws."""
    return [*map(len, spec.grids.values()), (spec.samples or 1) if spec.ranges else 1]


def _grid(spec: Spec, seed: int) -> tuple[dict[str, Column], NDArray[np.intp]]:
    """Lay out one spec's configurations, as columns and the number of each one's draw."""
    sides = _sides(spec)
    *points, draw = np.unravel_index(np.arange(math.prod(sides)), sides)
    pairs = zip(spec.grids.items(), points, strict=True)
    columns = {key: Column(values, codes) for (key, values), codes in pairs}
    shares = np.random.default_rng(seed).random((sides[-1], len(spec.ranges)))
    for (key, span), drawn in zip(spec.ranges.items(), shares.T, strict=True):
        values, codes = np.unique(span.at(drawn), return_inverse=True)
        columns[key] = Column(values.tolist(), codes[draw], span)

    # Where kinds are a grid, one that lacks a setting is not repeated for each of its values.
    kept = np.ones(len(draw), bool)
    for key in spec.grids:
        kept &= applies(spec, columns, key, len(draw)) | (columns[key].codes == 0)
    return {key: column.take(kept) for key, column in columns.items()}, draw[kept]

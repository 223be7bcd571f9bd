"""Summing up a study's runs over their seeds, and ranking its configurations.

Sweeps, searches and the plots of a saved study all take their means and intervals from here.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from jaxstop.stats.intervals import student_half_width
from jaxstop.sweep.plots.views import Band
from jaxstop.sweep.runs.folder import Finished
from jaxstop.sweep.runs.one_run import CURVE_POINTS


def over_seeds(values: np.ndarray, configuration: np.ndarray, count: int) -> Band:
    """Average each run's value within its configuration, leaving out those that are NaN."""
    has = ~np.isnan(values)
    values, configuration = values[has].astype(np.float64), configuration[has]
    runs = np.bincount(configuration, minlength=count)
    mean = np.bincount(configuration, values, count) / np.where(runs, runs, np.nan)
    squares = np.bincount(configuration, (values - mean[configuration]) ** 2, count)
    return _band(mean, squares, runs)


class Curves:
    """The learning curves of some configurations, summed over their runs as batches come in.

    Args:
        places: For each run, the row that it adds to, or −1 if its curve is not wanted.
    """

    def __init__(self, places: np.ndarray) -> None:
        self._places = places
        self._sums = np.zeros((3, places.max(initial=-1) + 1, CURVE_POINTS))

    def add(self, batches: Iterable[Finished]) -> "Curves":
        """Take in the runs that did not diverge."""
        for batch in batches:
            wanted = (self._places[batch.runs] >= 0) & ~np.isnan(batch.scores[:, 0])
            places, curve = self._places[batch.runs[wanted]], np.float64(batch.curve[wanted])
            for power, total in enumerate(self._sums):
                np.add.at(total, places, curve**power)
        return self

    def band(self, place: int) -> Band:
        """Give one row's mean and interval, at each point of the curve."""
        runs, total, squares = self._sums[:, place]
        mean = total / np.where(runs, runs, np.nan)
        return _band(mean, np.maximum(squares - total * mean, 0), runs)

    def columns(self) -> dict[str, np.ndarray]:
        """Give the means as the columns of a table, from "5%" of the steps to "100%"."""
        runs, total, _ = self._sums
        means = (total / np.where(runs, runs, np.nan)).astype(np.float32)
        return {f"{100 * (n + 1) // CURVE_POINTS}%": means[:, n] for n in range(CURVE_POINTS)}


def ranked(mean: np.ndarray, diverged: np.ndarray) -> NDArray[np.intp]:
    """List the configurations that have a score: those that diverged least, and then the best."""
    order = np.lexsort((-mean, diverged))
    return order[~np.isnan(mean[order])]


def summarised(
    runs: Mapping[str, np.ndarray], configuration: np.ndarray, count: int
) -> dict[str, Band]:
    """Average the runs' objective, reward and time over each configuration's seeds."""
    return {x: over_seeds(runs[x], configuration, count) for x in ("objective", "reward", "time")}


def _band(mean: np.ndarray, squared_deviations: np.ndarray, count: np.ndarray) -> Band:
    """Put Student's 95% interval around means of `count` values. With one seed, it is NaN."""
    error = np.sqrt(squared_deviations / np.maximum(count - 1, 1) / np.maximum(count, 1))
    reach = student_half_width(error, count)
    return Band(*(each.astype(np.float32) for each in (mean, mean - reach, mean + reach)))

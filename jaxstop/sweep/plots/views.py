"""What a study's plots show, as plain data that can be sent to the process that draws them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxstop.stats.groups import variance_explained
from jaxstop.sweep.spec.columns import Column, members_of, number_by, settings_in
from jaxstop.sweep.spec.values import Range

MOST_SETTINGS = 5
MOST_DOTS = 2000
MOST_LINES = 10
MOST_TASKS = 5
_MOST_BINS = 8


class Band(NamedTuple):
    """Means over seeds, with the ends of their 95% intervals."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


Part = tuple[dict[str, Any], np.ndarray]
"""Some settings, and the configurations that have them, the best first."""


class SweepView(NamedTuple):
    """The scores of a study's configurations, with the ways to divide them among panels and lines.

    Every array is by configuration.
    """

    columns: dict[str, Column]
    task_keys: list[str]
    """Those settings in which configurations differ whose scores cannot be compared."""
    summary: Mapping[str, Band]
    """The objective, the reward and the time."""
    ranked: np.ndarray
    """The configurations that have a score, the best first."""
    spent: Mapping[str, np.ndarray]
    """The steps and the episodes."""
    seeds: int | None
    """How many each has, or None in a search, where that differs."""
    curves: dict[int, Band]
    """The learning curves of those configurations that are drawn so."""

    def varied(self, keys: Iterable[str]) -> list[str]:
        """Keep those settings that have more than one value, and not only between variants."""
        return [key for key in keys if self._varies(key)]

    def _varies(self, key: str) -> bool:
        column, variant = self.columns[key], self.columns.get(f"{key.partition('.')[0]}.variant")
        if variant is None or variant is column:
            return len(column.values) > 1
        return any(np.ptp(column.codes[members]) for members in members_of(variant.codes))

    @property
    def variant_keys(self) -> list[str]:
        """The settings that name variants whose scores can be compared."""
        return [x for x in self.columns if x.endswith(".variant") and x not in self.task_keys]

    def split(self, keys: Iterable[str], members: np.ndarray) -> list[Part]:
        """Divide ranked configurations by their values of these settings, in the values' order."""
        columns = {key: self.columns[key] for key in keys}
        if not len(members):
            return []
        number = number_by((column.codes[members] for column in columns.values()), len(members))
        return [(settings_in(columns, members[x[0]]), members[x]) for x in members_of(number)]

    def best_of_each_variant(self, members: np.ndarray) -> list[tuple[str, str, int]]:
        """List each variant's section and name, and its best among these configurations."""
        return [
            (key.partition(".")[0], settings[key], int(part[0]))
            for key in self.variant_keys
            for settings, part in self.split([key], members)
        ]

    def usual_tasks(self) -> list[Part]:
        """Choose the tasks whose curves are drawn by default, evenly from the first to the last."""
        tasks = self.split(self.varied(self.task_keys), self.ranked) or [({}, self.ranked)]
        return [
            tasks[place]
            for place in np.unique(np.linspace(0, len(tasks) - 1, MOST_TASKS).astype(int))
        ]

    def usual_lines(self, members: np.ndarray) -> list[tuple[str, int]]:
        """Name a task's usual curves: each variant's best, or else the best, median and worst."""
        if keys := self.variant_keys:
            parts = self.split(keys, members)
            best = members[np.isin(members, [part[0] for _, part in parts])][:MOST_LINES]
            return [(", ".join(map(str, x.values())), int(y[0])) for x, y in parts if y[0] in best]
        places = [(0, "best"), (len(members) - 1, "worst"), (len(members) // 2, "median")]
        return [(rank, int(members[place])) for place, rank in sorted(places[: len(members)])]

    def usual_curves(self) -> set[int]:
        """Collect the configurations whose curves are drawn by default."""
        return {each for _, part in self.usual_tasks() for _, each in self.usual_lines(part)}

    def by_importance(self, keys: Iterable[str]) -> list[str]:
        """Order settings by how much they explain of the ranks within tasks, and then by size."""
        rank, shares = np.zeros(len(self.summary["objective"].mean)), {}
        for _, members in self.split(set(self.task_keys) - set(keys := list(keys)), self.ranked):
            scores = self.summary["objective"].mean[members]
            rank[members] = np.searchsorted(np.sort(scores), scores) / len(members)
        for key in keys:
            values, codes, _ = self.columns[key]
            these, bins = self.ranked[codes[self.ranked] >= 0], min(len(values), _MOST_BINS)
            groups = (
                codes[these] if isinstance(values[0], str) else codes[these] * bins // len(values)
            )
            shares[key] = variance_explained(rank[these], groups) * len(these)
        return sorted(keys, key=lambda key: (-shares[key], -len(self.columns[key].values)))


class ShownTrial(NamedTuple):
    """One trial of a search that has a score."""

    number: int
    settings: dict[str, Any]
    scores: dict[int, float]
    """By step, in order."""
    is_complete: bool

    @property
    def steps(self) -> int:
        return max(self.scores)

    @property
    def score(self) -> float:
        return self.scores[self.steps]


class SearchView(NamedTuple):
    """The data of a search's plots."""

    trials: list[ShownTrial]
    """The best and a sample of the rest, with the winner and the runners-up first."""
    spans: dict[str, Range | None]
    """The settings to plot, from the most important, each with its range or None for a list."""
    total: int
    """How many trials there were in all."""

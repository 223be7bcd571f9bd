"""What a study's plots show, as plain data that can be sent to the process that draws them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxstop.sweep.spec.values import Range

MOST_SETTINGS = 5
MOST_DOTS = 2000


class Column(NamedTuple):
    """One varied setting of a sweep."""

    values: list[Any]
    codes: np.ndarray
    """[configurations]: indices into `values`."""
    applies: np.ndarray
    """[configurations]: whether each one's kind has this setting."""
    span: Range | None
    """The range that the values were drawn from, or None for a grid."""


class LearningCurve(NamedTuple):
    """A configuration's mean training value by step, with its interval's half-width."""

    rank: str
    """Which of its task's configurations this is: "best", "median" or "worst"."""
    settings: dict[str, Any]
    steps: np.ndarray
    values: np.ndarray
    reach: np.ndarray


class Task(NamedTuple):
    """The configurations that share a panel, since their scores can be compared."""

    settings: dict[str, Any]
    """Those that set it apart from the other tasks."""
    ranked: np.ndarray
    """Its configurations that have a score, the best first."""
    curves: list[LearningCurve]


class SweepView(NamedTuple):
    """The data of a sweep's plots."""

    tasks: list[Task]
    columns: dict[str, Column]
    """The settings that vary within a task."""
    summary: Mapping[str, np.ndarray]
    """By configuration: the `mean` over seeds, and the `low` and `high` ends of its interval."""
    seeds: int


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

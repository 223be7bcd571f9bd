"""Record what pruning learns from a photograph: each accepted window, and a sample of the rest.

With such a *survey*, `search` can tell what any higher thresholds would detect and cost, without
another scan.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError
from jaxstop.opencv.cascade.cascade_file import Cascade, least_passing
from jaxstop.opencv.cascade.photos import Photo
from jaxstop.opencv.cascade.scan import Boxes, Level, Scan, chance_of_visit, drawn_places, overlaps
from jaxstop.opencv.cascade.stages import LeafReader, stage_runner

CANDIDATES = 480  # the first weak classifiers, of which gates are made
_NEIGHBOURS = 12  # to the left, which tell whether a scan visits a window
_MOST_ACCEPTED, _MOST_UNGROUPED = 20_000, 3000  # windows of a photograph
_SAMPLED = 200  # windows of a photograph


class Windows(NamedTuple):
    """What a cascade computes on some image windows.

    That is each stage's sum, the first stage's sum on the windows to the left, which decides
    whether a scan skips this one, and the leaf that each early weak classifier reaches.
    """

    sums: NDArray[np.float32]
    """[windows, stages]. They are −∞ after the stage at which the stock cascade rejects."""
    before: NDArray[np.float32]
    """[windows, neighbours]: the first stage's sum, nearest first. ∞ where it would not run."""
    leaves: NDArray[np.unsignedinteger]
    """[windows, candidates]: the leaf that each of those weak classifiers reaches."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, these: Any) -> Self:
        return type(self)(*(each[these] for each in self))

    def chance_of_visit(self, low: Any) -> Any:
        """Compute the chance that a scan with the thresholds `low` visits each window."""
        return chance_of_visit(low[0] > self.before.T)


class Survey(NamedTuple):
    """The record of a cascade's scan of one photograph: the accepted windows, and a sample of all.

    From it, the detections and the work with any higher thresholds can be told without another
    scan.
    """

    scan: Scan
    accepted: Windows
    """The windows that pass every stage, even any that the stock scan skips: another may not."""
    boxes: Boxes
    """Where the accepted windows are."""
    background: Windows
    """A uniform sample of the windows that have contrast."""
    window_count: int

    @property
    def weights(self) -> NDArray[np.float64]:
        """How many windows each of the background's stands for."""
        return np.full(len(self.background.sums), self.window_count / _SAMPLED)

    def detections(self, low: NDArray[np.float64]) -> Boxes:
        """Return what OpenCV would detect with thresholds `low`, no lower than its own."""
        passed = (self.accepted.sums >= low.astype(np.float32)).all(axis=1)
        return self.scan.grouped(self.boxes[passed & (self.accepted.chance_of_visit(low) >= 0.5)])

    def owners(self, detections: Boxes) -> NDArray[np.intp]:
        """Find the index of the detection that each accepted window supports, or −1."""
        shares = np.c_[np.full(len(self.boxes), 0.45), overlaps(self.boxes, detections)]
        return shares.argmax(axis=1) - 1


class Surveyor:
    """Scans photographs with one cascade and fixed settings, and records each as a `Survey`.

    That holds the stage sums of the accepted windows, and of a random sample of all windows.
    """

    def __init__(self, cascade: Cascade, scan: Scan, rng: np.random.Generator) -> None:
        self._window, self._scan, self._rng = cascade.window, scan, rng
        self._runner, self._low = stage_runner(cascade), least_passing(cascade.threshold)
        self._classifier = cascade.unskipping_classifier()
        self._leaves = LeafReader(cascade, CANDIDATES)

    def __call__(self, photo: Photo, factor: float) -> Survey | None:
        """Survey the photograph shrunk by `factor`, or return None if that is too small."""
        scan = self._scan.scaled(photo.factor)
        if not (levels := list(scan.levels(photo.pixels(factor), self._window))):
            return None
        found = [level.accepted(self._classifier) for level in levels]
        most = _MOST_ACCEPTED if scan.min_neighbors else _MOST_UNGROUPED
        if (count := sum(map(len, found))) > most:
            raise InputError(
                f"The cascade accepts {count:,} windows of {photo.name}, and pruning takes at most "
                f"{most:,}. Give the `min_size` and the crops that you would scan."
            )
        return Survey(
            scan,
            self._responses(levels, found),
            np.concatenate(list(map(Level.boxes, levels, found))),
            self._responses(levels, drawn_places(levels, _SAMPLED, self._rng)),
            sum(level.window_count for level in levels),
        )

    def _responses(self, levels: list[Level], places: list[NDArray[np.intp]]) -> Windows:
        """Compute the responses of the windows at each level's `places`.

        Those of low contrast are left out, as no threshold changes what they cost.
        """
        rows, in_row = [], []
        for level, (row, column) in zip(levels, map(np.transpose, places), strict=True):
            columns = column[:, None] - np.arange(_NEIGHBOURS + 1)
            rows.append(level.windows[row[:, None], columns.clip(0)])
            in_row.append(columns >= 0)
        windows, runs = np.concatenate(rows), np.concatenate(in_row)
        runs[runs] = ~self._runner.low_contrast(windows[runs])
        first = np.full(runs.shape, np.inf)
        first[runs] = self._runner.sums(0, windows[runs])
        windows, first = windows[runs[:, 0], 0], first[runs[:, 0]]
        sums = np.full((len(windows), len(self._low)), -np.inf)
        sums[:, 0] = first[:, 0]
        for stage in range(1, len(self._low)):
            going = sums[:, stage - 1] >= self._low[stage - 1]
            sums[going, stage] = self._runner.sums(stage, windows[going])
        before = first[:, 1:].astype(np.float32)
        return Windows(sums.astype(np.float32), before, self._leaves(windows))

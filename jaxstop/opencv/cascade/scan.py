"""Repeat how OpenCV scans a photograph: its windows, which it visits, and how it groups them.

A scan slides the window over the photograph at each scale, or *level*, and groups the accepted
windows into *detections*. Mining and pruning need those windows, which OpenCV does not give.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jaxstop.errors import InputError, require_count, require_number
from jaxstop.opencv.cascade.opencv import opencv

Boxes: TypeAlias = NDArray[np.intp]
"""[boxes, 4]: left, top, width and height."""
Size: TypeAlias = int | tuple[int, int]

_GROUPING = 0.2  # how far apart OpenCV lets the windows of one detection be, for their size


class Level(NamedTuple):
    """One level of a scan's image pyramid: the photograph, shrunk by `scale`."""

    pixels: NDArray[np.uint8]
    scale: np.float32
    window: tuple[int, int]

    @property
    def step(self) -> int:
        """The distance in pixels between neighbouring windows."""
        return 1 if self.scale >= 2 else 2

    @property
    def windows(self) -> NDArray[np.uint8]:
        """Every window that a scan may visit, as a view of [rows, columns, height, width]."""
        return sliding_window_view(self.pixels, self.window)[:: self.step, :: self.step]

    @property
    def window_count(self) -> int:
        return math.prod(self.windows.shape[:2])

    def accepted(self, classifier: Any) -> NDArray[np.intp]:
        """Find the windows that a classifier accepts, as sorted [windows, (row, column)]."""
        found = []
        for top, left in product(range(2 // self.step), repeat=2):  # at this scale it steps by 2
            part = self.pixels[top:, left:]
            boxes = _as_boxes(classifier.detectMultiScale(part, 2, 0, maxSize=self.window[::-1]))
            found.append((boxes[:, 1::-1] + (top, left)) // self.step)
        return np.unique(np.concatenate(found), axis=0)

    def boxes(self, places: NDArray[np.intp]) -> Boxes:
        """Return the boxes of the windows at these rows and columns, in the photograph's pixels."""
        corners = self.step * places[:, ::-1]
        boxes = np.c_[corners, np.broadcast_to(self.window[::-1], corners.shape)]
        return _as_boxes(np.rint(boxes.astype(np.float32) * self.scale))


@dataclass(frozen=True)
class Scan:
    """The settings of `detectMultiScale`. A size is a width and a height, and 0 is no limit."""

    scale_factor: float = 1.1
    min_neighbors: int = 3
    min_size: tuple[int, int] = (0, 0)
    max_size: tuple[int, int] = (0, 0)

    def __post_init__(self) -> None:
        require_number("`scale_factor`", self.scale_factor, 1.01, 10)
        require_count("`min_neighbors`", self.min_neighbors, least=0, most=1000)
        if all(self.max_size) and np.greater(self.min_size, self.max_size).any():
            raise InputError("`min_size` must not be above `max_size`.")

    def scaled(self, factor: float) -> "Scan":
        """Return these settings for a photograph that was resized by `factor`."""
        sizes = np.ceil(factor * np.array([self.min_size, self.max_size])).astype(int).tolist()
        return replace(self, min_size=tuple(sizes[0]), max_size=tuple(sizes[1]))

    def detect(self, classifier: Any, photo: NDArray[np.uint8]) -> Boxes:
        """Run OpenCV's own scan of a photograph, and return its detections."""
        boxes = classifier.detectMultiScale(
            photo, self.scale_factor, self.min_neighbors, 0, self.min_size, self.max_size
        )
        return _as_boxes(boxes)

    def grouped(self, windows: Boxes) -> Boxes:
        """Group the boxes of accepted windows into detections, as OpenCV does."""
        boxes, _ = opencv().groupRectangles(windows.tolist(), self.min_neighbors, _GROUPING)
        return _as_boxes(boxes)

    def levels(self, photo: NDArray[np.uint8], window: tuple[int, int]) -> Iterator[Level]:
        """Yield the photograph at each scale that a scan with this window would use."""
        cv2, whole = opencv(), np.array(photo.shape[::-1])
        for scale in self._scales(whole, np.array(window[::-1])):
            shape = np.rint(whole.astype(np.float32) / scale).astype(int)
            if (shape >= window[::-1]).all():
                pixels = cv2.resize(photo, shape.tolist(), interpolation=cv2.INTER_LINEAR_EXACT)
                yield Level(pixels, scale, window)

    def _scales(self, whole: NDArray[np.intp], window: NDArray[np.intp]) -> NDArray[np.float32]:
        """List the scales whose windows are within the sizes, or else the one nearest the least."""
        factors = [1.0]
        while (np.rint(window * factors[-1]) <= whole).all():
            factors.append(factors[-1] * self.scale_factor)
        scales = np.array(factors[:-1], np.float32)
        sizes = np.rint(scales[:, None] * window.astype(np.float32))
        largest = self.max_size if all(self.max_size) else whole
        within = ((sizes >= self.min_size) & (sizes <= largest)).all(axis=1)
        if within.any() or not scales.size:
            return scales[within]
        return scales[[np.square(sizes - self.min_size).sum(axis=1).argmin()]]


def drawn_places(levels: list[Level], count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Draw `count` window positions uniformly from all the levels of an image pyramid.

    It returns an array of [windows, (row, column)] for each level.
    """
    sizes = np.array([level.window_count for level in levels])
    counts = rng.multinomial(count, sizes / sizes.sum())
    return [
        rng.integers(x.windows.shape[:2], size=(n, 2)) for x, n in zip(levels, counts, strict=True)
    ]


def as_size(name: str, size: Any) -> tuple[int, int]:
    """Check a size that is one number or a width and a height, and return it as a pair."""
    sides = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    for side in sides:
        require_count(name, side, least=0, most=100_000)
    return int(sides[0]), int(sides[1])


def chance_of_visit(rejected_before: Any) -> Any:
    """Compute the chance that OpenCV's sliding-window scan evaluates a window, and not skips it.

    When the first stage rejects a window, the scan skips the next one. `rejected_before[k]` says
    whether that stage would reject the window k + 1 places to the left. The leftmost of those is
    taken to be evaluated with chance ½.
    """
    chance = 0.5
    for rejected in rejected_before[::-1]:
        chance = 1 - chance * rejected
    return chance


def overlaps(these: Boxes, those: Boxes) -> NDArray[np.float64]:
    """Compute the intersection over union of every pair of boxes, as [these, those]."""
    a, b = these[:, None], those[None]
    ends = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    shared = (ends - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(axis=-1)
    return shared / (a[..., 2:].prod(axis=-1) + b[..., 2:].prod(axis=-1) - shared)


def matched(these: Boxes, those: Boxes, least: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
    """Match two sets of boxes one to one, and return for each set a mask of its matched boxes.

    A pair's intersection over union must be at least `least`.
    """
    from scipy.optimize import linear_sum_assignment

    close = overlaps(these, those) >= least
    pairs = np.array(linear_sum_assignment(close, maximize=True))
    first, second = pairs[:, close[*pairs]]
    return np.isin(np.arange(len(these)), first), np.isin(np.arange(len(those)), second)


def _as_boxes(boxes: Any) -> Boxes:
    """Convert OpenCV's rectangles, which may be an empty tuple, to an array of [boxes, 4]."""
    return np.reshape(boxes, (-1, 4)).astype(np.intp)

"""Measure a pruned cascade against the stock one, on held-out photographs.

Both are scanned and timed in OpenCV itself. `prune` returns the result, whose intervals count
photographs as the independent units.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from jaxstop.opencv.cascade.photos import Photo
from jaxstop.opencv.cascade.scan import Boxes, Scan, matched
from jaxstop.stats.groups import influence, standard_error
from jaxstop.stats.intervals import clopper_pearson

_ROUNDS = 2  # the quickest counts
_ENOUGH_PHOTOS, _ENOUGH_BOXES = 30, 1500


class Comparison(NamedTuple):
    """The boxes that pruning kept, lost and added on one photograph, and both scans' times."""

    photo: Photo
    kept: Boxes
    lost: Boxes
    new: Boxes
    seconds: NDArray[np.float64]
    """The time of the stock cascade's scan, and that of the pruned one's."""


class Estimate(NamedTuple):
    """A measured value, with the ends of its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Pruned:
    """The result of `prune`: what the cascade did on photographs that had no part in making it.

    Args:
        kept: The share of the stock cascade's boxes that one of its own overlaps by half. It has a
            `value`, and the `low` and `high` ends of a 95% interval.
        speed_up: The stock cascade's time over its own, with such an interval.
        boxes: How many are "kept", "lost" and "new".
        learned_from: The names of the photographs that it was made from.
        held_out: The names of those that it was measured on.
    """

    kept: Estimate
    """The share of the stock cascade's boxes that one of its own overlaps by half."""
    speed_up: Estimate
    boxes: dict[str, int]
    """How many are `kept`, `lost` and `new`."""
    learned_from: list[str | int] = field(repr=False)
    held_out: list[str | int] = field(repr=False)

    @classmethod
    def of(cls, comparisons: Sequence[Comparison], learned_from: Sequence[Photo]) -> Self:
        """Sum up the comparisons on the held-out photographs."""
        kept, lost, new = np.array([list(map(len, (x.kept, x.lost, x.new))) for x in comparisons]).T
        return cls(
            _share(kept, kept + lost),
            _ratio(*np.transpose([each.seconds for each in comparisons])),
            {"kept": int(kept.sum()), "lost": int(lost.sum()), "new": int(new.sum())},
            [photo.name for photo in learned_from],
            [each.photo.name for each in comparisons],
        )

    def in_words(self) -> str:
        """State the speed-up and the boxes kept, with their intervals, in three lines."""
        return (
            "On {photos} held-out photographs:\n"
            "  it scans {1.value:.2f}× as fast (95%: {1.low:.2f} to {1.high:.2f});\n"
            "  it keeps {kept} of {stock} boxes, or {0.value:.1%} (95%: {0.low:.1%} to "
            "{0.high:.1%}), and adds {new}."
        ).format(
            self.kept,
            self.speed_up,
            photos=len(self.held_out),
            stock=self.boxes["kept"] + self.boxes["lost"],
            **self.boxes,
        )

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as plain data, for JSON."""
        return vars(self) | {"kept": self.kept._asdict(), "speed_up": self.speed_up._asdict()}


def compare(
    classifiers: tuple[Any, Any],
    scan: Scan,
    photos: Sequence[Photo],
    progress: Callable[[float], object],
) -> list[Comparison]:
    """Scan and time photographs with both `classifiers`, stock first, and match their boxes.

    It stops early once it has enough photographs and boxes.
    """
    comparisons: list[Comparison] = []
    for done, photo in enumerate(photos):
        progress(done / len(photos))
        if done >= _ENOUGH_PHOTOS and sum(len(x.kept) for x in comparisons) >= _ENOUGH_BOXES:
            break
        pixels, seconds, found = photo.pixels(), np.full(2, np.inf), {}
        for way in (0, 1) * _ROUNDS:  # in turns, so that both meet the same noise
            start = time.perf_counter()
            found[way] = scan.scaled(photo.factor).detect(classifiers[way], pixels)
            seconds[way] = min(seconds[way], time.perf_counter() - start)
        kept, old = matched(found[0], found[1])
        comparisons.append(
            Comparison(photo, found[0][kept], found[0][~kept], found[1][~old], seconds)
        )
    return comparisons


def _ratio(totals: np.ndarray, sizes: np.ndarray) -> Estimate:
    """Estimate sum(`totals`) / sum(`sizes`) over photographs, with a 95% t interval on its log."""
    from scipy.stats import t

    value = totals.sum() / sizes.sum()
    error = standard_error(influence(totals, sizes), sizes) / value
    factor = np.exp(t.ppf(0.975, len(sizes) - 1) * error)
    return Estimate(float(value), float(value / factor), float(value * factor))


def _share(totals: np.ndarray, sizes: np.ndarray) -> Estimate:
    """Estimate the share sum(`totals`) / sum(`sizes`) of boxes, from counts for each photograph.

    The interval is Clopper-Pearson, with a smaller effective sample if the boxes within a
    photograph are correlated.
    """
    value, count = totals.sum() / sizes.sum(), sizes.sum()
    if (error := standard_error(influence(totals, sizes), sizes)) > 0:
        count = min(count, value * (1 - value) / error**2)
    return Estimate(float(value), *clopper_pearson(value, count).tolist())

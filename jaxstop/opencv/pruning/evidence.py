"""Both cascades on held-out photographs, scanned and timed in OpenCV itself."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from jaxstop.opencv.cascade.photos import Photo
from jaxstop.opencv.cascade.scan import Boxes, Scan, matched
from jaxstop.stats.groups import influence, standard_error

_ROUNDS = 2  # the quickest counts
_ENOUGH_PHOTOS, _ENOUGH_BOXES = 30, 1500


class Comparison(NamedTuple):
    """On one photograph."""

    photo: Photo
    kept: Boxes
    lost: Boxes
    new: Boxes
    seconds: NDArray[np.float64]
    """Of the stock cascade, and of the pruned one."""


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Pruned:
    """What a pruned cascade did on photographs that had no part in making it."""

    kept: Estimate
    """The share of the stock cascade's boxes that one of its own overlaps by half."""
    speed_up: Estimate
    boxes: dict[str, int]
    """How many are `kept`, `lost` and `new`."""
    learned_from: list[str | int] = field(repr=False)
    held_out: list[str | int] = field(repr=False)

    @classmethod
    def of(cls, comparisons: Sequence[Comparison], learned_from: Sequence[Photo]) -> Self:
        kept, lost, new = np.array([list(map(len, (x.kept, x.lost, x.new))) for x in comparisons]).T
        return cls(
            _share(kept, kept + lost),
            _ratio(*np.transpose([each.seconds for each in comparisons])),
            {"kept": int(kept.sum()), "lost": int(lost.sum()), "new": int(new.sum())},
            [photo.name for photo in learned_from],
            [each.photo.name for each in comparisons],
        )

    def in_words(self) -> str:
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
        return vars(self) | {"kept": self.kept._asdict(), "speed_up": self.speed_up._asdict()}


def compare(
    classifiers: tuple[Any, Any],
    scan: Scan,
    photos: Sequence[Photo],
    progress: Callable[[float], object],
) -> list[Comparison]:
    """The stock cascade comes first."""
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
    """Of two sums over photographs. The interval is Student's, on its logarithm."""
    from scipy.stats import t

    value = totals.sum() / sizes.sum()
    error = standard_error(influence(totals, sizes), sizes) / value
    factor = np.exp(t.ppf(0.975, len(sizes) - 1) * error)
    return Estimate(float(value), float(value / factor), float(value * factor))


def _share(totals: np.ndarray, sizes: np.ndarray) -> Estimate:
    """Clopper and Pearson's interval, on fewer boxes if those of a photograph share their fate."""
    from scipy.stats import beta

    value, count = totals.sum() / sizes.sum(), sizes.sum()
    if (error := standard_error(influence(totals, sizes), sizes)) > 0:
        count = min(count, value * (1 - value) / error**2)
    low = beta.ppf(0.025, value * count, (1 - value) * count + 1) if value > 0 else 0
    high = beta.ppf(0.975, value * count + 1, (1 - value) * count) if value < 1 else 1
    return Estimate(float(value), float(low), float(high))

"""Cut negative examples, which are windows of background, from whole photographs.

They go to `cascade_responses`. It builds on `scan`, so they are windows that OpenCV would meet.
"""

import logging
import os
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError, require_count
from jaxstop.opencv.cascade.cascade_file import Cascade
from jaxstop.opencv.cascade.photos import Photos, shuffled_photos
from jaxstop.opencv.cascade.scan import Boxes, Level, Scan, drawn_places, overlaps
from jaxstop.opencv.cascade.stages import stage_runner

_SCAN = Scan(scale_factor=1.25, min_neighbors=1)
_ON_AN_OBJECT = 0.2  # overlap with a detection
_MOST_WINDOWS = 200_000

logger = logging.getLogger(__name__)


def mine_negatives(
    cascade: Cascade,
    photos: Photos,
    count: int,
    *,
    seed: int = 0,
    skip_unreadable: bool = False,
    progress: Callable[[float], object] = lambda share: None,
) -> NDArray[np.uint8]:
    """Cut windows of background from photographs, as negatives to train on.

    Half are drawn evenly, and half are hard ones that pass the first third of the stages. None
    frames anything that the cascade detects. An object that it misses may be among them.

    Args:
        cascade: From `load_cascade`.
        photos: A folder of whole photographs, or arrays.
        count: How many to take, in even shares from the photographs.
        seed: For the draws.
        skip_unreadable: Leave out a folder's unreadable files, instead of refusing them.
        progress: Gets the share done so far.

    Returns:
        [windows, height, width], for `cascade_responses`. Each photograph's lie together.
    """
    require_count("The number of negatives", count, most=_MOST_WINDOWS)
    require_count("seed", seed, least=0)
    rng = np.random.default_rng(seed)
    chosen = shuffled_photos(photos, rng, skip_unreadable)[:count]
    stock, runner = cascade.classifier(), stage_runner(cascade)
    early = cascade.unskipping_classifier(max(len(cascade.threshold) // 3, 1))
    mined = [np.empty((0, *cascade.window), np.uint8)]
    for done, photo in enumerate(chosen):
        progress(done / len(chosen))
        if not (levels := list(_SCAN.levels(pixels := photo.pixels(), cascade.window))):
            continue
        share = -(-(count - sum(map(len, mined))) // (len(chosen) - done))
        objects = _SCAN.detect(stock, pixels)
        deep = [level.accepted(early) for level in levels]
        hard = _beside(objects, levels, deep, rng)[: share // 2]
        even = _beside(objects, levels, drawn_places(levels, 4 * share, rng), rng)
        mined.append(rng.permutation(np.r_[hard, even[~runner.low_contrast(even)]][:share]))
    if not len(windows := np.concatenate(mined)):
        source = photos if isinstance(photos, str | os.PathLike) else "The list"
        raise InputError(
            f"{source} gave no negatives. Give at least one photograph with some contrast, larger "
            f"than the cascade's window of {cascade.window[1]} × {cascade.window[0]}."
        )
    if len(windows) < count:
        logger.warning("The photographs gave only %d of the %d negatives.", len(windows), count)
    return windows


def _beside(
    objects: Boxes, levels: list[Level], places: list[np.ndarray], rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Cut background windows from a photograph's pyramid `levels`, and return them shuffled.

    `places` holds the rows and columns to try at each level. A window that lies on one of the boxes
    in `objects` is dropped.
    """
    clear = [
        level.windows[*at[(overlaps(level.boxes(at), objects) < _ON_AN_OBJECT).all(axis=1)].T]
        for level, at in zip(levels, places, strict=True)
    ]
    return rng.permutation(np.concatenate(clear))


def spread_first(windows: NDArray[np.uint8], count: int) -> NDArray[np.uint8]:
    """Reorder negative examples so that the first `count` are an even sample of them all.

    A sweep takes only the first so many, and those should span all the photographs.
    """
    first = np.linspace(0, len(windows) - 1, min(count, len(windows))).astype(int)
    return np.r_[windows[first], np.delete(windows, first, axis=0)]

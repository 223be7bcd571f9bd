"""`prune`: make a faster cascade from unlabelled photographs, and measure it.

It splits the photographs, surveys those that it learns from, has `calibration` choose the gates and
thresholds, and has `evidence` compare the result with the stock cascade.
"""

import logging
import math
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from jaxstop.errors import InputError, require_count, require_number
from jaxstop.opencv.cascade.cascade_file import Cascade, least_passing
from jaxstop.opencv.cascade.photos import Photo, Photos, shuffled_photos
from jaxstop.opencv.cascade.scan import Scan, Size, as_size
from jaxstop.opencv.pruning.calibration import FOLDS, calibrated_cascade
from jaxstop.opencv.pruning.evidence import Pruned, compare
from jaxstop.opencv.pruning.survey import Survey, Surveyor
from jaxstop.storage.files import PathLike, check_writable, write_atomically

Progress = Callable[[float], object]

_FEWEST_PHOTOS = 9
_VIEWS = 3  # a photograph that is shrunk by a part of the scan's step shows it new windows
_MOST_WINDOWS_FOR_VIEWS = 1e8
_ENOUGH_PHOTOS, _ENOUGH_LOSSES = 20, 30
_LEAST_SPEED_UP = 1.1

logger = logging.getLogger(__name__)


def prune(
    cascade: Cascade,
    photos: Photos,
    out: PathLike,
    *,
    keep: float = 0.97,
    scale_factor: float = 1.1,
    min_neighbors: int = 3,
    min_size: Size = 0,
    max_size: Size = 0,
    picture: PathLike | None = None,
    seed: int = 0,
    skip_unreadable: bool = False,
    progress: Progress = lambda share: None,
) -> Pruned:
    """Make a cascade reject sooner, for the quickest scan that keeps a share of its detections.

    It learns from two thirds of the photographs, and is measured on the rest.

    Args:
        cascade: From `load_cascade`.
        photos: A folder of photographs like those that it will scan, or arrays. It needs no labels.
        out: The XML to write, for stock OpenCV.
        keep: The share of the cascade's detections to keep on average, from 0.5 to 0.999.
        scale_factor: The ratio between a scan's scales, as you give it to `detectMultiScale`.
        min_neighbors: The neighbouring windows that a detection needs, as you give it there.
        min_size: The smallest object: a width and a height, or one number for both. 0 is no limit.
        max_size: The largest object, in the same form.
        picture: A .png, .svg or .pdf in which to draw the held-out boxes.
        seed: For the split and the search.
        skip_unreadable: Leave out a folder's unreadable files, instead of refusing them.
        progress: Gets the share done so far.

    Returns:
        The boxes kept and the speed-up, on the held-out photographs.
    """
    from jaxstop.opencv.pruning.picture import picture_of
    from jaxstop.report.figures import check_figure_path, save_figure

    require_number("`keep`", keep, 0.5, 0.999)
    require_count("seed", seed, least=0)
    sizes = as_size("`min_size`", min_size), as_size("`max_size`", max_size)
    scan, rng = Scan(scale_factor, min_neighbors, *sizes), np.random.default_rng(seed)
    if Path(out).suffix.lower() != ".xml":
        raise InputError(f"{out}: end the name with .xml.")
    check_writable(out)
    if picture is not None:
        check_figure_path(picture)

    def part(start: float, end: float) -> Progress:
        return lambda share: progress(start + share * (end - start))

    chosen = shuffled_photos(photos, rng, skip_unreadable, part(0, 0.02))
    if len(chosen) < _FEWEST_PHOTOS:
        raise InputError(f"There are {len(chosen)} photographs. {_what_is_needed(keep)}")
    held_out, rest = chosen[: len(chosen) // 3], chosen[len(chosen) // 3 :]
    surveys, photo_of = _survey(cascade, scan, rest, keep, rng, part(0.02, 0.55))
    gated, low = calibrated_cascade(cascade, surveys, photo_of, keep, rng, part(0.55, 0.85))
    classifiers = cascade.classifier(), gated.classifier(low)
    comparisons = compare(classifiers, scan, held_out, part(0.85, 1))
    if not any(len(each.kept) + len(each.lost) for each in comparisons):
        raise InputError(
            f"The cascade detects nothing in the {len(held_out)} held-out photographs, so nothing "
            "can be measured. Add photographs that show the object."
        )
    result = Pruned.of(comparisons, [rest[index] for index in np.unique(photo_of)])
    write_atomically(out, gated.xml_passing_from(low))
    if picture is not None:
        save_figure(picture_of(result, comparisons), picture)
    if result.kept.high < keep:
        logger.warning("It keeps less than was asked for. Add photographs, or raise `keep`.")
    if result.speed_up.value < _LEAST_SPEED_UP:
        logger.warning("It is hardly faster than the stock cascade. Try a lower `keep`.")
    return result


def _survey(
    cascade: Cascade,
    scan: Scan,
    photos: Sequence[Photo],
    keep: float,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[list[Survey], np.ndarray]:
    """Scan photographs with a cascade and record their windows, until there are enough detections.

    If one pass gives too few, it scans them again, each shrunk a little. It returns a `Survey` for
    each scan, and the index of each one's photograph.
    """
    surveyor, stock = Surveyor(cascade, scan, rng), least_passing(cascade.threshold)
    enough = np.clip(_ENOUGH_LOSSES / (1 - keep), 600, 4000)
    surveys: list[Survey] = []
    photo_of, found = [], np.zeros(len(photos), int)
    for done, (view, index) in enumerate(product(range(_VIEWS), range(len(photos)))):
        if done == len(photos):
            _require_detections(found, keep)
        plenty = found.sum() >= enough and np.count_nonzero(found) >= _ENOUGH_PHOTOS
        if plenty or (view and sum(x.window_count for x in surveys) > _MOST_WINDOWS_FOR_VIEWS):
            break
        progress(
            max(done / (_VIEWS * len(photos)), min(found.sum() / enough, done / _ENOUGH_PHOTOS, 1))
        )
        if survey := surveyor(photos[index], scan.scale_factor ** (-view / _VIEWS)):
            surveys.append(survey)
            photo_of.append(index)
            found[index] += len(survey.detections(stock))
    return surveys, np.array(photo_of)


def _require_detections(found: np.ndarray, keep: float) -> None:
    """Raise an `InputError` if the photographs have too few detections for pruning to learn from.

    `found` counts each photograph's. Losing a single one must still leave the share `keep`, and
    each fold of the cross-validation needs a photograph that has one.
    """
    if found.sum() < 1 / (1 - keep) - 1e-9 or np.count_nonzero(found) < FOLDS:
        raise InputError(
            f"The cascade makes {found.sum()} detections, in {np.count_nonzero(found)} of the "
            f"{len(found)} photographs that are not held out. {_what_is_needed(keep)}"
        )


def _what_is_needed(keep: float) -> str:
    """Say how many photographs and detections pruning needs, to `keep` this share of detections."""
    needed = math.ceil(1 / (1 - keep) - 1e-9)
    return (
        f"To `keep` {keep:g}, give at least {_FEWEST_PHOTOS} photographs, with about "
        f"{math.ceil(1.5 * needed)} detections: {needed} to learn from, in {FOLDS} photographs or "
        "more. A few hundred do better."
    )

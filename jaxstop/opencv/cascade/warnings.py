"""Warn of signs that a detector will be of no use on whole photographs.

`Detector` calls these when it is compared with the stock cascade, and when it is exported.
"""

import logging

import numpy as np
from numpy.typing import NDArray

from jaxstop.opencv.cascade.cascade_file import Cascade
from jaxstop.opencv.cascade.opencv import opencv
from jaxstop.opencv.cascade.scan import Scan

_REJECTS = "This detector rejects %s. Reward a true positive more, or give a larger overhead."
_SPARE_SHARE, _SPARE_WINDOWS = 0.0005, 20

logger = logging.getLogger(__name__)


def about_decisions(
    label: NDArray[np.int8], accepted: NDArray[np.bool_], stock: NDArray[np.bool_]
) -> None:
    """Warn if a detector accepts no image, or far more negatives than the `stock` cascade does."""
    negatives = label == 0
    if not accepted.any():
        logger.warning(_REJECTS, "every one of these images")
    elif accepted[negatives].sum() > 2 * stock[negatives].sum() + _SPARE_SHARE * negatives.sum():
        logger.warning(
            "This detector accepts %d of %d negatives, and the stock cascade %d. That may suit "
            "crops, but a scan has some 500,000 negatives, and it would flood one with boxes. "
            "For whole photographs, use `jaxstop prune`.",
            *(accepted[negatives].sum(), negatives.sum(), stock[negatives].sum()),
        )


def about_thresholds(cascade: Cascade, low: NDArray[np.float64]) -> None:
    """Warn if a cascade with the stage thresholds `low` would accept no window, or far too many.

    A set of cropped examples cannot show one false positive in a million windows, so this scans a
    synthetic picture.
    """
    if (low > cascade.greatest_sums).any():
        logger.warning(_REJECTS, "every window")
        return
    picture, scan = _clutter(), Scan(min_neighbors=0)  # grouping a flood would take hours
    stock, accepted = (len(scan.detect(cascade.classifier(x), picture)) for x in (None, low))
    if accepted > 3 * stock + _SPARE_WINDOWS:
        logger.warning(
            "This detector would flood a scan with boxes: it accepts %d windows of a picture of "
            "random discs, and the stock cascade %d. Export it with `raise_only`, or use "
            "`jaxstop prune`.",
            *(accepted, stock),
        )


def _clutter() -> NDArray[np.uint8]:
    """Draw a fixed picture of overlapping discs, whose edges are much like a photograph's."""
    cv2, rng, picture = opencv(), np.random.default_rng(0), np.full((360, 480), 128, np.uint8)
    for x, y, grey in rng.integers([480, 360, 256], size=(7000, 3)).tolist():
        cv2.circle(picture, (x, y), int(min(3 / (1 - rng.random()) ** 0.5, 80)), grey, -1)
    return cv2.GaussianBlur(picture, (0, 0), 1)

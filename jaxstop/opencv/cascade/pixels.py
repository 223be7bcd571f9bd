"""Convert arrays of any numeric type, grey or colour, to 8-bit grey images.

Every reader of images ends here, as a cascade takes nothing else. The value that stands for white
is inferred from the type and from the brightest pixel.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError
from jaxstop.opencv.cascade.opencv import opencv

CHANNELS = ((), (1,), (3,), (4,))
"""What may follow an image's height and width."""

_OVERSHOOT = 0.25  # of the range: what cubic resampling may add at either end
_LEAST_USEFUL_PEAK = 20  # nothing darker can have the deviation of 10 that OpenCV asks for


def to_grey(source: str, images: Any) -> Iterator[NDArray[np.uint8]]:
    """Check a sequence of image arrays, and yield each in 8-bit grey.

    The value for white is inferred once for all images of a dtype, so that a dark one stays dark.
    """
    for index, image in enumerate(images):
        shaped = image.ndim >= 2 and image.size and image.shape[2:] in CHANNELS
        if not (shaped and image.dtype.kind in "buif"):
            raise InputError(
                f"{source}: image {index} is {image.dtype}{list(image.shape)}. Give numbers as "
                "[height, width], or [height, width, 3] in RGB order."
            )
    peaks = peaks_by_dtype(images)
    for index, image in enumerate(images):
        yield as_grey(f"{source}: image {index}", image, peaks[image.dtype])


def peaks_by_dtype(images: Iterable[np.ndarray]) -> dict[np.dtype, float]:
    """Find the greatest pixel value among the images of each dtype."""
    peaks: dict[np.dtype, float] = {}
    for image in images:
        peaks[image.dtype] = max(peaks.get(image.dtype, 0), float(image.max()))
    return peaks


def as_grey(name: str, image: np.ndarray, peak: float) -> NDArray[np.uint8]:
    """Convert one image to 8-bit grey, or raise if its values fit no known scale.

    `peak` is the greatest value in all the images that share its scale.
    """
    if image.dtype != np.uint8:
        white = _white(image.dtype, peak)
        shares = image.astype(np.float64) / white
        too_dark = 0 < peak < _LEAST_USEFUL_PEAK and white == 255
        if too_dark or not np.all(np.abs(shares - 0.5) <= 0.5 + _OVERSHOOT):
            raise InputError(
                f"{name} has values from {float(image.min()):g} to {float(image.max()):g}. Scale "
                "them to 0 to 255, or to floats from 0 to 1."
            )
        image = np.rint(255 * shares.clip(0, 1)).astype(np.uint8)
    if image.ndim == 3 and image.shape[2] > 1:
        cv2 = opencv()
        image = cv2.cvtColor(np.ascontiguousarray(image[..., :3]), cv2.COLOR_RGB2GRAY)
    return image.reshape(image.shape[:2])


def _white(dtype: np.dtype, peak: float) -> float:
    """Infer the value that stands for white, from the images' dtype and their greatest value."""
    if dtype.kind in "bf" and peak <= 1 + _OVERSHOOT:
        return 1
    if dtype.kind == "u" and dtype.itemsize == 2:  # cameras fill 8 to 16 of the bits
        return next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits)
    return 255

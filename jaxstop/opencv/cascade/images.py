"""Read images from a folder, a .mat, .npy or .vec file, or memory, as a cascade's windows.

`cascade_responses` and `Detector.classify` take their images through `read_windows`.
"""

import logging
import math
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop._util.floats import as_array
from jaxstop.errors import InputError, check_memory, require_count
from jaxstop.opencv.cascade.folders import ImageFolder
from jaxstop.opencv.cascade.opencv import opencv
from jaxstop.opencv.cascade.pixels import CHANNELS, to_grey
from jaxstop.storage.files import PathLike, read_bytes

Images: TypeAlias = PathLike | Iterable[ArrayLike]

_MOST_VEC_BYTES = 1_000_000_000
_VEC_HEADER = 12
_MOST_STRETCH = 4  # an array whose images would be stretched more is being read on the wrong axis

logger = logging.getLogger(__name__)


def read_windows(
    images: Images, window: tuple[int, int], shift: int = 0, skip_unreadable: bool = False
) -> NDArray[np.uint8]:
    """Read images in grey at a cascade's `window` size, as an array of [images, height, width].

    An image of another size is first moved down by `shift` of its own pixels, and then scaled.
    """
    check_shift(shift)
    if isinstance(images, np.ndarray) and images.ndim > 2 and images.size:
        greys = to_grey("The images", _best_reading("The array", [images], window))
    elif not isinstance(images, str | os.PathLike):
        greys = to_grey("The images", [as_array(image) for image in images])
    elif os.path.isdir(images):
        greys = iter(ImageFolder(images, skip_unreadable))
    elif Path(images).suffix.lower() == ".vec":
        greys = iter(_from_vec(images, window))
    else:
        greys = to_grey(str(images), _best_reading(images, _readings(images), window))
    framed = [_frame(grey, window, shift) for grey in greys]
    return np.array(framed, np.uint8).reshape(-1, *window)


def check_shift(shift: int) -> None:
    """Raise an `InputError` unless `shift` is a whole number of pixels within ±10,000."""
    require_count("shift", shift, least=-10_000, most=10_000)


def _frame(image: NDArray[np.uint8], window: tuple[int, int], shift: int) -> NDArray[np.uint8]:
    """Move an image down by `shift` pixels and scale it to the window, unless it has that size."""
    if image.shape == window:
        return image
    cv2, rows = opencv(), np.clip(np.arange(len(image)) - shift, 0, len(image) - 1)
    return cv2.resize(image[rows], window[::-1], interpolation=cv2.INTER_AREA)


def _from_vec(path: PathLike, window: tuple[int, int]) -> NDArray[np.uint8]:
    """Read the samples of a .vec file, as `opencv_createsamples` writes it.

    The file holds each sample's area but not its shape, which is inferred from the `window`.
    """
    content, pixels = read_bytes(path, _MOST_VEC_BYTES), window[0] * window[1]
    count, area = struct.unpack("<ii", content[:8].ljust(8, b"\0"))
    if min(count, area) < 1 or len(content) < _VEC_HEADER + count * (1 + 2 * area):
        raise InputError(f"{path} is empty, cut short or not from opencv_createsamples.")
    side = math.isqrt(area)
    if area != pixels and not (side**2 == area and window[0] == window[1]):
        raise InputError(
            f"{path} holds samples of {area} pixels, and the cascade's window has {pixels}. "
            f"Make it with -w {window[1]} -h {window[0]}."
        )
    sample = np.dtype(
        [("gap", "u1"), ("pixels", "<i2", window if area == pixels else (side, side))]
    )
    return np.frombuffer(content, sample, count, _VEC_HEADER)["pixels"].astype(np.uint8)


def _read_array(path: PathLike) -> np.ndarray:
    """Load the array of a .npy file, or the one stack of images in a .mat file."""
    suffix = Path(path).suffix.lower()
    if not os.path.isfile(path) or suffix not in (".npy", ".mat"):
        fault = "is none of them" if os.path.exists(path) else "does not exist"
        raise InputError(f"Give a folder of images, a .mat, a .npy or a .vec file: {path} {fault}.")
    try:
        if suffix == ".npy":
            return np.asarray(np.lib.format.open_memmap(path, "r"))
        from scipy.io import loadmat

        variables = loadmat(path)
    except Exception as error:  # the readers raise many kinds on a damaged file
        check_memory(path, error)
        how = "numpy.save" if suffix == ".npy" else "MATLAB's save -v7"
        raise InputError(f"{path} cannot be read ({error}). Save the images with {how}.") from None
    stacks = {name: array for name, array in variables.items() if np.ndim(array) > 2}
    if len(stacks) != 1:
        raise InputError(
            f"{path} must hold one array of [height, width, images], and has {len(stacks)}. "
            "Reshape flattened images, and join a cell array with cat(3, cells{:})."
        )
    return next(iter(stacks.values()))


def _readings(path: PathLike) -> list[np.ndarray]:
    """List the ways to read a file's array as [images, height, width], likeliest first.

    NumPy users put the images on the first axis, and MATLAB users on the last.
    """
    array = _read_array(path)
    if array.ndim not in (3, 4) or array.size == 0:
        raise InputError(f"{path} has shape {array.shape}. Save [images, height, width].")
    readings = [array, np.moveaxis(array, -1, 0)]
    return readings if Path(path).suffix.lower() == ".npy" else readings[::-1]


def _best_reading(
    source: PathLike, readings: list[np.ndarray], window: tuple[int, int]
) -> np.ndarray:
    """Choose the axis order in which an array's images have most nearly the `window`'s shape.

    `readings` holds the array in each possible order, as [images, height, width].
    """

    def stretch(images: np.ndarray) -> float:
        ratio = images.shape[1] * window[1] / (images.shape[2] * window[0])
        return max(ratio, 1 / ratio) if images.shape[3:] in CHANNELS else np.inf

    best = min(readings, key=stretch)
    if stretch(best) > _MOST_STRETCH:
        raise InputError(
            f"{source} holds no images shaped like the cascade's window, {window[0]} high and "
            f"{window[1]} wide. Give [images, height, width]."
        )
    if best is not readings[0]:
        logger.warning("%s: read as %d images, %d high and %d wide.", source, *best.shape[:3])
    return best

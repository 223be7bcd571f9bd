"""Read a folder of images, one at a time.

`images` reads crops through this, and `photos` whole photographs. OpenCV decodes the files.
"""

import logging
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError, check_memory
from jaxstop.opencv.cascade.opencv import opencv
from jaxstop.opencv.cascade.pixels import as_grey, peaks_by_dtype
from jaxstop.storage.files import PathLike, read_bytes

_MOST_BYTES = 1_000_000_000
_IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".avif", ".heic"),
}

logger = logging.getLogger(__name__)


class ImageFolder:
    """The image files under a folder, which iterate as 8-bit grey arrays in order of path."""

    def __init__(self, folder: PathLike, skip_unreadable: bool) -> None:
        visible = list(_visible_files(Path(folder), set()))
        if others := [path for path in visible if path.suffix.lower() not in _IMAGE_SUFFIXES]:
            logger.warning(
                "Left out %d file(s) not named as images, like %s.", len(others), others[0]
            )
        self.paths = [path for path in visible if path.suffix.lower() in _IMAGE_SUFFIXES]
        self._folder, self._skip_unreadable = folder, skip_unreadable
        # Only images of more than 8 bits need a second pass, for the scale that they share.
        self._peaks = cache(
            lambda: peaks_by_dtype(x for x in map(_decode, self.paths) if x is not None)
        )

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        found = False
        for grey in map(self.read, self.paths):
            if grey is not None:
                found = True
                yield grey
        if not found:
            raise InputError(
                f"{self._folder} holds no readable image. Put PNG, JPEG or similar files there."
            )

    def read(self, path: Path) -> NDArray[np.uint8] | None:
        """Read one file as 8-bit grey, or return None if it is unreadable and may be skipped."""
        if (image := _decode(path)) is not None:
            peak = 255 if image.dtype == np.uint8 else self._peaks()[image.dtype]
            return as_grey(str(path), image, peak)
        if not self._skip_unreadable:
            raise InputError(
                f"{path} is not a readable image. Remove it, or use `skip_unreadable`."
            )
        logger.warning("Skipped %s, which is not a readable image.", path)
        return None


def _visible_files(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the files under a folder by path, except hidden ones. Links are followed once."""
    visited.add(folder.resolve())
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Give a folder that you can read.") from error
    for path in paths:
        if not path.is_dir():
            yield path
        elif path.resolve() not in visited:
            yield from _visible_files(path, visited)


def _decode(path: Path) -> np.ndarray | None:
    """Decode an image file as grey or RGB at its full bit depth, or return None if that fails."""
    cv2 = opencv()
    try:
        content = np.frombuffer(read_bytes(path, _MOST_BYTES), np.uint8)
        image = cv2.imdecode(content, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except (InputError, cv2.error) as error:
        check_memory(path, error)
        return None
    return image if image is None or image.ndim == 2 else image[..., 2::-1]

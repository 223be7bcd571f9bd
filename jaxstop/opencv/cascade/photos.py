"""Load whole photographs when they are needed, at a size that a scan has memory for.

`mine_negatives` and `prune` take their photographs through `shuffled_photos`.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop._util.floats import as_array
from jaxstop.errors import InputError
from jaxstop.opencv.cascade.folders import ImageFolder
from jaxstop.opencv.cascade.opencv import opencv
from jaxstop.opencv.cascade.pixels import to_grey
from jaxstop.storage.files import PathLike

Photos: TypeAlias = PathLike | Iterable[ArrayLike]

_MOST_PIXELS = 4_000_000  # OpenCV holds every scale at once, in some 60 bytes a pixel
_MOST_PHOTOS = 1000

logger = logging.getLogger(__name__)


class Photo(NamedTuple):
    """One photograph, which is loaded each time that its pixels are needed."""

    name: str | int
    """Its path in the folder, or its index."""
    factor: float
    """The scale, at most 1, at which it is scanned."""
    load: Callable[[], NDArray[np.uint8]]

    def pixels(self, factor: float = 1.0) -> NDArray[np.uint8]:
        """Load it in grey, at its own scale times this further `factor`."""
        cv2, grey = opencv(), self.load()
        size = np.rint(np.multiply(grey.shape[::-1], self.factor * factor)).astype(int).clip(1)
        how = cv2.INTER_AREA if self.factor < 1 else cv2.INTER_LINEAR
        return cv2.resize(grey, size.tolist(), interpolation=how)


def shuffled_photos(
    photos: Photos,
    rng: np.random.Generator,
    skip_unreadable: bool = False,
    progress: Callable[[float], object] = lambda share: None,
) -> list[Photo]:
    """Return up to 1,000 distinct photographs from a folder or arrays, in a random order.

    Each is read now, so that a bad one is named before any work, and a copy counts once.
    """
    loaders = list(_loaders(photos, skip_unreadable).items())
    if len(loaders) > _MOST_PHOTOS:
        logger.warning("Took %d of the %d photographs, at random.", _MOST_PHOTOS, len(loaders))
    chosen, distinct, readable = rng.permutation(len(loaders))[:_MOST_PHOTOS], {}, 0
    for done, (name, load) in enumerate(loaders[index] for index in chosen):
        progress(done / len(chosen))
        if (grey := load()) is not None:
            readable += 1
            factor = min((_MOST_PIXELS / grey.size) ** 0.5, 1)
            distinct[hashlib.sha256(grey.tobytes()).digest()] = Photo(name, factor, load)
    if copies := readable - len(distinct):
        logger.warning("Left out %d photograph(s) that are copies of others.", copies)
    if large := sum(photo.factor < 1 for photo in distinct.values()):
        logger.warning("Shrank %d photograph(s) to %g megapixels.", large, _MOST_PIXELS / 1e6)
    return list(distinct.values())


def _loaders(photos: Photos, skip_unreadable: bool) -> dict[str | int, Callable]:
    """Make a function that loads each photograph, by its path in the folder or its index."""
    if not isinstance(photos, str | os.PathLike):
        greys = to_grey("The photographs", [as_array(photo) for photo in photos])
        return {index: lambda grey=grey: grey for index, grey in enumerate(greys)}
    if not os.path.isdir(photos):
        fault = "is not one" if os.path.exists(photos) else "does not exist"
        raise InputError(f"Give a folder of photographs: {photos} {fault}.")
    folder = ImageFolder(photos, skip_unreadable)
    return {os.path.relpath(path, photos): partial(folder.read, path) for path in folder.paths}

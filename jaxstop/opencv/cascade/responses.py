"""Compute every stage's sum on every labelled image, and cache them in a file.

These sums are the *responses*. With them, `CascadeProblem` and `Detector` can try any thresholds
without running OpenCV again.
"""

import hashlib
import io
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError, check_memory
from jaxstop.opencv.cascade.cascade_file import Cascade, least_passing
from jaxstop.opencv.cascade.images import Images, read_windows
from jaxstop.opencv.cascade.opencv import opencv
from jaxstop.opencv.cascade.stages import stage_runner
from jaxstop.storage.files import PathLike, check_writable, read_bytes, write_atomically

_VERSION = 1
_FEW_FOUND = 0.1
_MOST_BYTES = 4_000_000_000

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Responses:
    """The sum of each stage of a cascade on each labelled image, positives first.

    Get one from `cascade_responses` or `load_responses`. Index it to take some of the images.

    Args:
        responses: [images, stages], the sums.
        label: [images], 1 for a positive and 0 for a negative.
        low_contrast: [images], whether OpenCV rejects it before any stage.
        threshold: [stages], the cascade's own thresholds.
        cost: [stages], the number of weak classifiers.
        cascade: The SHA-256 of the cascade's XML.
        shift: How the images were framed, as in `cascade_responses`.
        key: The SHA-256 of all that the responses depend on.
        cached: Whether they were read from a file.
    """

    responses: NDArray[np.float64]
    """[images, stages]: each stage's sum, or 0 where `low_contrast`."""
    label: NDArray[np.int8]
    """[images]: 1 for a positive."""
    low_contrast: NDArray[np.bool_]
    """[images]: rejected by OpenCV before any stage."""
    threshold: NDArray[np.float64]
    """[stages]: the thresholds in the cascade's XML."""
    cost: NDArray[np.float64]
    """[stages]: the number of weak classifiers."""
    cascade: str
    """The SHA-256 of the cascade's XML."""
    shift: int
    """How many pixels higher the images that were scaled were framed."""
    key: str
    """The SHA-256 of all that the responses depend on."""
    cached: bool = False
    """Whether they were read from a file."""

    def __getitem__(self, images: Any) -> Self:
        images = [images] if isinstance(images, Integral) else images
        by_image = ("responses", "label", "low_contrast")
        return replace(self, **{name: getattr(self, name)[images] for name in by_image})


_STORED = [field.name for field in fields(Responses) if field.name != "cached"]


def cascade_responses(
    cascade: Cascade,
    positives: Images,
    negatives: Images,
    *,
    cache: PathLike | None = None,
    shift: int = 0,
    skip_unreadable: bool = False,
    progress: Callable[[float], object] = lambda share: None,
) -> Responses:
    """Run every stage on every image, or read the result from `cache` if it is still right.

    Args:
        cascade: From `load_cascade`.
        positives: A folder, a .mat, .npy or .vec file, or arrays. Images not of the window's size
            are scaled to it.
        negatives: Images without the object, in any of those forms.
        cache: An .npz file. It is rebuilt if it is damaged, or if anything that it depends on has
            changed.
        shift: How many of its own pixels higher to frame an image that is scaled.
        skip_unreadable: Leave out a folder's unreadable files, instead of refusing them.
        progress: Gets the share done so far.

    Returns:
        The responses, positives first.
    """
    if cache is not None:
        _check_cache_path(cache)
    parts = [
        read_windows(x, cascade.window, shift, skip_unreadable) for x in (positives, negatives)
    ]
    windows = np.concatenate(parts)
    label = np.repeat(np.array([1, 0], np.int8), [len(part) for part in parts])
    key = _digest(windows, label, cascade.digest, shift, opencv().__version__)
    if cache is not None:
        with suppress(InputError):
            if (stored := load_responses(cache)).key == key:
                return _with_warnings(stored)

    runner, stages = stage_runner(cascade), len(cascade.threshold)
    low_contrast = runner.low_contrast(windows)
    sums, usable = np.zeros((len(windows), stages)), windows[~low_contrast]
    for stage in range(stages):
        sums[~low_contrast, stage] = runner.sums(stage, usable)
        progress((stage + 1) / stages)
    result = Responses(
        sums, label, low_contrast, cascade.threshold, cascade.cost, cascade.digest, shift, key
    )
    if cache is not None:
        arrays, content = {name: getattr(result, name) for name in _STORED}, io.BytesIO()
        np.savez(content, version=_VERSION, checksum=_digest(*arrays.values()), **arrays)
        write_atomically(cache, content.getvalue())
    return _with_warnings(result)


def _with_warnings(result: Responses) -> Responses:
    """Return a cascade's stage sums on labelled images, after warning if the positives look wrong.

    They do if most have too little contrast for OpenCV, or if the unmodified cascade accepts few.
    """
    positives = result[result.label == 1]
    count, passed = len(positives.label), positives.responses >= least_passing(result.threshold)
    if 2 * positives.low_contrast.sum() > count:
        logger.warning("Most positives are too flat for OpenCV. Check their range of values.")
    elif (found := (passed.all(axis=1) & ~positives.low_contrast).sum()) < _FEW_FOUND * count:
        logger.warning(
            "The stock cascade accepts only %d of the %d positives. Check that it is for this "
            "object, and that they are framed as it expects: `shift` moves the frame.",
            *(found, count),
        )
    return result


def load_responses(path: PathLike) -> Responses:
    """Read cached responses.

    Args:
        path: A file that `cascade_responses` or `jaxstop cascade` wrote.

    Returns:
        The responses.
    """
    content = read_bytes(path, _MOST_BYTES)
    damaged = InputError(f"{path} is damaged, or holds no responses. Run `jaxstop cascade` again.")
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            stored = dict(file)
        version = int(stored["version"])
    except Exception as error:  # zipfile, zlib and NumPy raise many kinds
        check_memory(path, error)
        raise damaged from None
    if version > _VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade jaxstop.")
    if str(stored.get("checksum")) != _digest(*(stored.get(name, "missing") for name in _STORED)):
        raise damaged
    values = {name: stored[name] if stored[name].ndim else stored[name].item() for name in _STORED}
    return Responses(**values, cached=True)


def _check_cache_path(path: PathLike) -> None:
    """Raise unless the path is a writable .npz that holds no other arrays, which would be lost."""
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"{path}: end the name with .npz.")
    check_writable(path)
    with suppress(OSError, BadZipFile, NotImplementedError, UnicodeError), ZipFile(path) as archive:
        names = {Path(name).stem for name in archive.namelist()}
        if names and names.isdisjoint({"responses", "low_contrast", "checksum"}):
            raise InputError(f"{path} holds other arrays, which would be lost. Use another name.")


def _digest(*values: Any) -> str:
    """Compute the SHA-256 of some values as arrays, with their types and shapes."""
    digest = hashlib.sha256()
    for value in map(np.asarray, values):
        digest.update(f"{value.dtype.str}{value.shape}".encode() + value.tobytes())
    return digest.hexdigest()

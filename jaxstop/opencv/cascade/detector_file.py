"""Save and load a `Detector`, as versioned JSON.

`docs/formats.md` describes the file. It holds the thresholds and the hash of its cascade, but not
the cascade itself.
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from jaxstop.opencv.cascade.detector import Detector
from jaxstop.opencv.cascade.images import check_shift
from jaxstop.storage.documents import DocumentFormat
from jaxstop.storage.files import PathLike, write_atomically
from jaxstop.storage.records import as_record
from jaxstop.storage.trees import read_arrays

_FORMAT = DocumentFormat("jaxstop-detector", 1, "a detector file", "`save_detector`")


class _DetectorFile(Struct):
    """The fields of a detector file, with the types that they must have."""

    low: Annotated[list[float], Meta(min_length=1, max_length=10_000)]
    high: list[float]
    weights: list[list[float]]
    cascade: str
    shift: int


def save_detector(detector: Detector, path: PathLike) -> None:
    """Write a detector file atomically. What `load_detector` would refuse is not written.

    Args:
        detector: Learned, calibrated or stock.
        path: Where to write it.
    """
    fields = {name: np.asarray(value).tolist() for name, value in vars(detector).items()}
    write_atomically(path, _FORMAT.encode(vars(_from_document(fields))))


def load_detector(path: PathLike) -> Detector:
    """Read a detector file.

    Args:
        path: A file that `save_detector` or a sweep wrote.

    Returns:
        The detector.
    """
    return _FORMAT.read(path, _from_document)


def is_detector_file(path: PathLike) -> bool:
    """Tell whether a file is in the format of a detector file."""
    return _FORMAT.is_format_of(path)


def _from_document(document: dict[str, Any]) -> Detector:
    """Check the fields and shapes of a parsed detector file, and build its `Detector`."""
    stored = as_record(document, _DetectorFile)
    check_shift(stored.shift)
    row = np.empty(len(stored.low))
    like = {"low": row, "high": row, "weights": np.empty(2 * row.shape)}
    return Detector(**read_arrays("", document, like), cascade=stored.cascade, shift=stored.shift)

"""Reading a trace table's columns of labels: categories and segments."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxstop.errors import InputError
from jaxstop.features.labels import code_of, label_of
from jaxstop.io.formats.sheet import Sheet, plain_id
from jaxstop.traces.table import MOST_SEGMENTS

MOST_CATEGORIES = 10_000


def read_category(sheet: Sheet, column: str) -> tuple[NDArray[np.float64], tuple[str, ...]]:
    """Read a categorical column as each row's code, and the sorted labels that the codes index.

    An empty cell's code is NaN.
    """
    return _coded(_encoded(sheet, column, MOST_CATEGORIES, "categories"))


def read_segments(sheet: Sheet, column: str) -> tuple[NDArray[np.str_], NDArray[np.intp]]:
    """Return a column's distinct labels, sorted, and the index among them of each row's label."""
    encoded = _encoded(sheet, column, MOST_SEGMENTS, "segments")
    labels, places = np.unique(
        list(map(plain_id, encoded.dictionary.to_pylist())), return_inverse=True
    )
    return labels, places[encoded.indices.to_numpy()]


def _encoded(sheet: Sheet, column: str, most: int, kind: str) -> pa.DictionaryArray:
    """Dictionary-encode a column, and refuse it if it has more than `most` distinct values."""
    encoded = sheet.text(column).dictionary_encode()
    if len(encoded.dictionary) > most:
        raise InputError(
            f"{sheet.source}: {sheet.names[column]!r} passes the limit of {most:,} {kind}. Merge "
            "the rare ones, or put its numbers into a few bands."
        )
    return encoded


def _coded(encoded: pa.DictionaryArray) -> tuple[NDArray[np.float64], tuple[str, ...]]:
    """Turn a dictionary-encoded column into each row's code, and the sorted labels they index.

    Labels are normalised as a deployed policy normalises them, so both give a label one code.
    """
    cells = encoded.dictionary.to_pylist()
    labels = tuple(sorted({label for label in map(label_of, cells) if label is not None}))
    codes = {label: code for code, label in enumerate(labels)}
    return np.array([code_of(cell, codes) for cell in cells])[encoded.indices.to_numpy()], labels

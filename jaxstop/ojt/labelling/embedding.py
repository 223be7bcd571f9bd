"""Turn a table's rows into points, with every column on one scale.

The agent compares rows by Euclidean distance, so numbers are standardised and categories are
one-hot encoded. `table` builds the embedding, and `Session` reads points from it.
"""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxstop.errors import InputError
from jaxstop.io.formats.numbers import holds_numbers, look_missing, read_numbers
from jaxstop.io.formats.sheet import Sheet, category_key, is_index

logger = logging.getLogger(__name__)

MOST_CATEGORIES = 32
_FEW_VALUES = 12
_ID_NAME = re.compile(r"(?i:(.*[_ .-])?(id|uuid|guid|index|row))|.*[a-z]I[dD]")


class Embedding(NamedTuple):
    """A table's numeric and categorical columns, ready to turn any rows into feature vectors.

    The vectors are made a few rows at a time, because one-hot categories make them much wider.
    """

    numbers: list[np.ndarray]
    """Standardised, with the median for a gap."""
    categories: list[np.ndarray]
    """Codes from the commonest down. All the rarest share `MOST_CATEGORIES`."""
    widths: list[int]

    @property
    def features(self) -> int:
        """The number of coordinates of a point."""
        return len(self.numbers) + sum(self.widths)

    def points(self, rows: np.ndarray | Sequence[int]) -> np.ndarray:
        """Make the points of these rows, as an array of [rows, features]."""
        # Two categories are √2 apart, as two standardised numbers are on average.
        one_hot = (
            codes[rows][:, None] == np.arange(width)
            for codes, width in zip(self.categories, self.widths, strict=True)
        )
        return np.column_stack([*(values[rows] for values in self.numbers), *one_hot]).astype(float)


def embed(sheet: Sheet, columns: Sequence[str], *, chosen: bool) -> Embedding:
    """Read each of a table's `columns` as numbers or as categories, and put them on one scale.

    Unless the user has `chosen` the columns, ids and free text are left out, as they only tell rows
    apart.
    """
    numeric, categories, unused = [], [], []
    for name in columns:
        cells = sheet.text(name)
        distinct = pc.count_distinct(cells).as_py()
        # Yes, no and maybe are categories. A long column of numbers with one word has a fault.
        is_numeric = holds_numbers(sheet, name, 1 if distinct <= _FEW_VALUES else 0.5)
        is_id = is_index(name) or (_ID_NAME.fullmatch(sheet.names[name]) and distinct == len(cells))
        is_prose = not is_numeric and distinct > max(_FEW_VALUES, len(cells) / 2)
        if not chosen and (is_id or is_prose):
            unused.append(sheet.names[name])
        elif is_numeric:
            numeric.append(name)
        elif distinct > 1:
            if holds_numbers(sheet, name):
                logger.warning(
                    "%r holds some text, so it is read as categories.", sheet.names[name]
                )
            categories.append(_codes(sheet, name))
    read = read_numbers(sheet, (), numeric, ". To leave the column out, name it with --ignore")
    if gapped := [name for name in numeric if np.isnan(read[name]).any()]:
        name, row = sheet.names[gapped[0]], sheet.rows[np.isnan(read[gapped[0]]).argmax()]
        logger.warning("A missing number, as %r in row %d, counts as the median.", name, row)
    numbers = []
    for name in numeric:
        values = np.where(np.isnan(read[name]), np.nanmedian(read[name]), read[name])
        if not chosen and len(values) > _FEW_VALUES and (np.diff(values) == 1).all():
            unused.append(sheet.names[name])
        elif np.ptp(values) > 0:
            values = (values - values.mean()) / np.ptp(values)
            numbers.append(values / values.std())
    if not numbers and not categories:
        raise InputError(
            f"{sheet.source} has no column of numbers or of categories that varies. Ids and free "
            "text cannot be compared: add columns that describe the rows, such as an embedding."
        )
    if unused:
        logger.warning(
            "Shown but not compared, as ids or free text: %s.", ", ".join(map(repr, unused))
        )
    return Embedding(numbers, categories, [int(codes.max()) + 1 for codes in categories])


def _codes(sheet: Sheet, name: str) -> np.ndarray:
    """Code a column's categories by falling frequency, with one code for all the rarest."""
    spellings = sheet.text(name).dictionary_encode()
    keys = pa.array(map(category_key, spellings.dictionary.to_pylist()), pa.large_string())
    keys = pc.if_else(look_missing(spellings.dictionary), "", keys)
    codes = keys.dictionary_encode().indices.take(spellings.indices)
    rank = np.argsort(np.argsort(-np.bincount(codes.to_numpy()), kind="stable"))
    return np.minimum(rank, MOST_CATEGORIES).astype(np.int8)[codes.to_numpy()]

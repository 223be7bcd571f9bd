"""`Sheet`: the named columns that every kind of table is read into.

A sheet remembers where each row was in its file, so that any later error can point there. `Wanted`
tells a reader which columns to keep.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jaxstop.errors import InputError

MOST_BYTES = 1_000_000_000
MOST_ROWS = 10_000_000
MOST_COLUMNS = 1_005
MOST_CELLS = 200_000_000
_INDEX_COLUMN = re.compile(r"(unnamed: \d+(\.\d+)?|__index_level_\d+__)?")
# Marks of no width, and the full-width forms of ASCII that East Asian keyboards type.
_LOOK_ALIKES = {0x200B: None, 0xFEFF: None} | {0xFEE0 + code: code for code in range(0x21, 0x7F)}


def canonical(name: str) -> str:
    """Return the form in which column names are compared: in lower case, with single spaces."""
    return " ".join(name.split()).casefold()


def plain_id(text: str) -> str:
    """Normalise an id's spacing and Unicode form, and turn "7.0" into "7".

    Otherwise two spellings of one group's id could put it on both sides of a train-test split.
    """
    visible = text if text.isascii() else text.translate(_LOOK_ALIKES)
    return re.sub(r"^(\d+)\.0$", r"\1", " ".join(normalize("NFC", visible).split()))


def category_key(text: str) -> str:
    """Give one key to labels that differ only in case, spacing, encoding or a final full stop."""
    return re.sub(r"(?<=\w)\.$", "", plain_id(text).casefold())


def is_index(name: str) -> bool:
    """Tell whether a canonical name is empty, or one that pandas gives to a saved index."""
    return bool(_INDEX_COLUMN.fullmatch(name))


@dataclass(frozen=True)
class Sheet:
    """A table as read from any source: its columns by normalised name, and its row numbers.

    The row numbers are those of the source, so that an error can point there.
    """

    source: str
    names: dict[str, str]
    """From each column's canonical name to its spelling in the source."""
    columns: dict[str, pa.Array]
    """By canonical name: trimmed text or, where the source has types, numbers."""
    rows: NDArray[np.intp]
    """Each row's number: in a text file, as a spreadsheet shows it."""
    delimiter: str | None = None
    stages: NDArray[np.object_] | None = None
    """If the source is wide, so that a row there is several here: the name of each one's stage."""

    def text(self, column: str) -> pa.Array:
        """Return a column as text, in which a missing value is empty."""
        return pc.cast(self.columns[column], pa.large_string()).fill_null("")

    def under(self, sources: Mapping[str, str]) -> "Sheet":
        """Keep only some columns, under new keys. `sources` maps each new key to the old one."""
        return replace(
            self,
            names={key: self.names[name] for key, name in sources.items()},
            columns={key: self.columns[name] for key, name in sources.items()},
        )

    def sliced(self, start: int, end: int | None) -> "Sheet":
        """Keep the rows from `start` up to `end`."""
        columns = {name: cells[start:end] for name, cells in self.columns.items()}
        stages = None if self.stages is None else self.stages[start:end]
        return replace(self, columns=columns, rows=self.rows[start:end], stages=stages)

    def where(self, kept: NDArray[np.bool_]) -> "Sheet":
        """Keep the rows that are marked."""
        columns = {name: cells.filter(kept) for name, cells in self.columns.items()}
        stages = None if self.stages is None else self.stages[kept]
        return replace(self, columns=columns, rows=self.rows[kept], stages=stages)

    def error(self, index: int, message: str) -> InputError:
        """Make an error whose message begins with the file and the row at this index."""
        stage = "" if self.stages is None else f", stage {self.stages[index]!r}"
        return InputError(f"{self.source}, row {self.rows[index]}{stage}: {message}")

    def refuse(self, column: str, wrong: NDArray[np.bool_], fault: str) -> None:
        """Raise for the first `wrong` cell, if there is one, with `fault` after its value."""
        if wrong.any():
            index = int(wrong.argmax())
            raise self.error(index, f"{self.names[column]} is {self.quote(column, index)}{fault}")

    def quote(self, column: str, index: int) -> str:
        """Quote a cell for a message, cut short if it is long."""
        text = self.text(column)[index].as_py()
        return repr(text if len(text) <= 40 else text[:40] + "…") if text else "empty"


class Wanted(NamedTuple):
    """The names of the columns to read from a file, which also serve to find its header row."""

    required: Sequence[str]
    optional: Sequence[str] | None = None
    """None stands for all the others."""
    advice: Callable[[Sequence[str]], str] = lambda header: ""
    """For a header that lacks a required one."""
    whole: bool = False
    """Whether to keep what holds no features: lists, and nameless columns such as an index."""
    usual: Sequence[str] = ()
    """Where none is required, names by which to know the header."""
    stand_ins: Mapping[str, str] = {}
    """For a required column, another that will do in its place."""

    def missing(self, header: Sequence[str]) -> list[str]:
        """List the required columns that a header lacks."""
        present = set(map(canonical, header))
        present |= {name for name, other in self.stand_ins.items() if canonical(other) in present}
        return [name for name in self.required if canonical(name) not in present]

    def positions(self, place: str, header: Sequence[str]) -> dict[str, int]:
        """Give the position in a header of each column to keep, or say which is missing."""
        names = list(map(canonical, header))
        if absent := self.missing(header):
            near = get_close_matches(canonical(absent[0]), names[:MOST_COLUMNS], n=1, cutoff=0.7)
            hint = f" (there is {near[0]!r})" if near else ""
            raise InputError(
                f"{place}: no column is named {' or '.join(absent)}{hint}. The table needs the "
                f"columns {', '.join(self.required)}.{self.advice(header)}"
            )
        kept = {canonical(name) for name in (*self.required, *(self.optional or ()))}
        named: dict[str, int] = {}
        for position, name in enumerate(names):
            if name in named:
                raise InputError(f"{place}: two columns are named {name!r}. Rename or remove one.")
            if name in kept or (self.optional is None and (self.whole or not is_index(name))):
                named[name] = position
        check_size(place, 0, len(named))
        return named


def check_size(place: str, rows: int, columns: int) -> None:
    """Refuse a table that passes the limit on rows, on columns or on cells."""
    if rows > MOST_ROWS:
        raise InputError(f"{place} passes the limit of {MOST_ROWS:,} rows. Give a sample of it.")
    if columns > MOST_COLUMNS:
        raise InputError(
            f"{place} passes the limit of {MOST_COLUMNS:,} columns. Name the features to use."
        )
    if rows * columns > MOST_CELLS:
        raise InputError(
            f"{place} passes the limit of {MOST_CELLS:,} cells. Give a sample of it, or name the "
            "features to use."
        )

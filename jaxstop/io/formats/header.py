"""Finding the row of column names in delimited text, and its delimiter.

People put titles above a table, so the header need not be the first row. It is known by the names
that are wanted or, where none are, by the shape of the rows below it.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from jaxstop.errors import InputError
from jaxstop.io.formats.cells import QuotingError, split_cells
from jaxstop.io.formats.sheet import Wanted

logger = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
LINES_SEARCHED = 50
_NO_NAME = {"", "-", "?", "na", "n/a", "nan", "null", "none"}
_NUMBER = re.compile(r"(-|\+(?=\d*[.,]))?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_WITH_PLUS = re.compile(r"\+\d{1,6}")  # a longer one is a telephone's, and must keep its +


class Header(NamedTuple):
    """The row of column names: its number from 1, its delimiter and its cells."""

    row: int
    last_line: int
    """A quoted name may hold line breaks."""
    delimiter: str
    cells: list[str]


def as_spreadsheet_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    is_number = _NUMBER.fullmatch(cell) or _WITH_PLUS.fullmatch(cell)
    return f"'{cell}" if _FORMULA.match(cell) and not is_number else cell


def from_spreadsheet_text(cell: str) -> str:
    """Take off the apostrophe that `as_spreadsheet_text` adds."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def filled_width(cells: Sequence[str]) -> int:
    """Count a row's cells up to its last filled one."""
    return max((place for place, cell in enumerate(cells, start=1) if cell.strip()), default=0)


def find_header(path: str, lines: Iterable[str], wanted: Wanted, delimiters: str) -> Header:
    """Find the row of column names in CSV or TSV text, which may have titles above it.

    It is the first row that has the most of the required names. If none is required, it is found by
    the usual names, or else as the first row that is as wide as the table.
    """
    start = list(islice(lines, LINES_SEARCHED))
    if not any(line.strip(DELIMITERS + ' "\r\n\xa0') for line in start):
        needs = f"the columns {', '.join(wanted.required)}" if wanted.required else "some rows"
        raise InputError(f"{path} is empty. It needs {needs}.")
    sought = Wanted(wanted.required or wanted.usual, stand_ins=wanted.stand_ins)
    found = _by_names(start, sought, delimiters) if sought.required else None
    if found is None or (not wanted.required and sought.missing(found.cells) == [*wanted.usual]):
        found = _by_shape(path, start, delimiters)
    names = list(map(from_spreadsheet_text, found.cells))
    if wanted.whole:
        names = [name if name.strip() else f"Unnamed: {place}" for place, name in enumerate(names)]
    else:
        names = [" ".join(name.split()) if {"\n", "\r"} & set(name) else name for name in names]
    return found._replace(cells=names)


def _by_names(lines: list[str], wanted: Wanted, delimiters: str) -> Header:
    """Find the header and delimiter, as the line and split that lack the fewest wanted names."""

    def guess(row: int, delimiter: str) -> Header:
        reader = split_cells(lines[row - 1 :], delimiter, strict=True)
        try:
            cells = next(reader)
        except QuotingError:  # a stray quote must not swallow the rows below
            return Header(row, row, delimiter, next(split_cells([lines[row - 1]], delimiter)))
        return Header(row, row - 1 + reader.line_num, delimiter, cells)

    def faults(header: Header) -> tuple[int, bool]:
        missing = wanted.missing(list(map(from_spreadsheet_text, header.cells)))
        return len(missing), bool(missing) and filled_width(header.cells) < 2

    filled = [row for row, line in enumerate(lines, start=1) if line.strip()]
    return min((guess(row, delimiter) for row in filled for delimiter in delimiters), key=faults)


def _by_shape(path: str, lines: list[str], delimiters: str) -> Header:
    """Find the header and the delimiter from the rows' widths, and from which cells are numbers."""

    def split(delimiter: str) -> list[Header]:
        reader = split_cells(lines, delimiter)
        rows = [Header(n, reader.line_num, delimiter, cells) for n, cells in enumerate(reader, 1)]
        return [row for row in rows if filled_width(row.cells)]

    def regularity(rows: list[Header]) -> tuple[bool, int, int]:
        ((width, count),) = Counter(len(cells) for *_, cells in rows).most_common(1) or [(0, 0)]
        return width > 1, count, width

    rows = max(map(split, delimiters), key=regularity)
    widths = sorted(filled_width(cells) for *_, cells in rows)
    # A row with a stray cell or two must not pass for the header.
    usual = min(widths[len(widths) // 2], regularity(rows)[2] if len(rows) > 2 else widths[0])
    table = [cells for *_, cells in rows]
    numeric = _numeric_columns(table)
    place = _header_place(table, usual, numeric)
    row, *_, cells = rows[place]
    if _reads_as_data(cells, numeric):
        raise InputError(
            f"{path}, row {row}: it holds numbers, where the columns' names should be. Add a row "
            "of names above it."
        )
    if place:
        logger.warning("Row %d is taken as the header, and what is above it as a title.", row)
    return rows[place]._replace(cells=cells[: max(filled_width(cells), usual)])


def _header_place(rows: list[list[str]], width: int, numeric: list[int]) -> int:
    """Return the index of the header among a table's first `rows`, judged by their shape alone.

    It is the first row with `width` cells filled, unless the row just before or after it is the one
    that has words over the `numeric` columns.
    """
    first = next(place for place, cells in enumerate(rows) if filled_width(cells) >= width)

    def names_them(place: int) -> bool:
        cells = rows[place] if 0 <= place < len(rows) else []
        words = [cells[at] for at in numeric if at < len(cells) and not _is_number(cells[at])]
        named = {word for word in words if word.strip().casefold() not in _NO_NAME}
        return len(cells) >= width and 2 * len(named) > len(numeric)

    if not names_them(first) and names_them(first - 1):
        return first - 1
    # Where one column of numbers is all the evidence, its first cell may just be mistyped.
    is_title = len(numeric) > 1 or not all(rows[first][:width])
    return first + 1 if is_title and names_them(first + 1) else first


def _is_number(cell: str) -> bool:
    """Tell whether a cell is a plain number, with a decimal point or comma."""
    return bool(_NUMBER.fullmatch(cell.strip()))


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    """List the columns that mostly hold numbers in the lower half of these rows."""
    body = rows[len(rows) // 2 :] if len(rows) > 1 else []
    counts = Counter(at for cells in body for at, cell in enumerate(cells) if _is_number(cell))
    return sorted(at for at, count in counts.items() if 2 * count > len(body))


def _reads_as_data(cells: list[str], numeric: list[int]) -> bool:
    """Tell whether a row is one of data and no header: its `numeric` columns hold plain numbers."""
    numbers = [cells[at] for at in numeric if at < len(cells) and _is_number(cells[at])]
    values = [float(number.replace(",", ".")) for number in numbers]
    # Years, wavelengths and pandas' own names are numbers too, but they rise.
    rising = all(a < b for a, b in pairwise(values))
    names = rising and (len(values) > 2 or numbers[:1] == ["0"] or 1900 < sum(values[:1]) < 2100)
    return 2 * len(numbers) > len(numeric) and not names

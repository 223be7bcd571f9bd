"""Finding the row of names in delimited text, and its delimiter."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

from jaxstop.errors import InputError
from jaxstop.io.sheet import Wanted

logger = logging.getLogger(__name__)

_NO_NAME = {"", "-", "?", "na", "n/a", "nan", "null", "none"}
_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 50
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER = re.compile(r"(-|\+(?=\d*[.,]))?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")

Header = tuple[int, str, list[str]]
"""Its line's number, the delimiter and the names."""


def as_spreadsheet_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would run. Reading a header takes it off."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def filled_width(cells: Sequence[str]) -> int:
    return max((place for place, cell in enumerate(cells, start=1) if cell.strip()), default=0)


def find_header(path: str, lines: Iterable[str], wanted: Wanted) -> Header:
    """The first line that gives the most required names or, with none, that spans the table."""
    start = list(islice(lines, _LINES_SEARCHED))
    if not any(line.strip(_DELIMITERS + ' "\r\n\xa0') for line in start):
        needs = f"the columns {', '.join(wanted.required)}" if wanted.required else "some rows"
        raise InputError(f"{path} is empty. It needs {needs}.")
    row, delimiter, cells = _by_names(start, wanted) if wanted.required else _by_shape(path, start)
    names = _names(cells)
    if wanted.whole:
        names = [name if name.strip() else f"Unnamed: {place}" for place, name in enumerate(names)]
    return row, delimiter, names


def _by_names(lines: list[str], wanted: Wanted) -> Header:
    guesses = [
        (row, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for row, line in enumerate(lines, start=1)
        if line.strip()
        for delimiter in _DELIMITERS
    ]
    return min(guesses, key=lambda guess: len(wanted.missing(_names(guess[2]))))


def _by_shape(path: str, lines: list[str]) -> Header:
    def split(delimiter: str) -> list[Header]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return [(reader.line_num, delimiter, cells) for cells in reader if filled_width(cells)]

    def regularity(rows: list[Header]) -> tuple[bool, int, int]:
        ((width, count),) = Counter(len(cells) for *_, cells in rows).most_common(1) or [(0, 0)]
        return width > 1, count, width

    rows = max(map(split, _DELIMITERS), key=regularity)
    widths = sorted(filled_width(cells) for *_, cells in rows)
    # A row with a stray cell or two must not pass for the header.
    usual = min(widths[len(widths) // 2], regularity(rows)[2] if len(rows) > 2 else widths[0])
    table = [cells for *_, cells in rows]
    numeric = _numeric_columns(table)
    place = _header_place(table, usual, numeric)
    row, delimiter, cells = rows[place]
    if _reads_as_data(cells, numeric):
        raise InputError(
            f"{path}, row {row}: it holds numbers, where the columns' names should be. Add a row "
            "of names above it."
        )
    if place:
        logger.warning("Row %d is taken as the header, and what is above it as a title.", row)
    return row, delimiter, cells[: max(filled_width(cells), usual)]


def _header_place(rows: list[list[str]], width: int, numeric: list[int]) -> int:
    """The first row that spans the table, or its neighbour if the columns of numbers say so."""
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
    return bool(_NUMBER.fullmatch(cell.strip()))


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    body = rows[len(rows) // 2 :] if len(rows) > 1 else []
    counts = Counter(at for cells in body for at, cell in enumerate(cells) if _is_number(cell))
    return sorted(at for at, count in counts.items() if 2 * count > len(body))


def _reads_as_data(cells: list[str], numeric: list[int]) -> bool:
    numbers = [cells[at] for at in numeric if at < len(cells) and _is_number(cells[at])]
    values = [float(number.replace(",", ".")) for number in numbers]
    # Years, wavelengths and pandas' own names are numbers too, but they rise.
    rising = all(a < b for a, b in pairwise(values))
    names = rising and (len(values) > 2 or numbers[:1] == ["0"] or 1900 < sum(values[:1]) < 2100)
    return 2 * len(numbers) > len(numeric) and not names


def _names(cells: list[str]) -> list[str]:
    return [cell.removeprefix("'") if _FORMULA.match(cell) else cell for cell in cells]

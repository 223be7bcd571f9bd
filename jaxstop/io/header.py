"""Finding the row of names in delimited text, and its delimiter."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

from jaxstop.errors import InputError
from jaxstop.io.sheet import Wanted

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 50
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER = re.compile(r"-?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")

Header = tuple[int, str, list[str]]
"""Its line's number, the delimiter and the names."""


def as_spreadsheet_text(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would run. A header loses it again when read."""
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
    if wanted.nameless:
        names = names[: filled_width(names)]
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
    header = next(row for row in rows if filled_width(row[2]) >= usual)
    numbers = [cell.strip() for cell in header[2] if _NUMBER.fullmatch(cell.strip())]
    values = [float(number.replace(",", ".")) for number in numbers]
    # Years, wavelengths and pandas' own names are numbers too, but they rise.
    rising = all(a < b for a, b in pairwise(values)) and (len(values) > 2 or numbers[:1] == ["0"])
    if 2 * len(numbers) > filled_width(header[2]) and not rising:
        raise InputError(
            f"{path}, row {header[0]}: it holds numbers, where the columns' names should be. Add "
            "a row of names above it."
        )
    return header


def _names(cells: list[str]) -> list[str]:
    return [cell.removeprefix("'") if _FORMULA.match(cell) else cell for cell in cells]

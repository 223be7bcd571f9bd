"""Reading CSV and TSV, however they were saved. A workbook is turned into CSV and read here too."""

from collections.abc import Iterator
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxstop.errors import InputError
from jaxstop.io.formats.cells import QuotingError, split_cells
from jaxstop.io.formats.header import DELIMITERS, filled_width, find_header
from jaxstop.io.formats.margins import without_units
from jaxstop.io.formats.sheet import Sheet, Wanted, check_size

_ROWS_IN_BATCH = 1024


def read_delimited(path: str, lines: TextIO, wanted: Wanted, delimiters: str = DELIMITERS) -> Sheet:
    """Read the wanted columns of delimited text, skipping titles, empty rows and a row of units."""
    header = find_header(path, lines, wanted, delimiters)
    named = wanted.positions(f"{path}, row {header.row}", header.cells)
    lines.seek(0)
    reader = split_cells(islice(lines, header.last_line, None), header.delimiter, strict=True)
    records = _records(path, reader, header.row, filled_width(header.cells))
    rows: list[int] = []
    batches: dict[str, list[pa.Array]] = {name: [] for name in named}
    while batch := list(islice(records, _ROWS_IN_BATCH)):
        rows.extend(row for row, _ in batch)
        check_size(path, len(rows), len(named))
        for name, position in named.items():
            batches[name].append(pa.array([cells[position] for _, cells in batch], pa.string()))
    if not rows:
        raise InputError(f"{path}, row {header.row}: nothing follows the header. Add the rows.")
    sheet = Sheet(
        path,
        {name: header.cells[position].strip() for name, position in named.items()},
        {name: pc.utf8_trim_whitespace(pa.concat_arrays(parts)) for name, parts in batches.items()},
        np.array(rows),
        header.delimiter,
    )
    return without_units(sheet)


def _records(
    path: str, reader: Iterator[list[str]], row: int, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the row number and the cells of each non-blank row from a CSV `reader`.

    `row` is the number of the row before the first. A row must have `width` cells, and any beyond
    those must be empty.
    """
    try:
        for cells in reader:
            row += 1
            if not "".join(cells).strip(" \t\xa0\x1a"):
                continue
            if len(cells) < width:
                raise InputError(
                    f"{path}, row {row}: it has {len(cells)} cell(s), and the header has {width}. "
                    "Complete the row, or remove it."
                )
            if "".join(cells[width:]).strip():
                raise InputError(
                    f"{path}, row {row}: it has {len(cells)} cells, and the header names {width}. "
                    "Name every column, and put quotes around a cell that holds the delimiter."
                )
            yield row, cells
    except QuotingError as error:
        raise InputError(
            f"{path}, row {row + 1}: a quoted cell is not closed properly ({error}). "
            'Close it, and write a quote inside a cell as "".'
        ) from error

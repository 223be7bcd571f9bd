"""Reading an Excel workbook, by turning its table into the CSV that it would be saved as."""

import csv
import io
import logging
import warnings
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import Any
from zipfile import ZipFile

from jaxstop.errors import InputError
from jaxstop.io.formats.compression import ZIP, unpacking
from jaxstop.io.formats.header import LINES_SEARCHED, filled_width
from jaxstop.io.formats.sheet import Wanted, check_size

OFFICE_FORMATS = (ZIP, b"\xd0\xcf\x11\xe0")

logger = logging.getLogger(__name__)


def workbook_as_csv(path: str, content: bytes, wanted: Wanted) -> str:
    """Return as CSV the first visible sheet that has the required columns.

    A formula gives the result that was saved with it.
    """
    import openpyxl

    file = io.BytesIO(content)
    with unpacking(path, "workbook"), warnings.catch_warnings(action="ignore"):  # on its styles
        if not content.startswith(ZIP) or "xl/workbook.xml" not in ZipFile(file).namelist():
            raise InputError(
                f"{path} is an office document, but no .xlsx workbook, or one with a password. "
                "Save the table as .xlsx or CSV."
            )
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        rows, width, filled = [], 0, 0
        for row in _rows(_chosen_sheet(path, book, wanted)):
            rows.append(row)
            width, filled = max(width, len(row)), filled + bool(row)
            check_size(path, filled, width)
    text = io.StringIO()
    padded = (row and row + [""] * (width - len(row)) for row in rows)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(padded)
    return text.getvalue()


def _chosen_sheet(path: str, book: Any, wanted: Wanted) -> Any:
    """Choose the visible worksheet whose first rows lack the fewest required names."""
    missing = {}
    for sheet in book.worksheets:
        start = list(filter(None, islice(_rows(sheet), LINES_SEARCHED)))
        if start and sheet.sheet_state == "visible":
            missing[sheet] = min(len(wanted.missing(row)) for row in start)
    if not missing:
        raise InputError(f"{path} is empty. Put the table at the top of a sheet.")
    chosen = min(missing, key=missing.__getitem__)
    if len(missing) > 1:
        logger.warning("%s: only the sheet %r is read.", path, chosen.title)
    return chosen


def _rows(sheet: Any) -> Iterator[list[str]]:
    """Yield a worksheet's rows as text, without their empty last cells."""
    sheet.reset_dimensions()  # some programs write wrong ones
    for values in sheet.iter_rows(values_only=True):
        cells = list(map(_as_text, values))
        yield cells[: filled_width(cells)]


def _as_text(value: Any) -> str:
    """Write a cell's value as text. A duration becomes its seconds."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return "" if value is None else str(value)

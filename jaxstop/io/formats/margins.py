"""Taking off the rows that a spreadsheet has around its records: units above, totals below."""

import logging
import re

import pyarrow.compute as pc

from jaxstop.io.formats.numbers import holds_numbers, look_missing
from jaxstop.io.formats.sheet import Sheet

_SUMMARY = re.compile(r"(grand )?(total|sum|mean|average|avg)s?:?", re.IGNORECASE)
_ROWS_COMPARED = 100

logger = logging.getLogger(__name__)


def without_units(sheet: Sheet) -> Sheet:
    """Drop a first row of units: one that holds no number, and has words only above numbers."""
    first, next_rows = sheet.sliced(0, 1), sheet.sliced(1, _ROWS_COMPARED)
    if any(holds_numbers(first, name) for name in sheet.columns):
        return sheet
    words = [name for name in sheet.columns if not holds_numbers(next_rows, name)]
    if len(sheet.columns) - len(words) < 2 or not all(look_missing(first.text(x)) for x in words):
        return sheet
    logger.warning("%s, row %d: it is taken as the columns' units.", sheet.source, sheet.rows[0])
    return sheet.sliced(1, None)


def without_summaries(sheet: Sheet, ids: str, stages: str | None = None) -> Sheet:
    """Drop a spreadsheet's final rows of totals, known by a word such as "Total" in column `ids`.

    They would otherwise be read as instances. If `stages` names a stage column, such a row is kept
    when it looks like a real instance: an earlier row has the same id, or the same stage.
    """

    def repeats(column: str, row: int) -> bool:
        cells = sheet.text(column)
        return bool(cells[row].as_py()) and pc.index(cells, cells[row]).as_py() < row

    labels, end = sheet.text(ids), len(sheet.rows)
    while end > 1 and _SUMMARY.fullmatch(label := labels[end - 1].as_py()):
        if stages and (repeats(ids, end - 1) or repeats(stages, end - 1)):
            break
        end -= 1
        logger.warning(
            "%s, row %d: %r is taken as no instance.", sheet.source, sheet.rows[end], label
        )
    return sheet.sliced(0, end)

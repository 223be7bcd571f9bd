"""Reading a column of right answers, whose numbers a spreadsheet may have respelled."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxstop.io.formats.numbers import (
    exact_number,
    holds_numbers,
    look_missing,
    mark_among_text,
    refuse_accounting,
)
from jaxstop.io.formats.sheet import Sheet, plain_id

_SPREADSHEET_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")


def spelled_as(sheet: Sheet, column: str, answers: Sequence[Sequence[str]]) -> list[str]:
    """Read a column of right answers, each spelled as the model's samples spell it.

    `answers` holds each row's sampled answers. A cell that is not among them becomes the commonest
    one of equal value, so a right answer saved as `1200.0` matches the sample `1200`. A missing
    value becomes empty.
    """
    cells = sheet.text(column).to_pylist()
    unmet = np.array([cell not in given for cell, given in zip(cells, answers, strict=True)])
    broken = np.array([cell in _SPREADSHEET_ERRORS for cell in cells])
    sheet.refuse(column, unmet & broken, ". Mend its formula, or leave the cell empty.")
    if holds_numbers(sheet, column, 1):  # among words, "n/a" and "(3)" may be answers
        gaps = look_missing(sheet.text(column)) & [cell.casefold() != "none" for cell in cells]
        cells = ["" if gap else cell for cell, gap in zip(cells, unmet & gaps, strict=True)]
        if any(exact_number(cell) is not None for cell in cells):
            refuse_accounting(sheet, column, unmet)
    mark = mark_among_text(sheet, column)
    return [
        _as_among(cell, given, mark) if cell and is_unmet else cell
        for cell, given, is_unmet in zip(cells, answers, unmet, strict=True)
    ]


def _as_among(cell: str, answers: Sequence[str], mark: str) -> str:
    """Return the commonest of the `answers` that equals `cell` in value, as "12" does "12.0".

    If none does, return the cell, with a number written as a plain decimal. `mark` is the cell's
    decimal mark.
    """

    def meaning(text: str, mark: str = ".") -> object:
        number = exact_number(plain := plain_id(text), mark)
        return plain if number is None else number

    meant = meaning(cell, mark)
    same = (answer for answer, _ in Counter(answers).most_common() if meaning(answer) == meant)
    return next(same, cell if isinstance(meant, str) else f"{meant:f}")

"""Reading columns of text as numbers, with a decimal point or a decimal comma.

A file has one decimal mark, which its unambiguous cells settle. A cell such as `1,234` that nothing
settles is refused, never guessed at.
"""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jaxstop.errors import LARGEST
from jaxstop.io.formats.sheet import Sheet

_SPACES = " \xa0\u202f'’"
_TRUE, _FALSE = "true|yes", "false|no"
_MISSING = r"|[+-]?nan|n/?a|#n/a|<na>|null|none|\\n|[-–—?]"
_AS_IN_ACCOUNTS = r"\(\d[\d.,]*\)|\d[\d.,]*-"  # negative there, and not elsewhere
_UNIT, _ROWS_FOR_UNIT = re.compile("^[$€£]|([$€£]|m?s)$"), 1000
_DOUBTFUL = (
    ", which may have decimals or thousands. Write it with no thousands separator, or with a "
    "fourth decimal."
)


def _number(decimal: str) -> str:
    """Return a regular expression for a number whose decimal mark is `decimal`, "." or ",".

    The other of the two marks may only separate thousands.
    """
    mark, other = re.escape(decimal), "," if decimal == "." else "."
    whole = rf"(\d+|[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+)"
    return rf"[+−-]?({whole}({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?"


def _matches(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Mark the cells that match a pattern in full, in any case."""
    found = pc.match_substring_regex(cells, f"^({pattern})$", ignore_case=True)
    return found.to_numpy(zero_copy_only=False)


def look_missing(cells: pa.Array) -> NDArray[np.bool_]:
    """Mark the cells that stand for a missing value, such as an empty one, `NaN` or `n/a`."""
    return _matches(cells, _MISSING)


def is_typed(cells: pa.Array) -> bool:
    """Tell whether a column already holds numbers, and not text."""
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def holds_numbers(sheet: Sheet, column: str, share: float = 0.5) -> bool:
    """Tell whether at least this `share` of a column's filled cells look like numbers.

    A number with a unit, such as "$3" or "20 ms", counts too.
    """
    if is_typed(cells := sheet.columns[column]):
        return cells.null_count < len(cells)
    cells = sheet.text(column)
    meant = rf"[$€£]? ?({_number('.')}|{_number(',')})[{_SPACES}]?([%$€£]|m?s)?|{_TRUE}|{_FALSE}"
    count = _matches(cells, f"{meant}|{_AS_IN_ACCOUNTS}|[+-]?inf(inity)?").sum()
    return bool(count > 0 and count >= share * (~look_missing(cells)).sum())


def read_numbers(
    sheet: Sheet, complete: Sequence[str], with_gaps: Sequence[str] = (), otherwise: str = ""
) -> dict[str, NDArray[np.float64]]:
    """Read columns as finite numbers, with one decimal mark for all. True and false are 1 and 0.

    Args:
        sheet: The table.
        complete: The columns in which every cell must be filled.
        with_gaps: Those in which a missing value is allowed, and becomes NaN.
        otherwise: More advice, for the end of the error about a bad cell in `with_gaps`.

    Returns:
        An array of [rows] for each of those columns.
    """
    numbers: dict[str, NDArray[np.float64]] = {}
    texts: dict[str, pa.Array] = {}
    valid: dict[str, dict[str, NDArray[np.bool_]]] = {".": {}, ",": {}}
    for name in [*complete, *with_gaps]:
        gaps_allowed = name not in complete
        if is_typed(sheet.columns[name]):
            numbers[name] = pc.cast(sheet.columns[name], pa.float64(), safe=False).to_numpy(
                zero_copy_only=False
            )
            wrong = np.isinf(numbers[name]) if gaps_allowed else ~np.isfinite(numbers[name])
        else:
            cells = _without_unit(sheet.text(name))
            gaps = look_missing(cells) & gaps_allowed
            texts[name] = pc.if_else(gaps, None, cells)
            for mark in valid:
                valid[mark][name] = gaps | _matches(cells, f"{_number(mark)}|{_TRUE}|{_FALSE}")
            wrong = ~(valid["."][name] | valid[","][name])
        advice = f", or leave the cell empty{otherwise}" if gaps_allowed else ""
        refuse_accounting(sheet, name, wrong, otherwise * gaps_allowed)
        sheet.refuse(name, wrong, f". Write a finite number there, with no unit{advice}.")
    decimal = _decimal_mark(sheet, valid["."], valid[","])
    numbers |= {name: _convert(cells, decimal) for name, cells in texts.items()}
    for name, values in numbers.items():
        sheet.refuse(name, np.abs(values) > LARGEST, ", which is too large. Use a larger unit.")
    return numbers


def _without_unit(cells: pa.Array) -> pa.Array:
    """Take off a currency or a unit of time that every cell has, as that changes no proportion.

    A per cent sign stays, and is refused, since 5% could be meant as 5 or as 0.05.
    """
    start = cells[:_ROWS_FOR_UNIT]
    first = start.filter(~look_missing(start))[:1].to_pylist()
    if not (first and (unit := _UNIT.search(first[0]))):
        return cells
    name, gap = re.escape(unit[0]), f"[{_SPACES}]?"
    pattern = f"{name}{gap}(.+)" if unit.start() == 0 else rf"(.*\d){gap}{name}"
    if not (_matches(cells, pattern) | look_missing(cells)).all():
        return cells
    return pc.replace_substring_regex(cells, f"^{pattern}$", r"\1")


def refuse_accounting(
    sheet: Sheet, column: str, among: NDArray[np.bool_], otherwise: str = ""
) -> None:
    """Raise an `InputError` for a cell such as `(3)` or `3-`, which accountants write for −3.

    Only the rows in the mask `among` are checked. `otherwise` is added to the error's advice.
    """
    if among.any():
        wrong = among & _matches(sheet.text(column), _AS_IN_ACCOUNTS)
        advice = "Write it as a plain number, with any minus sign first"
        sheet.refuse(column, wrong, f", which may be negative. {advice}{otherwise}.")


def exact_number(text: str, decimal: str = ".") -> Decimal | None:
    """Parse text as a `Decimal`, or return None if it is no number or is a code such as "007"."""
    if not re.fullmatch(
        rf"(?!0\d)(?!.*e.?\d{{4}}){_number(decimal)}", text, re.IGNORECASE | re.ASCII
    ):
        return None
    digits = re.sub(_grouping(decimal), "", text)
    return Decimal(digits.replace(",", ".").replace("−", "-"))


def mark_among_text(sheet: Sheet, column: str) -> str:
    """Infer the decimal mark, "." or ",", of a column that may mix numbers with other text.

    A comma alone does not settle it, since "1,2" could be a pair of numbers.
    """
    cells = sheet.text(column)
    point, comma = (_matches(cells, _number(mark)) for mark in ".,")
    if (point & ~comma).any():
        return "."
    if (comma & ~point).any():
        return "," if sheet.delimiter == ";" or (comma | look_missing(cells)).all() else "."
    if sheet.delimiter == ";":
        sheet.refuse(column, point & _matches(cells, ".*[,.].*"), _DOUBTFUL)
    return "."


def _grouping(decimal: str) -> str:
    """Return a pattern for what may separate thousands, beside this decimal mark."""
    return f"[{',' if decimal == '.' else '.'}{_SPACES}]"


def _decimal_mark(
    sheet: Sheet, with_point: dict[str, NDArray[np.bool_]], with_comma: dict[str, NDArray[np.bool_]]
) -> str:
    """Tell the file's one decimal mark, from masks of the cells that are valid with each."""
    only_comma = next(((n, int(ok.argmin())) for n, ok in with_point.items() if not ok.all()), None)
    only_point = next(((n, int(ok.argmin())) for n, ok in with_comma.items() if not ok.all()), None)
    if only_comma and only_point:
        raise sheet.error(
            only_comma[1],
            f"{sheet.names[only_comma[0]]} is {sheet.quote(*only_comma)}, but row "
            f"{sheet.rows[only_point[1]]} has {sheet.quote(*only_point)}. Use one decimal mark.",
        )
    if only_comma:
        return ","
    if not only_point:
        # Semicolons come from places where a point, too, may separate thousands.
        doubtful = ".*[,.].*" if sheet.delimiter == ";" else ".*,.*"
        for name in with_point:
            sheet.refuse(name, _matches(sheet.text(name), doubtful), _DOUBTFUL)
    return "."


def _convert(cells: pa.Array, decimal: str) -> NDArray[np.float64]:
    """Convert cells that are known to be valid with this decimal mark. A null becomes NaN."""
    if decimal == "." and _matches(cells.drop_null(), r"-?\d+(\.\d+)?").all():
        return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
    rewrites = {_grouping(decimal): "", ",": ".", "−": "-"}
    rewrites |= {f"(?i){_TRUE}": "1", f"(?i){_FALSE}": "0"}
    for pattern, replacement in rewrites.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)

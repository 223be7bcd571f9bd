"""Splitting lines of delimited text into cells, for `header` and `delimited`."""

from collections.abc import Iterable
from importlib.util import find_spec, module_from_spec
from typing import Any

from jaxstop.io.formats.sheet import MOST_BYTES

# Logs hold long model outputs, and `csv` has one limit on a cell for the whole process. A second
# instance of the module has its own.
_spec: Any = find_spec("_csv")
_csv: Any = module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(MOST_BYTES)

QuotingError: type[Exception] = _csv.Error


def split_cells(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Any:
    """Return a `csv.reader` of these lines that has no small limit on a cell's length."""
    return _csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)

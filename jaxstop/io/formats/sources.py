"""The way into `formats`: any table that a user has, as a `Sheet`."""

import os
import re
from typing import Any

import numpy as np

from jaxstop.errors import check_memory
from jaxstop.io.formats.columnar import ARROW_FORMATS, read_arrow_file, read_folder, read_parquet
from jaxstop.io.formats.compression import read_unpacked
from jaxstop.io.formats.delimited import read_delimited
from jaxstop.io.formats.json_lines import read_json_array, read_json_lines
from jaxstop.io.formats.sheet import MOST_ROWS, Sheet, Wanted, check_size
from jaxstop.io.formats.text import as_lines, as_text
from jaxstop.io.formats.typed import read_in_memory
from jaxstop.io.formats.workbook import OFFICE_FORMATS, workbook_as_csv


def read_sheet(source: Any, wanted: Wanted, encoding: str | None = None) -> Sheet:
    """Read the wanted columns of a file, of a folder of parts or of a table in memory."""
    if not isinstance(source, str | os.PathLike):
        return read_in_memory(source, wanted)
    try:
        if os.path.isdir(path := os.fspath(source)):
            return read_folder(path, wanted)
        return _read_file(path, read_unpacked(path), wanted, encoding)
    except MemoryError as error:
        check_memory(source, error)
        raise


def _read_file(path: str, content: bytes, wanted: Wanted, encoding: str | None) -> Sheet:
    """Choose the reader by a file's first bytes, as its name may be wrong or missing."""
    if content.startswith(b"PAR1"):
        return read_parquet(path, content, wanted)
    if content.startswith(ARROW_FORMATS):
        return read_arrow_file(path, content, wanted)
    if content.startswith(OFFICE_FORMATS):
        return read_delimited(path, as_lines(workbook_as_csv(path, content, wanted)), wanted, ",")
    if content.count(b"\n") > MOST_ROWS:
        check_size(path, _unquoted_line_breaks(content) - 1, 0)
    lines = as_lines(as_text(path, content, encoding))
    start = lines.read(1000)
    lines.seek(0)
    if re.match(r"\s*\[\s*\{", start):
        return read_json_array(path, lines.read(), wanted)
    # JSON after a comment or a code fence is refused as JSON, which names that line.
    is_json = re.match(r'(\s*(#|//|```).*\n)*\s*\{\s*"', start)
    return (read_json_lines if is_json else read_delimited)(path, lines, wanted)


def _unquoted_line_breaks(content: bytes) -> int:
    """Count the line breaks outside quotes: about the rows, found much sooner than by reading."""
    codes = np.frombuffer(content, np.uint8)
    quoted = np.logical_xor.accumulate(codes == ord('"'))
    return int(np.count_nonzero(~quoted[codes == ord("\n")]))

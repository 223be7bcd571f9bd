"""Any table that a user has, as a `Sheet`. A file's kind is told by its content, not its name."""

import codecs
import io
import os
import re
from typing import Any

import numpy as np

from jaxstop._files import read_bytes
from jaxstop.errors import InputError
from jaxstop.io.delimited import read_delimited
from jaxstop.io.json_lines import read_json_lines
from jaxstop.io.sheet import MOST_BYTES, MOST_ROWS, Sheet, Wanted, check_size
from jaxstop.io.typed import read_in_memory, read_parquet

_OTHER_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "a gzip archive",
    b"ARROW1": "an Arrow file",
}


def read_sheet(source: Any, wanted: Wanted) -> Sheet:
    """From the path of a CSV, TSV, Parquet or JSON Lines file, or from a table in memory."""
    if not isinstance(source, str | os.PathLike):
        return read_in_memory(source, wanted)
    path, content = str(source), read_bytes(source, MOST_BYTES)
    if content.startswith(b"PAR1"):
        return read_parquet(path, content, wanted)
    if content.count(b"\n") > MOST_ROWS:
        check_size(path, _unquoted_line_breaks(content) - 1, 0)
    lines = io.TextIOWrapper(io.BytesIO(content), _encoding(path, content), newline="")
    try:
        start = lines.read(1000)
        lines.seek(0)
        if re.match(r"\s*\[\s*\{", start):
            raise InputError(f"{path} is one JSON array. Write an object on each line instead.")
        read = read_json_lines if re.match(r'\s*\{\s*"', start) else read_delimited
        return read(path, lines, wanted)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.") from error


def _unquoted_line_breaks(content: bytes) -> int:
    """About the number of rows, found much sooner than by reading them."""
    codes = np.frombuffer(content, np.uint8)
    quoted = np.logical_xor.accumulate(codes == ord('"'))
    return int(np.count_nonzero(~quoted[codes == ord("\n")]))


def _encoding(path: str, content: bytes) -> str:
    for magic, kind in _OTHER_FORMATS.items():
        if content.startswith(magic):
            raise InputError(f"{path} is {kind}. Save the table as CSV, Parquet or JSON Lines.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if 0 in content[:2]:
        return "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        content.decode("utf-8")
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"

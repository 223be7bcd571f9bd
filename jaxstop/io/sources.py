"""Any table that a user has, as a `Sheet`. A file's kind is told by its content, not its name."""

import os
import re
from typing import Any

import numpy as np

from jaxstop.errors import InputError
from jaxstop.io.delimited import read_delimited
from jaxstop.io.json_lines import read_json_lines
from jaxstop.io.sheet import MOST_BYTES, MOST_ROWS, Sheet, Wanted, check_size
from jaxstop.io.text import decoded
from jaxstop.io.typed import read_in_memory, read_parquet
from jaxstop.storage.files import read_bytes


def read_sheet(source: Any, wanted: Wanted) -> Sheet:
    """Read a CSV, TSV, Parquet or JSON Lines file, or a table in memory."""
    if not isinstance(source, str | os.PathLike):
        return read_in_memory(source, wanted)
    path, content = str(source), read_bytes(source, MOST_BYTES)
    if content.startswith(b"PAR1"):
        return read_parquet(path, content, wanted)
    if content.count(b"\n") > MOST_ROWS:
        check_size(path, _unquoted_line_breaks(content) - 1, 0)
    with decoded(path, content) as lines:
        start = lines.read(1000)
        lines.seek(0)
        if re.match(r"\s*\[\s*\{", start):
            raise InputError(f"{path} is one JSON array. Write an object on each line instead.")
        read = read_json_lines if re.match(r'\s*\{\s*"', start) else read_delimited
        return read(path, lines, wanted)


def _unquoted_line_breaks(content: bytes) -> int:
    """About the number of rows, found much sooner than by reading them."""
    codes = np.frombuffer(content, np.uint8)
    quoted = np.logical_xor.accumulate(codes == ord('"'))
    return int(np.count_nonzero(~quoted[codes == ord("\n")]))

"""The text of a file, in whichever encoding it was saved."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from jaxstop.errors import InputError

_OTHER_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "a gzip archive",
    b"ARROW1": "an Arrow file",
}


@contextmanager
def decoded(path: str, content: bytes) -> Iterator[TextIO]:
    try:
        yield io.TextIOWrapper(io.BytesIO(content), _encoding(path, content), newline="")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.") from error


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

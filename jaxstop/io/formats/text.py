"""Decoding a text file, in whichever encoding it was saved."""

import io
import logging
from typing import TextIO

import chardet

from jaxstop.storage.files import decode

# Other code pages cannot be told apart from the few words of text in a table of numbers.
_DETECTED = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")

logger = logging.getLogger(__name__)


def as_text(path: str, content: bytes, encoding: str | None) -> str:
    """Decode a file's bytes, in the `encoding` given or else in the one that chardet finds."""
    if encoding is not None:
        return decode(path, content, encoding)
    found = chardet.detect(content, include_encodings=_DETECTED, max_bytes=len(content) or 1)
    text = decode(path, content, encoding := found["encoding"] or "utf-8")
    if encoding.lower() not in _DETECTED[:3]:
        logger.warning(
            "%s is not UTF-8, and is read as %s. If that is wrong, give `encoding`.", path, encoding
        )
    return text


def as_lines(text: str) -> TextIO:
    """Wrap a text as a file of lines. A `StringIO` would take four bytes a character."""
    return io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8", newline="")

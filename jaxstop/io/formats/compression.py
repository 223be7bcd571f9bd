"""Reading a file that may be compressed, within the limit on its unpacked size."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO
from zipfile import ZipFile

from xopen import xopen

from jaxstop.errors import InputError, check_memory
from jaxstop.io.formats.sheet import MOST_BYTES
from jaxstop.storage.files import read_bytes

ZIP = b"PK\x03\x04"
_CHUNK = 2**24
_OF_DOCUMENTS = {"[Content_Types].xml", "mimetype"}


def read_unpacked(path: str) -> bytes:
    """Return a file's bytes, unpacked from gzip, bzip2, xz, Zstandard or a zip of one file.

    A workbook is a zip too, and is returned as it is.
    """
    packed = io.BytesIO(content := read_bytes(path, MOST_BYTES))
    with unpacking(path):
        if not content.startswith(ZIP):
            file = xopen(packed, "rb", threads=0)
            return content if file is packed else _within_limit(path, file)
        with ZipFile(packed) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
            if not _OF_DOCUMENTS.isdisjoint(archive.namelist()):
                return content
            names = [name for name in archive.namelist() if _is_visible_file(name)]
            if len(names) != 1:
                raise InputError(f"{path} is a zip of {len(names)} files. Unpack it, and give one.")
            return _within_limit(path, archive.open(names[0]))


@contextmanager
def unpacking(path: str, kind: str = "compressed file") -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into one `InputError` that names it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        check_memory(path, error)
        raise InputError(f"{path} is a damaged {kind} ({error}). Write it again.") from None


def _is_visible_file(name: str) -> bool:
    """Tell whether a zip's member is a file of the user's, and no folder or hidden file."""
    return not name.endswith("/") and not PurePosixPath(name).name.startswith(".")


def _within_limit(path: str, file: IO[bytes]) -> bytes:
    """Read an unpacking stream to its end, but stop as soon as it passes the limit on size."""
    unpacked = io.BytesIO()
    with file:
        while unpacked.write(file.read(_CHUNK)):
            _check_size(path, unpacked.tell())
    return unpacked.getvalue()


def _check_size(path: str, size: int) -> None:
    """Refuse a file whose unpacked `size`, in bytes, is over the limit."""
    if size > MOST_BYTES:
        raise InputError(f"{path} is over the limit of {MOST_BYTES / 1e6:,.0f} MB, once unpacked.")

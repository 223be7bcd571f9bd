"""Temporary files for atomic writes, and the removal of those that a killed writer left behind.

`files.write_atomically` writes through one. A writer holds a lock on its file. The system lifts
that however the process ends, so a file that can be locked has been abandoned.
"""

import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

_NAME = re.compile(r"\.jaxstop-[0-9a-f]{16}\.tmp")
_NAME_IN_A_STUDY = re.compile(r"\.(jaxstop-)?[0-9a-f]{16}\.tmp")  # older ones do not say whose


@contextmanager
def scratch_file(folder: Path) -> Iterator[Path]:
    """Create a locked, empty temporary file, which is removed on exit unless it is renamed."""
    _tidy_once(folder)
    while True:
        path = folder / f".jaxstop-{secrets.token_hex(8)}.tmp"
        with open(path, "xb") as file:
            try:
                with suppress(OSError):  # where nothing can be locked, nothing is removed
                    _lock(file, wait=True)
                if path.exists():  # or it was taken for a leftover, just before the lock
                    yield path
                    return
            finally:
                path.unlink(missing_ok=True)


def remove_leftovers(folder: Path, *, of_a_study: bool = False) -> None:
    """Delete jaxstop's temporary files in a folder, except those that a live process has locked.

    With `of_a_study`, it also deletes those of older versions, whose names lack "jaxstop".
    """
    names = _NAME_IN_A_STUDY if of_a_study else _NAME
    with suppress(OSError):
        for path in (folder / name for name in os.listdir(folder) if names.fullmatch(name)):
            if path.is_file():
                with suppress(OSError), open(path, "r+b") as file:
                    _lock(file, wait=False)
                    path.unlink()


@lru_cache(256)
def _tidy_once(folder: Path) -> None:
    """Remove a folder's abandoned temporary files, once in each process.

    A listing for every write would be slow in a large folder.
    """
    remove_leftovers(folder)


def _lock(file: IO[bytes], *, wait: bool) -> None:
    """Lock an open file exclusively. Without `wait`, raise `OSError` if another holds the lock."""
    if sys.platform == "win32":
        file.close()  # an open file cannot be renamed or removed there, which is itself a lock
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))

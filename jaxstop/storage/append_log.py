"""An append-only file of JSON lines, which survives its process being killed.

Each entry is on disk before the work goes on, so a long recording can be resumed. The first line is
a header with the format and its version.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from jaxstop.errors import InputError
from jaxstop.storage.documents import DocumentFormat
from jaxstop.storage.files import PathLike, check_writable

Entry = dict[str, Any]


class AppendLog:
    """An open, append-only log of JSON entries. Get one from `open_log`.

    Opening writes the header of a new file, or checks that of an existing one. Call `replay` before
    appending to an existing file, as it mends a last line that was cut short.
    """

    def __init__(
        self, path: PathLike, file: IO[bytes], form: DocumentFormat, fields: Entry
    ) -> None:
        self.path, self._file = path, file
        self.header = self._new_header = {"format": form.name, "version": form.version, **fields}
        """The first line, as it is in the file."""
        file.seek(0)
        first = file.readline(10_000_000)
        if not first.endswith(b"\n") and _line(self.header).startswith(first):
            self.restart()
            return
        try:
            self.header = json.loads(first)
            newer = self.header["version"] > form.version
            known = self.header["format"] == form.name and set(fields) <= set(self.header)
        except (ValueError, LookupError, TypeError):
            known = False
        if not known:
            raise InputError(f"{path} is not {form.description}. Give a new file.")
        if newer:
            raise InputError(f"{path} has a newer format version. Upgrade jaxstop.")

    @property
    def is_empty(self) -> bool:
        """Whether the file holds its header and nothing more."""
        self._file.seek(0)
        return bool(self._file.readline()) and not self._file.read(1)

    def restart(self) -> None:
        """Discard everything in the file, and write a new header."""
        self._file.truncate(0)
        self.header = self._new_header
        self.append(self.header)

    def replay(self, remember: Callable[[Entry], None]) -> None:
        """Pass each stored entry to `remember`, and leave the file ready for `append`.

        `remember` signals a damaged entry with `ValueError`, `LookupError` or `TypeError`. That is
        an `InputError`, except in an unfinished last line, which is removed.
        """
        self._file.seek(0)
        line = self._file.readline()
        end = len(line)
        for row, line in enumerate(self._file, start=2):
            try:
                if line.strip():
                    remember(json.loads(line))
            except (ValueError, LookupError, TypeError):
                if line.endswith(b"\n"):
                    raise InputError(
                        f"{self.path}, row {row} is damaged. Mend it, or remove it."
                    ) from None
                self._file.truncate(end)  # a kill cut it short
                return
            end += len(line)
        if not line.endswith(b"\n"):
            self._write(b"\n")

    def append(self, entry: Entry) -> None:
        """Add an entry, and return once it is on disk."""
        self._write(_line(entry))

    def _write(self, content: bytes) -> None:
        """Write and sync bytes, bypassing the file's buffer, which would fail again on closing."""
        descriptor = self._file.fileno()
        try:
            while content:
                content = content[os.write(descriptor, content) :]
            os.fsync(descriptor)
        except OSError as error:
            raise InputError(
                f"{self.path}: {error.strerror}. What it holds is safe. Start again to resume."
            ) from error


@contextmanager
def open_log(path: PathLike, form: DocumentFormat, fields: Entry) -> Iterator[AppendLog]:
    """Open or create a log, locked against other processes. `fields` go in a new file's header."""
    check_writable(path)
    target = Path(os.path.realpath(path))
    with ExitStack() as stack:
        try:
            lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
            stack.enter_context(lock)
            file = stack.enter_context(open(path, "a+b"))
        except Timeout:
            raise InputError(f"{path} is being recorded by another process.") from None
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. It must be writable.") from error
        yield AppendLog(path, file, form, fields)


def _line(entry: Entry) -> bytes:
    """Encode an entry as one line of JSON."""
    return json.dumps(entry).encode() + b"\n"

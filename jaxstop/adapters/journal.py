"""The recorder's file: a line of JSON for each call, on disk before the next call starts."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from jaxstop._files import PathLike, check_writable
from jaxstop.errors import InputError

_FORMAT, _VERSION = "jaxstop-recording", 1

Entry = dict[str, Any]


class Journal:
    def __init__(self, path: PathLike, file: IO[bytes], stages: list[str]) -> None:
        self.path, self._file = path, file
        self.calls: dict[int, list[Entry]] = {}
        """By example, an entry for each stage that has run."""
        header = {"format": _FORMAT, "version": _VERSION, "stages": stages}
        file.seek(0)
        first = file.readline(10_000_000)
        unwritten = not first.endswith(b"\n") and _line(header).startswith(first)
        if unwritten:
            file.truncate(0)
            self._append(header)
            return
        self._check_header(first, stages)
        end, line = file.tell(), first
        for row, line in enumerate(file, start=2):
            try:
                self._remember(json.loads(line) if line.strip() else None)
            except (ValueError, LookupError, TypeError):
                if line.endswith(b"\n"):
                    raise InputError(
                        f"{path}, row {row} is damaged. Mend it, or remove it."
                    ) from None
                file.truncate(end)  # a kill cut it short
                return
            end += len(line)
        if not line.endswith(b"\n"):
            file.write(b"\n")

    def add(self, entry: Entry) -> None:
        """It replaces any entry for its stage and, if it is a new call, those of later stages."""
        self._append(entry)
        self._remember(entry)

    def _remember(self, entry: Entry | None) -> None:
        if entry is not None:
            if not {"call", "digest", "cost", "seconds"} <= set(entry):
                raise KeyError(entry)
            calls = self.calls.setdefault(entry["example"], [])
            stage = entry["stage"]
            if stage <= len(calls) and calls[stage - 1]["call"] == entry["call"]:
                calls[stage - 1] = entry
            elif stage <= len(calls) + 1:  # otherwise the stage before it has been removed
                calls[stage - 1 :] = [entry]

    def _append(self, entry: Entry) -> None:
        try:
            self._file.write(_line(entry))
            self._file.flush()
            os.fsync(self._file.fileno())
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}. Call again to resume.") from error

    def _check_header(self, line: bytes, stages: list[str]) -> None:
        try:
            header = json.loads(line)
            newer, recorded = header["version"] > _VERSION, header["stages"]
            known = header["format"] == _FORMAT
        except (ValueError, LookupError, TypeError):
            known = False
        if not known:
            raise InputError(f"{self.path} is not a recording. Give a new file.")
        if newer:
            raise InputError(f"{self.path} has a newer format version. Upgrade jaxstop.")
        if recorded != stages:
            raise InputError(
                f"{self.path} recorded the stages {recorded}, not {stages}. Give a new file."
            )


@contextmanager
def open_journal(path: PathLike, stages: list[str]) -> Iterator[Journal]:
    check_writable(path)
    with open(path, "a+b") as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{path} is being recorded by another process.") from None
        yield Journal(path, file, stages)


def _line(entry: Entry) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def pack(value: Any) -> Any:
    """As JSON that `unpack` turns back into an equal value of the same types, or `TypeError`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if hasattr(value, "block_until_ready"):  # a JAX array comes back as a NumPy one
        return pack(np.asarray(value))
    if type(value) is list:
        return [pack(item) for item in value]
    if type(value) is tuple:
        return {"tuple": pack(list(value))}
    if type(value) is dict:
        return {"dict": [[pack(key), pack(item)] for key, item in value.items()]}
    if (
        type(value) is np.ndarray or isinstance(value, np.generic)
    ) and value.dtype.char in "?bBhHiIlLqQefdU":
        return {"array": value.ravel().tolist(), "dtype": value.dtype.str, "shape": value.shape}
    raise TypeError(type(value).__name__)


def unpack(packed: Any) -> Any:
    if isinstance(packed, list):
        return [unpack(item) for item in packed]
    if not isinstance(packed, dict):
        return packed
    if "tuple" in packed:
        return tuple(unpack(packed["tuple"]))
    if "dict" in packed:
        return dict(unpack(packed["dict"]))
    return np.array(packed["array"], packed["dtype"]).reshape(packed["shape"])[()]

"""The recorder's file: a line of JSON for each call, on disk before the next call starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from jaxstop._append_log import AppendLog, Entry, open_log
from jaxstop._documents import DocumentFormat
from jaxstop._files import PathLike
from jaxstop.errors import InputError

_FORMAT = DocumentFormat("jaxstop-recording", 1, "a recording", "record")


class Journal:
    def __init__(self, log: AppendLog) -> None:
        self.path, self._log = log.path, log
        self.calls: dict[int, list[Entry]] = {}
        """By example, an entry for each stage that has run."""
        log.replay(self._remember)

    def add(self, entry: Entry) -> None:
        """It replaces any entry for its stage and, if it is a new call, those of later stages."""
        self._log.append(entry)
        self._remember(entry)

    def _remember(self, entry: Entry) -> None:
        if not {"call", "digest", "cost", "seconds"} <= set(entry):
            raise KeyError(entry)
        calls = self.calls.setdefault(entry["example"], [])
        stage = entry["stage"]
        if stage <= len(calls) and calls[stage - 1]["call"] == entry["call"]:
            calls[stage - 1] = entry
        elif stage <= len(calls) + 1:  # otherwise the stage before it has been removed
            calls[stage - 1 :] = [entry]


@contextmanager
def open_journal(path: PathLike, stages: list[str]) -> Iterator[Journal]:
    with open_log(path, _FORMAT, {"stages": stages}) as log:
        if (recorded := log.header["stages"]) != stages:
            raise InputError(
                f"{path} recorded the stages {recorded}, not {stages}. Give a new file."
            )
        yield Journal(log)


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

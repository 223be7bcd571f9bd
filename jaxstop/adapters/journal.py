"""The recorder's file: a line of JSON for each call, on disk before the next call starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from msgspec import Meta, Struct

from jaxstop.errors import InputError
from jaxstop.storage.append_log import AppendLog, Entry, open_log
from jaxstop.storage.documents import DocumentFormat
from jaxstop.storage.files import PathLike
from jaxstop.storage.records import Whole, as_record

_FORMAT = DocumentFormat("jaxstop-recording", 1, "a recording", "record")


class _Line(Struct):
    """What every line has. The rest of it depends on how the call went."""

    call: str
    example: Whole
    digest: Any
    stage: Annotated[int, Meta(ge=1)]
    seconds: float
    cost: float


class Journal:
    def __init__(self, log: AppendLog) -> None:
        self.path, self._log = log.path, log
        self.calls: dict[int, list[Entry]] = {}
        """By example, an entry for each stage that has run."""
        log.replay(self._remember)

    def add(self, entry: Entry) -> None:
        """Save an entry. It replaces its stage's and, if it is a new call, the later stages'."""
        self._log.append(entry)
        self._remember(entry)

    def _remember(self, entry: Entry) -> None:
        line = as_record(entry, _Line)
        calls, stage = self.calls.setdefault(line.example, []), line.stage
        if stage <= len(calls) and calls[stage - 1]["call"] == line.call:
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

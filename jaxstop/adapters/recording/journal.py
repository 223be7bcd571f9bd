"""The file of a recording: a line of JSON for each call as it ends, and one for its grade.

`calls` appends to it, and replays it to resume. It builds on the `AppendLog` of `storage`.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from statistics import fmean
from threading import Lock
from typing import Annotated, Any

from msgspec import Meta, Struct

from jaxstop.errors import InputError
from jaxstop.storage.append_log import AppendLog, Entry, open_log
from jaxstop.storage.documents import DocumentFormat
from jaxstop.storage.files import PathLike
from jaxstop.storage.records import Whole, as_record

_FORMAT = DocumentFormat("jaxstop-recording", 2, "a recording", "record")
_LATEST = 1000


class _Line(Struct):
    """The fields of every line in a recording's file. Other fields depend on how the call went."""

    call: str
    example: Whole
    digest: Any
    stage: Annotated[int, Meta(ge=1)]
    seconds: float
    cost: float
    paid: Annotated[float, Meta(ge=0)] = 0.0
    """What the call cost, if it failed."""


class Journal:
    """The open file of a recording, which logs each call of a stage on an example.

    It also holds the calls by example, and their total cost. Threads may add to it.
    """

    def __init__(self, log: AppendLog) -> None:
        self.path, self._log, self._lock = log.path, log, Lock()
        self.calls: dict[int, list[Entry]] = {}
        """By example, an entry for each stage that has run."""
        self.spent = 0.0
        """The cost of every call in the file, with those that failed or were made again."""
        self._costs: dict[int, dict[str, float]] = defaultdict(dict)
        """The cost of each graded call, by stage and then by the call's id."""
        log.replay(self._remember)

    def mean_cost(self, stage: int) -> float:
        """Return the mean cost of this stage's latest calls that succeeded, or 0 if none has."""
        with self._lock:
            return fmean([*islice(reversed(self._costs[stage].values()), _LATEST)] or [0])

    def add(self, entry: Entry) -> None:
        """Append an entry. It adds to a known call, or replaces its stage's and all later ones."""
        with self._lock:
            self._log.append(entry)
            self._remember(entry)

    def _remember(self, entry: Entry) -> None:
        line = as_record(entry, _Line)
        calls, stage = self.calls.setdefault(line.example, []), line.stage
        if stage <= len(calls) and calls[stage - 1]["call"] == line.call:
            self.spent -= _paid(calls[stage - 1])
            calls[stage - 1] = calls[stage - 1] | entry
        elif stage <= len(calls) + 1:  # otherwise the stage before it has been removed
            calls[stage - 1 :] = [entry]
        self.spent += _paid(entry)
        if "reward" in entry:
            self._costs[stage][line.call] = line.cost


def _paid(entry: Entry) -> float:
    """Return what a recorded call cost, whether it succeeded or failed, or 0 if that is unknown."""
    return entry["cost"] if "reward" in entry else entry.get("paid", 0.0)


@contextmanager
def open_journal(path: PathLike, stages: list[str]) -> Iterator[Journal]:
    """Open or create the file that records these `stages`, and refuse one made for other stages."""
    with open_log(path, _FORMAT, {"stages": stages}) as log:
        if (recorded := log.header["stages"]) != stages:
            raise InputError(
                f"{path} recorded the stages {recorded}, not {stages}. Give a new file."
            )
        yield Journal(log)

"""The recorder's file: a line of JSON for each call as it ends, and one for its grade."""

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
    """What every line has. The rest of it depends on how the call went."""

    call: str
    example: Whole
    digest: Any
    stage: Annotated[int, Meta(ge=1)]
    seconds: float
    cost: float
    paid: Annotated[float, Meta(ge=0)] = 0.0
    """For a call that failed."""


class Journal:
    """Threads may add to it at once."""

    def __init__(self, log: AppendLog) -> None:
        self.path, self._log, self._lock = log.path, log, Lock()
        self.calls: dict[int, list[Entry]] = {}
        """By example, an entry for each stage that has run."""
        self.spent = 0.0
        """The cost of every call in the file, with those that failed or were made again."""
        self._costs: dict[int, dict[str, float]] = defaultdict(dict)
        """By stage and then by call, for those that were graded."""
        log.replay(self._remember)

    def mean_cost(self, stage: int) -> float:
        """Of this stage's latest calls that succeeded, or 0 if there are none."""
        with self._lock:
            return fmean([*islice(reversed(self._costs[stage].values()), _LATEST)] or [0])

    def add(self, entry: Entry) -> None:
        """Save more of a call or, if it is new, replace its stage's and the later stages'."""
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
    return entry["cost"] if "reward" in entry else entry.get("paid", 0.0)


@contextmanager
def open_journal(path: PathLike, stages: list[str]) -> Iterator[Journal]:
    with open_log(path, _FORMAT, {"stages": stages}) as log:
        if (recorded := log.header["stages"]) != stages:
            raise InputError(
                f"{path} recorded the stages {recorded}, not {stages}. Give a new file."
            )
        yield Journal(log)

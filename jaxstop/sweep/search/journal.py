"""`Journal`: a search's rounds, stored in numbered files from which it resumes.

Each file holds the rounds since the last, and the search's `Position` after them. It is written
whole or not at all, and a search is deterministic, so a kill at any moment changes no result.
"""

import io
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxstop.sweep.runs.folder import read_arrays, save_arrays
from jaxstop.sweep.search.trials import Numbers, Round, joined

SECONDS_BETWEEN_SAVES = 1.0
_MOST_UNSAVED_BYTES = 10**8


class Position(NamedTuple):
    """What a search does next, beyond what its scores say."""

    waiting: Numbers = np.zeros(0, np.intp)
    """The trials that go on to the next rung. With none, it races or proposes."""
    next_rung: int = 0
    states: np.ndarray = np.zeros(0, np.uint8)
    """The optimisers' states and the curves of the waiting runs, as bytes."""
    unraced: int = 0
    """How many trials have begun since the last race."""
    heats: int = 0
    """How many heats the race that is under way has had."""


class Journal:
    """A reader and writer of the files of rounds in a study's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._files = folder, 0
        self._unsaved: list[tuple[Round, Position]] = []
        self._saved_at = time.monotonic()

    def __iter__(self) -> Iterator[tuple[Round, Position]]:
        """Yield each file's rounds as one, up to the first file that is missing or damaged."""
        for self._files in count():
            path = self.folder / "batches" / _name(self._files)
            if not (arrays := path.exists() and read_arrays(path, _FIELDS)):
                break
            yield _from_arrays(arrays)

    def drop_the_rest(self) -> None:
        """Delete the files after those that were read, since what they followed is lost."""
        for later in self.folder.glob("batches/rounds-*.npz"):
            if later.name > _name(self._files):
                later.unlink()

    def append(self, round: Round, position: Position) -> None:
        """Add a round, and save if a second has passed, since a file for each would be slow."""
        self._unsaved.append((round, position))
        is_large = sum(each.params.nbytes for each, _ in self._unsaved) > _MOST_UNSAVED_BYTES
        if is_large or time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        """Write the rounds that are not yet saved."""
        if self._unsaved:
            rounds, positions = zip(*self._unsaved, strict=True)
            arrays = _as_arrays(joined(rounds), positions[-1])
            save_arrays(self.folder, _name(self._files), **arrays)
            self._files, self._unsaved, self._saved_at = self._files + 1, [], time.monotonic()


def as_bytes(round: Round, position: Position) -> bytes:
    """Pack a file's content, less the parameters, for the processes that cannot read the folder."""
    np.savez(content := io.BytesIO(), **_as_arrays(round._replace(params=np.zeros(0)), position))
    return content.getvalue()


def from_bytes(content: bytes) -> tuple[Round, Position]:
    """Unpack what `as_bytes` packed."""
    with np.load(io.BytesIO(content)) as arrays:
        return _from_arrays([arrays[name] for name in _FIELDS])


_FIELDS = *Round._fields, *Position._fields


def _name(number: int) -> str:
    """Name the journal's file of this number, so that names sort as numbers do."""
    return f"rounds-{number:07}.npz"


def _as_arrays(round: Round, position: Position) -> dict[str, Any]:
    """Name the arrays of a file."""
    return dict(zip(_FIELDS, map(np.asarray, (*round, *position)), strict=True))


def _from_arrays(arrays: list[np.ndarray]) -> tuple[Round, Position]:
    """Rebuild a file's rounds and position from its arrays, in the order of `_FIELDS`."""
    *round, waiting, next_rung, states, unraced, heats = arrays
    return Round(*round), Position(waiting, int(next_rung), states, int(unraced), int(heats))

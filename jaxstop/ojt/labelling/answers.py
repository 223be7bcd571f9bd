"""Keep the labels that a person has typed, in a file with a line for each answer.

`Session` records every answer here as it is given, so that the same command can resume. The
labelled table is rebuilt from this file.
"""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from msgspec import UNSET, Struct, UnsetType

from jaxstop.errors import InputError
from jaxstop.io.formats.sheet import Sheet
from jaxstop.storage.append_log import AppendLog, Entry, open_log
from jaxstop.storage.documents import DocumentFormat
from jaxstop.storage.files import PathLike, read_bytes, write_atomically
from jaxstop.storage.records import Whole, as_record

logger = logging.getLogger(__name__)

_FORMAT = DocumentFormat("jaxstop-answers", 2, "a file of answers", "jaxstop label")


class _Line(Struct):
    """One line of a file of answers: a row's label, a skip (a null label) or an undo."""

    row: Whole
    digest: str
    position: Whole
    label: str | UnsetType | None = UNSET
    undo: bool = False

    def __post_init__(self) -> None:
        if self.label is UNSET and not self.undo:
            raise ValueError("it has no label")


class Answers:
    """The labels given so far for a table's rows, kept in memory and never saved.

    This serves when a column supplies the answers in place of a person.
    """

    def __init__(self) -> None:
        self.history: list[tuple[int, str | None]] = []
        """Rows and their labels, from the oldest to the newest. None is a skip."""
        self.given: dict[int, str | None] = {}
        """Each row's newest answer."""
        self.undone = False
        self.position = 0
        """How many rows the agent had gone through."""

    @property
    def labels(self) -> dict[int, str]:
        """The newest label of each row that was answered and not skipped."""
        return {row: label for row, label in self.given.items() if label is not None}

    def record(self, row: int, label: str | None, *, undo: bool = False) -> None:
        """Add a row's label, or None for a skip. With `undo`, remove its newest answer."""
        if undo:
            places = [place for place, (other, _) in enumerate(self.history) if other == row]
            self.history = [x for place, x in enumerate(self.history) if place not in places[-1:]]
            self.given, self.undone = dict(self.history), True
        else:
            self.history.append((row, label))
            self.given[row] = label


class SavedAnswers(Answers):
    """The labels that a person has given for a table's rows, saved in a file to resume from.

    Each is matched to its row by a hash of the cells, so the table may be sorted or extended
    between runs.
    """

    def __init__(self, log: AppendLog, sheet: Sheet) -> None:
        super().__init__()
        self._log, self._sheet, self._strays = log, sheet, 0
        self._found: dict[tuple[int, str], int | None] = {}
        self._outputs: set[str] = set()
        if log.is_empty:
            log.restart()
        self._columns = log.header["columns"]
        if not isinstance(self._columns, list) or not all(
            isinstance(name, str) and name in sheet.columns for name in self._columns
        ):
            raise self._mismatch()
        log.replay(self._remember)
        if self._strays and not self.given:
            raise self._mismatch()
        if self._strays:
            logger.warning(
                "%d line(s) of %s are about rows that the table no longer has. They are kept, and "
                "not used.",
                self._strays,
                log.path,
            )

    def record(self, row: int, label: str | None, *, undo: bool = False) -> None:
        (digest,) = self._digests(row, 1)
        what = {"undo": True} if undo else {"label": label}
        self._log.append({"row": row, **what, "position": self.position, "digest": digest})
        super().record(row, label, undo=undo)

    def check_output(self, out: Path) -> None:
        """Raise if the output file was edited, as rebuilding it would undo the edit."""
        if self._outputs and out.exists() and _sha256(read_bytes(out, 2**40)) not in self._outputs:
            raise InputError(
                f"{out} was changed after it was written, and that would be lost. Rename or remove "
                "it, and give any corrections with --fix ROW=LABEL."
            )

    def write_output(self, content: bytes, out: Path) -> None:
        """Write the labelled table, noting its hash first so a kill never makes it seem edited."""
        self.check_output(out)
        if (digest := _sha256(content)) not in self._outputs:
            self._log.append({"output": digest})
        write_atomically(out, content)

    def _remember(self, entry: Entry) -> None:
        if "output" in entry:
            self._outputs.add(entry["output"])
            return
        line = as_record(entry, _Line)
        row, digest, label = line.row, line.digest, None if line.label is UNSET else line.label
        if (row, digest) not in self._found:
            self._found[row, digest] = self._find(row, digest)
        found = self._found[row, digest]
        if found is None:
            self._strays += 1
        else:
            self.position = line.position
            Answers.record(self, found, label, undo=line.undo)

    def _find(self, row: int, digest: str) -> int | None:
        """Find an answer's row: its old one or else a copy that no other answer has taken."""
        taken, unmoved = set(self._found.values()), self._digests(row, 1) == [digest]
        if unmoved and row not in taken:
            return row
        copies = self._copies.get(digest, [])
        return next((each for each in copies if each not in taken), copies[0] if copies else None)

    @cached_property
    def _copies(self) -> dict[str, list[int]]:
        copies: dict[str, list[int]] = {}
        for row, digest in enumerate(self._digests(0, len(self._sheet.rows))):
            copies.setdefault(digest, []).append(row)
        return copies

    @cached_property
    def _texts(self) -> list:
        return [self._sheet.text(name) for name in self._columns]

    def _digests(self, start: int, count: int) -> list[str]:
        """Hash the content of `count` rows, from `start` on."""
        columns = (cells[start : start + count].to_pylist() for cells in self._texts)
        return [_digest(cells) for cells in zip(*columns, strict=True)]

    def _mismatch(self) -> InputError:
        return InputError(
            f"{self._log.path} holds answers about other rows or columns than those of "
            f"{self._sheet.source}. Give the table that they were for, or another --out."
        )


def _sha256(content: bytes) -> str:
    """Return the first 20 hexadecimal digits of the SHA-256 of some bytes."""
    return hashlib.sha256(content).hexdigest()[:20]


def _digest(cells: Sequence[str]) -> str:
    """Hash a row's cells, in a way that survives a spreadsheet's saving them again."""
    return _sha256(json.dumps(list(map(_plain, cells))).encode())


def _plain(cell: str) -> str:
    """Normalise a cell's text, since a spreadsheet saves 1.50 as 1.5 and true as TRUE."""
    try:
        return cell if cell.isdigit() else format(float(cell), ".15g")
    except ValueError:
        return cell.casefold()


@contextmanager
def saved_answers(path: PathLike, sheet: Sheet) -> Iterator[SavedAnswers]:
    """Open or create the file of answers about this table, for the length of a `with` block."""
    with open_log(path, _FORMAT, {"columns": list(sheet.columns)}) as log:
        yield SavedAnswers(log, sheet)

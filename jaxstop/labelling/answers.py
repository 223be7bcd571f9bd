"""What the person has typed. It is kept in a file of its own, a line for each answer."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from jaxstop._append_log import AppendLog, Entry, open_log
from jaxstop._documents import DocumentFormat
from jaxstop._files import PathLike
from jaxstop.errors import InputError
from jaxstop.io.sheet import Sheet

logger = logging.getLogger(__name__)

_FORMAT = DocumentFormat("jaxstop-answers", 1, "a file of answers", "jaxstop label")


class Answers:
    """In memory alone, as for a trial."""

    def __init__(self) -> None:
        self.given: dict[int, str | None] = {}
        """By row, from the oldest to the newest. None is a skip."""
        self.position = 0
        """How many rows the agent had gone through."""

    @property
    def labels(self) -> dict[int, str]:
        return {row: label for row, label in self.given.items() if label is not None}

    def record(self, row: int, label: str | None, *, undo: bool = False) -> None:
        self.given.pop(row, None)
        if not undo:
            self.given[row] = label


class _SavedAnswers(Answers):
    """An answer finds its row by content, so the table may be sorted or extended in between."""

    def __init__(self, log: AppendLog, sheet: Sheet) -> None:
        super().__init__()
        self._log, self._sheet, self._strays = log, sheet, 0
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

    def _remember(self, entry: Entry) -> None:
        row, digest, undo = int(entry["row"]), entry["digest"], "undo" in entry
        label, position = None if undo else entry["label"], int(entry["position"])
        if not isinstance(label, str | None) or min(row, position) < 0:
            raise TypeError(label)
        found = row if self._digests(row, 1) == [digest] else self._rows.get(digest)
        if found is None:
            self._strays += 1
        else:
            self.position = position
            Answers.record(self, found, label, undo=undo)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {digest: row for row, digest in enumerate(self._digests(0, len(self._sheet.rows)))}

    @cached_property
    def _texts(self) -> list:
        return [self._sheet.text(name) for name in self._columns]

    def _digests(self, start: int, count: int) -> list[str]:
        columns = (cells[start : start + count].to_pylist() for cells in self._texts)
        return [_digest(cells) for cells in zip(*columns, strict=True)]

    def _mismatch(self) -> InputError:
        return InputError(
            f"{self._log.path} holds answers about other rows or columns than those of "
            f"{self._sheet.source}. Give the table that they were for, or another --out."
        )


def _digest(cells: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(list(map(_plain, cells))).encode()).hexdigest()[:20]


def _plain(cell: str) -> str:
    """A spreadsheet saves 1.50 as 1.5, and it is still the same row."""
    try:
        return cell if cell.isdigit() else format(float(cell), ".15g")
    except ValueError:
        return cell


@contextmanager
def saved_answers(path: PathLike, sheet: Sheet) -> Iterator[Answers]:
    with open_log(path, _FORMAT, {"columns": list(sheet.columns)}) as log:
        yield _SavedAnswers(log, sheet)

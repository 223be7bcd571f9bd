"""Read a file of rows, have them labelled, and write a file of labelled rows.

`jaxstop label` calls this. The answers come from a person or, in a *trial*, from a column that
already has them.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxstop.errors import InputError
from jaxstop.io.formats.header import from_spreadsheet_text
from jaxstop.io.formats.numbers import look_missing
from jaxstop.io.formats.sheet import Sheet, Wanted, canonical, category_key
from jaxstop.io.formats.sources import read_sheet
from jaxstop.io.write import as_csv, write_csv
from jaxstop.ojt.labelling.answers import Answers, saved_answers
from jaxstop.ojt.labelling.embedding import Embedding, embed
from jaxstop.ojt.labelling.interview import interview, parse_fix
from jaxstop.ojt.labelling.session import Session
from jaxstop.storage.files import check_writable

logger = logging.getLogger(__name__)

_ANSWERS_SUFFIX = ".answers.jsonl"


class Summary(NamedTuple):
    """The result of labelling a table: how many rows were asked about, skipped and predicted.

    It also has the classes, and whether the labelling was finished.
    """

    rows: int
    asked: int
    skipped: int
    predicted: int
    classes: list[str]
    finished: bool
    accuracy: float | None = None
    """In a trial, the share of predicted labels that match the column, where it has one."""


def answers_path(out: Path) -> Path:
    """Return the path of the file of typed answers that belongs to this output."""
    return out.with_name(out.name + _ANSWERS_SUFFIX)


def read_rows(
    path: Path, out: Path, features: Sequence[str], ignore: Sequence[str], encoding: str | None
) -> tuple[Sheet, Embedding]:
    """Read a table to be labelled, and prepare its rows' feature vectors.

    It uses the columns in `features`, or all if that is empty, less those in `ignore`. It first
    checks that the output `out` can be written.
    """
    check_writable(out, path)
    if out.name.endswith(_ANSWERS_SUFFIX):
        raise InputError(f"{out} is named as typed answers are. Give another --out.")
    check_writable(answers_path(out), path)
    sheet = read_sheet(path, Wanted((), whole=True), encoding)
    Wanted([*features, *ignore], whole=True).positions(str(path), list(sheet.names.values()))
    columns = dict.fromkeys(map(canonical, features or sheet.columns))
    used = [name for name in columns if name not in set(map(canonical, ignore))]
    return sheet, embed(sheet, used, chosen=bool(features))


def label_with_person(
    sheet: Sheet, embedding: Embedding, budget: int, out: Path, fixes: Sequence[str], seed: int
) -> Summary:
    """Label a table by asking a person up to `budget` questions, and write it to `out`.

    It resumes from any saved answers, and first applies the `fixes`, each "ROW=LABEL". Ctrl-C is
    one more way to quit.
    """
    corrections = [parse_fix(sheet, fix) for fix in fixes]
    with saved_answers(answers_path(out), sheet) as answers:
        answers.check_output(out)
        if answers.given:
            logger.warning("Resuming with %d answer(s).", len(answers.labels))
        session = Session(embedding, np.arange(len(sheet.rows)), budget, answers, seed)
        for correction in corrections:
            session.record(*correction)
        try:
            finished = interview(session, sheet)
        except KeyboardInterrupt:
            # It may have come half way through an update.
            session = Session(embedding, np.arange(len(sheet.rows)), budget, answers, seed)
            finished = False
        if answers.labels or (answers.undone and out.exists()):
            answers.write_output(as_csv(session.labelled(sheet)), out)
        return _summary(sheet, session, finished)


def label_with_column(
    sheet: Sheet, embedding: Embedding, budget: int, out: Path, column: str, seed: int
) -> Summary:
    """Simulate labelling a table, with the answers taken from `column` and not from a person.

    It asks up to `budget` questions, writes the table to `out`, and measures the predictions'
    accuracy.
    """
    if answers_path(out).exists():
        raise InputError(f"{out} belongs to typed answers. Give the trial another --out.")
    truth = _given_answers(sheet, canonical(column))
    askable = np.flatnonzero(list(map(bool, truth)))
    if not askable.size:
        raise InputError(f"{sheet.source}: the column {column!r} is empty. Fill in some answers.")
    session = Session(embedding, askable, budget, Answers(), seed)
    while (row := session.next_row()) is not None:
        session.record(row, truth[row])
    columns = session.labelled(sheet)
    write_csv(columns, out)
    labels, judged = list(columns.values())[-3], np.setdiff1d(askable, list(session.answers.given))
    right = [labels[row] == truth[row] for row in judged]
    return _summary(sheet, session, True)._replace(
        accuracy=float(np.mean(right)) if right else None
    )


def _given_answers(sheet: Sheet, column: str) -> list[str]:
    """Read a column of answers, each in its commonest spelling, with "" for a missing one."""
    cells = sheet.text(column)
    given = list(map(from_spreadsheet_text, cells.to_pylist()))
    classes = {"none", *("-" if "+" in given else "")}  # there, these are meant as answers
    marks = {given[row] for row in np.flatnonzero(look_missing(cells))} - classes
    if shown := sorted(marks - {""}):
        logger.warning("In %s, %s is taken as no answer.", sheet.names[column], " or ".join(shown))
    keys = {x: category_key(x) for x, _ in Counter(given).most_common() if x not in marks}
    commonest = {key: answer for answer, key in reversed(keys.items())}
    return ["" if answer in marks else commonest[keys[answer]] for answer in given]


def _summary(sheet: Sheet, session: Session, finished: bool) -> Summary:
    """Count a session's asked, skipped and predicted rows, and warn if it has only one class."""
    rows, asked = len(sheet.rows), len(session.answers.labels)
    skipped = len(session.answers.given) - asked
    if len(session.classes) == 1 and rows > asked:
        logger.warning("Only one label has been given, so every row has it.")
    return Summary(rows, asked, skipped, rows - asked if asked else 0, session.classes, finished)

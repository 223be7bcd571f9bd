"""Read the right answers to a log's questions from a second file.

`read_votes` calls this for its argument `truths`, which may be any table that `io` reads.
"""

import logging
from collections.abc import Mapping, Sequence

from jaxstop.errors import InputError
from jaxstop.io.answer_column import spelled_as
from jaxstop.io.formats.sheet import Wanted, canonical, plain_id
from jaxstop.io.formats.sources import read_sheet
from jaxstop.storage.files import PathLike

_USUAL_NAMES = ("truth", "target", "label", "gold", "answer")
_USUAL_IDS = ("id", "custom_id", "doc_id", "question_id", "question")

logger = logging.getLogger(__name__)


def read_truths(
    path: PathLike,
    column: str | None,
    answers: Mapping[str, Sequence[str | None]],
    encoding: str | None,
) -> dict[str, str]:
    """Read a table of right answers, and return them by question id.

    `answers` maps each question's id to its sampled answers. The table's id column is the one that
    holds most of those ids. The right answers are in `column`, or else in one with a usual name. A
    question that has none is left out.
    """
    questions = list(answers)
    sheet = read_sheet(path, Wanted([column] if column else [], usual=_USUAL_NAMES), encoding)
    names = [x for x in ([canonical(column)] if column else _USUAL_NAMES) if x in sheet.columns]
    if not names:
        raise InputError(
            f"{sheet.source}: no column is named {' or '.join(_USUAL_NAMES)}. Name the one with "
            "the right answers, as `truth_column`."
        )
    wanted = set(questions)
    columns = {
        name: [*map(plain_id, sheet.text(name).to_pylist())]
        for name in sheet.columns
        if name != names[0]
    }
    ranks = {name: (len(wanted & {*x}), name in _USUAL_IDS) for name, x in columns.items()}
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    ids = columns[best[0]] if best else []
    if not wanted & {*ids}:
        raise InputError(
            f"{sheet.source}: no column holds the questions' ids, such as {questions[0]!r}. Add "
            "one, or say with `question_pattern` which part of an id names its question."
        )
    if others := [name for name in best if columns[name] != ids]:
        raise InputError(
            f"{sheet.source}: the questions' ids could be in {sheet.names[best[0]]!r} or in "
            f"{sheet.names[others[0]]!r}. Name the right one, and no other, 'id'."
        )
    truths: dict[str, str] = {}
    cells = spelled_as(sheet, names[0], [[*filter(None, answers.get(key, ()))] for key in ids])
    for index, (key, truth) in enumerate(zip(ids, cells, strict=True)):
        if truth and key in wanted and truths.setdefault(key, truth) != truth:
            raise sheet.error(
                index, f"{key!r} has {truth!r}, but {truths[key]!r} on an earlier row."
            )
    if not truths:
        raise InputError(f"{sheet.source}: {sheet.names[names[0]]!r} is empty. Fill it in.")
    if missing := [key for key in questions if key not in truths]:
        logger.warning(
            "%s has no right answer for %d question(s), such as %r. They are left out.",
            *(sheet.source, len(missing), missing[0]),
        )
    return truths

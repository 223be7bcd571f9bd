"""Read the results of OpenAI's Batch API and of Anthropic's Message Batches.

`read_votes` calls this, and `replies.reply` reads each response.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from jaxstop.errors import InputError
from jaxstop.features.votes import answer_key
from jaxstop.io.formats.sheet import plain_id
from jaxstop.llm.logs.lines import (
    ABSENT,
    Line,
    Lines,
    LogFile,
    LogFormat,
    line_of,
    note_losses,
    read_each,
    value_at,
)
from jaxstop.llm.replies.reply import Reply

_BEFORE_A_COUNT = re.compile(r"(?i)(.+?)(?:[-_:/#.](?:sample|run|rep|s|n)?[-_]?\d+)?")


def _is_batch(line: Mapping[str, Any]) -> bool:
    """Tell whether a line of JSON is a result from OpenAI's or Anthropic's batch API."""
    is_anthropic = value_at(line, "result.type") is not ABSENT
    return "custom_id" in line and ("response" in line or is_anthropic)


def _lines(log: LogFile) -> Lines:
    """Read the answers and costs of each request in a batch API's results, as a `Line` each.

    Requests that failed and were not billed are skipped.
    """
    failed: list[Any] = []
    replies: list[Reply] = []

    def read(found: dict[str, Any]) -> Line | None:
        if not _is_batch(found):
            raise InputError("it has no custom_id and response, as the first line has.")
        body = value_at(found, "response.body" if "response" in found else "result.message")
        has_failed = (
            found.get("error")
            or value_at(found, "response.status_code") not in (200, "200", ABSENT)
            or value_at(found, "result.type") not in ("succeeded", ABSENT)
            or not found.get("response", found.get("result"))
        )
        if has_failed and not isinstance(value_at(body, "usage"), dict):
            failed.append(found["custom_id"])
            return None
        replies.append(Reply.of(body))
        return line_of(found["custom_id"], replies[-1], log)

    # A batch comes back in the order that it ran, in which short replies may be first.
    lines = sorted(read_each(log, read), key=lambda each: _natural(each[1].question))
    note_losses(log, failed, replies)
    _refuse_repeats(lines, log.path)
    is_one_each = all(len(line.answers) == 1 for _, line in lines)
    yield from _by_question(lines, log.path) if is_one_each and not log.question_pattern else lines


def _by_question(lines: list[tuple[int, Line]], path: str) -> Lines:
    """Group a batch's requests into questions by their ids, so "q7-2" is a sample of "q7".

    But algebra_1 and algebra_2 may be two questions, and not two samples of one. So such ids are
    refused if their prompts differ in length, or if they would make the whole batch one question.
    """
    first: dict[str, Line] = {}
    for row, line in lines:
        found = _BEFORE_A_COUNT.fullmatch(key := plain_id(answer_key(line.question) or ""))
        other = first.setdefault(question := found[1] if found else key, line)
        if other.prompt_tokens != line.prompt_tokens:
            raise InputError(
                f"{path}: {other.question!r} and {line.question!r} seem samples of one question, "
                "but their prompts differ in length. If they are, say with `question_pattern` "
                "which part of an id names its question."
            )
        yield row, line._replace(question=question)
    if len(first) == 1 < len(lines):
        raise InputError(
            f"{path}: every id is {next(iter(first))!r} and a count, so they seem one question. "
            "Say with `question_pattern` which part of an id names its question."
        )


def _refuse_repeats(lines: Sequence[tuple[int, Line]], path: str) -> None:
    """Raise an `InputError` if two lines of a batch have the same `custom_id`."""
    counts = Counter(str(line.question) for _, line in lines)
    for row, line in reversed(lines):
        if counts[str(line.question)] > 1:
            raise InputError(
                f"{path}, row {row}: the custom_id {line.question!r} is on an earlier line too. "
                "Give each request an id of its own, and each line once."
            )


def _natural(key: Any) -> list[tuple[int, str]]:
    """Make a sort key that orders the digits in an id as numbers, so "q2" comes before "q10"."""
    return [(len(x) * x.isdecimal(), x) for x in re.split(r"(\d+)", str(key))]


BATCH = LogFormat(lambda log: _is_batch(log.first), _lines, has_truths=False)

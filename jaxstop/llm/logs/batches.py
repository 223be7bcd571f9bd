"""Read the results of OpenAI's Batch API and of Anthropic's Message Batches.

`read_votes` calls this, and `replies.reply` reads each response.
"""

from collections.abc import Mapping
from typing import Any

from jaxstop.errors import InputError
from jaxstop.llm.logs.lines import (
    ABSENT,
    Line,
    Lines,
    Objects,
    Reading,
    line_of,
    note_losses,
    read_each,
    value_at,
)
from jaxstop.llm.replies.reply import Reply


def is_batch(line: Mapping[str, Any]) -> bool:
    """Tell whether a line of JSON is a result from OpenAI's or Anthropic's batch API."""
    is_anthropic = value_at(line, "result.type") is not ABSENT
    return "custom_id" in line and ("response" in line or is_anthropic)


def batch_lines(objects: Objects, reading: Reading) -> Lines:
    """Yield a `Line` for each request of a batch, except those that failed with no bill."""
    failed: list[Any] = []
    replies: list[Reply] = []

    def read(found: dict[str, Any]) -> Line | None:
        if not is_batch(found):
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
        return line_of(found["custom_id"], replies[-1], reading)

    yield from read_each(objects, reading, read)
    note_losses(reading, failed, replies)

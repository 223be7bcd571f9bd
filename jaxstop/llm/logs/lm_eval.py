"""Read the samples that lm-evaluation-harness saves with `--log_samples`.

`read_votes` calls this. A *filter* is the harness's step that takes an answer from a reply. The
file has no token counts, so they are guessed from lengths.
"""

import ast
import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jaxstop.errors import InputError, unknown
from jaxstop.llm.logs.lines import (
    Line,
    Lines,
    LogFile,
    LogFormat,
    plain_number,
    read_each,
    required,
    value_at,
)
from jaxstop.llm.replies.thinking import CLOSING, opens_thinking, without_thinking
from jaxstop.llm.replies.usage import CHARACTERS_A_TOKEN, likely_tokens

logger = logging.getLogger(__name__)


def _lines(log: LogFile) -> Lines:
    """Read the samples that lm-evaluation-harness saved, as a `Line` for each question.

    The file repeats each question for each *filter*, the harness's way to extract answers from
    replies. Only one filter's entries are read.
    """
    chosen, prices = _chosen_filter(log), log.prices
    # With think_end_token, the harness takes off all thinking that finished, marker and all.
    keeps_thinking = any(CLOSING.search(str(found.get("resps"))) for _, found in log.objects)

    def read(found: dict[str, Any]) -> Line | None:
        if _filter_of(found) != chosen:
            return None
        replies, filtered = value_at(found, "resps.0"), value_at(found, "filtered_resps.0")
        if not (isinstance(replies, list) and all(isinstance(x, str) for x in replies)):
            raise InputError("its resps are not sampled text. Give a generate_until task's file.")
        if not (log.has_pattern or _has_every_sample(found)):
            raise InputError(
                f"the filter {chosen!r} did not keep each sample's answer. Take them from the "
                "replies with `answer_pattern`."
            )
        prompt = _prompt(found)
        opening = "<think>" * (keeps_thinking and opens_thinking(prompt))
        whole = [opening + reply for reply in replies]
        answers = map(log.extract, whole) if log.has_pattern else map(_filtered, whole, filtered)
        return Line(
            required(found, "doc_id"),
            list(map(plain_number, answers)),
            [prices.reply * likely_tokens(reply) for reply in replies],
            list(map(plain_number, _targets(found))),
            prices.prompt * likely_tokens(prompt) if prompt else None,
        )

    yield from read_each(log, read)
    is_stripped = not keeps_thinking and opens_thinking(_prompt(log.first))
    logger.warning(
        "%s has no token counts, so %d characters count as a token.%s",
        log.path,
        CHARACTERS_A_TOKEN,
        " The harness took the thinking out of it, so that is not counted." * is_stripped,
    )


def _prompt(found: Mapping[str, Any]) -> str:
    """Return the prompt in a line of lm-evaluation-harness's log, or "" if it has none.

    For a chat API it is the messages' JSON.
    """
    places = (f"arguments.{x}{y}" for x in ("gen_args_0.arg_0", "0.0") for y in ("", ".0"))
    return next((text for x in places if isinstance(text := value_at(found, x), str)), "")


def _filtered(reply: str, answer: Any) -> Any:
    """Return the `answer` that lm-evaluation-harness extracted from a `reply`, or None if invalid.

    It is invalid if the harness says so, if the reply is nothing but the model's thinking, or if
    the answer appears only in that thinking.
    """
    if not isinstance(answer, str):
        return answer
    answer, said = without_thinking(answer), without_thinking(reply)
    only_thought = answer.strip() in reply and answer.strip() not in said
    return None if answer == "[invalid]" or only_thought or not said.strip() else answer


def _targets(found: Mapping[str, Any]) -> list[Any]:
    """List the right answers in a line of lm-evaluation-harness's log.

    The harness may have saved several as one string, the `repr` of a list.
    """
    if not isinstance(target := found.get("target"), str):
        return target if isinstance(target, list) else [target]
    if target.startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            listed, document = ast.literal_eval(" ".join(target.split())), found.get("doc")
            # A list of numbers may be one answer, unless the document has it as a list.
            is_field = isinstance(document, dict) and listed in document.values()
            kinds = (str, int, float) if is_field else (str,)
            if isinstance(listed, list) and all(isinstance(x, kinds) for x in listed):
                return [*listed, target]
    return [target.rpartition("####")[2]]  # as in GSM8K


def _chosen_filter(log: LogFile) -> str:
    """Choose which of lm-evaluation-harness's *filters*, its answer extractors, to read.

    It is the one that the user named, or else one that kept an answer for every sample.
    """
    filters = {_filter_of(found): found for _, found in log.objects}
    if log.filter is not None:
        if log.filter not in filters:
            raise unknown(f"{log.path} has no filter", log.filter, filters)
        return log.filter
    documents = Counter(_filter_of(found) for _, found in log.objects)
    chosen = max(filters, key=lambda name: (_has_every_sample(filters[name]), documents[name]))
    if len(filters) > 1 and not log.has_pattern and _has_every_sample(filters[chosen]):
        others = ", ".join(repr(name) for name in filters if name != chosen)
        logger.warning(
            "%s: the answers are those of the filter %r. With `filter`, choose %s.",
            *(log.path, chosen, others),
        )
    return chosen


def _filter_of(found: Mapping[str, Any]) -> str:
    """Return the name of the answer-extracting filter in a line of lm-evaluation-harness's log."""
    return str(found.get("filter")).strip()


def _has_every_sample(found: Mapping[str, Any]) -> bool:
    """Tell whether a line of lm-evaluation-harness has an extracted answer for each reply."""
    replies, filtered = value_at(found, "resps.0"), value_at(found, "filtered_resps.0")
    return (
        isinstance(filtered, list) and isinstance(replies, list) and len(filtered) == len(replies)
    )


LM_EVAL = LogFormat(lambda log: {"doc_id", "filtered_resps"} <= log.first.keys(), _lines)

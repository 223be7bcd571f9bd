"""What one line of each kind of log holds."""

import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxstop.adapters.votes import token_count
from jaxstop.advice import keywords
from jaxstop.errors import InputError, unknown
from jaxstop.features.replies import Extract, Reply
from jaxstop.io.sheet import canonical

KEYS = ("question", "answers", "tokens", "truth", "total_tokens", "request_cost")

_ABSENT = object()
_CHARACTERS_A_TOKEN = 4

logger = logging.getLogger(__name__)


class Line(NamedTuple):
    question: Any
    """None if the line is a whole question with no id."""
    answers: list[Any]
    tokens: Any
    truth: Any = None
    request_cost: float | None = None


class Reading(NamedTuple):
    """How the user asked for it to be read."""

    path: str
    keys: Mapping[str, str]
    labelled: bool
    extract: Extract | None
    filter: str | None
    prices: tuple[float, float]
    keep_cut_off: bool


Objects = Sequence[tuple[int, dict[str, Any]]]
Lines = Iterator[tuple[int, Line]]


def is_batch(line: Mapping[str, Any]) -> bool:
    return "custom_id" in line and "response" in line


def is_lm_eval(line: Mapping[str, Any]) -> bool:
    return "doc_id" in line and "filtered_resps" in line


def keyed_lines(objects: Objects, reading: Reading) -> Lines:
    keys = reading.keys

    def read(found: dict[str, Any]) -> Line:
        def value(role: str, needed: bool = True) -> Any:
            at = _at(found, name := keys.get(role, role))
            if at is _ABSENT and (needed or role in keys):
                other = ", or give `truths` or `unlabelled`" * (role == "truth")
                raise InputError(f"it has no {name!r}. Add it, or name it in `keys`{other}.")
            return None if at is _ABSENT else at

        plural = "answers" in keys or _at(found, "answers") is not _ABSENT
        answers = value("answers" if plural or _at(found, "answer") is _ABSENT else "answer")
        single = not isinstance(answers, list)
        question, answers = value("question", single), [answers] if single else answers
        if single and question is None:
            raise InputError("its question is empty. Fill it in.")
        if "total_tokens" in keys:
            tokens = [token_count(value("total_tokens")) / (len(answers) or 1)] * len(answers)
        elif not isinstance(tokens := value("tokens"), list) and not single:
            raise InputError(
                "tokens must be a list, with a count for each answer. If it is their total, give "
                f"{keywords(keys={'total_tokens': keys.get('tokens', 'tokens')})}."
            )
        counts = tokens if isinstance(tokens, list) else [tokens]
        request = token_count(value("request_cost")) if "request_cost" in keys else None
        return Line(
            question,
            _extracted(answers, reading.extract),
            [reading.prices[1] * token_count(count) for count in counts],
            value("truth") if reading.labelled else None,
            None if request is None else reading.prices[0] * request,
        )

    return _each(objects, reading, read)


def batch_lines(objects: Objects, reading: Reading) -> Lines:
    """The output of OpenAI's Batch API. A request that failed was not billed, and is left out."""
    failed: list[Any] = []
    cut_off: list[Any] = []

    def read(found: dict[str, Any]) -> Line | None:
        if not is_batch(found):
            raise InputError("it has no custom_id and response, as the first line has.")
        if (
            found.get("error")
            or _at(found, "response.status_code") not in (200, "200", _ABSENT)
            or not found["response"]
        ):
            failed.append(found["custom_id"])
            return None
        reply = Reply.of(_at(found, "response.body"))
        answers = reply.answers(reading.extract or str.strip, reading.keep_cut_off)
        cut_off.extend(
            x for x, y in zip(reply.choices, answers, strict=True) if x.cut_off and y is None
        )
        request, tokens = reply.costs(reading.prices)
        return Line(found["custom_id"], answers, tokens, None, request)

    yield from _each(objects, reading, read)
    if failed:
        logger.warning(
            "%s: %d request(s) failed, such as %r, and are left out.",
            reading.path,
            len(failed),
            failed[0],
        )
    if cut_off and not reading.keep_cut_off:
        logger.warning(
            "%s: %d replies were cut off, and count as no answer. To read them, give "
            "`keep_cut_off`.",
            reading.path,
            len(cut_off),
        )


def lm_eval_lines(objects: Objects, reading: Reading) -> Lines:
    """The samples of lm-evaluation-harness, which repeat each document for each filter."""
    chosen = _chosen_filter(objects, reading)

    def read(found: dict[str, Any]) -> Line | None:
        if str(found.get("filter")) != chosen:
            return None
        replies, filtered = _at(found, "resps.0"), _at(found, "filtered_resps.0")
        if not (isinstance(replies, list) and all(isinstance(x, str) for x in replies)):
            raise InputError("its resps are not sampled text. Give a generate_until task's file.")
        if reading.extract is None and not _has_every_sample(found):
            raise InputError(
                f"the filter {chosen!r} did not keep each sample's answer. Take them from the "
                "replies with `answer_pattern`."
            )
        answers = _extracted(replies, reading.extract) if reading.extract else filtered
        prompt, target = _at(found, "arguments.gen_args_0.arg_0"), found.get("target")
        return Line(
            found.get("doc_id"),
            [None if answer == "[invalid]" else answer for answer in answers],
            [reading.prices[1] * _tokens_in(reply) for reply in replies],
            target.rpartition("####")[2] if isinstance(target, str) else target,  # as in GSM8K
            reading.prices[0] * _tokens_in(prompt) if isinstance(prompt, str) else None,
        )

    yield from _each(objects, reading, read)
    logger.warning(
        "%s has no token counts, so %d characters count as a token.",
        reading.path,
        _CHARACTERS_A_TOKEN,
    )


def _chosen_filter(objects: Objects, reading: Reading) -> str:
    filters = {str(found.get("filter")): found for _, found in objects}
    if reading.filter is not None:
        if reading.filter not in filters:
            raise unknown(f"{reading.path} has no filter", reading.filter, filters)
        return reading.filter
    chosen = max(filters, key=lambda name: _has_every_sample(filters[name]))
    if len(filters) > 1 and reading.extract is None and _has_every_sample(filters[chosen]):
        others = ", ".join(repr(name) for name in filters if name != chosen)
        logger.warning(
            "%s: the answers are those of the filter %r. With `filter`, choose %s.",
            *(reading.path, chosen, others),
        )
    return chosen


def _has_every_sample(found: Mapping[str, Any]) -> bool:
    replies, filtered = _at(found, "resps.0"), _at(found, "filtered_resps.0")
    return (
        isinstance(filtered, list) and isinstance(replies, list) and len(filtered) == len(replies)
    )


def _each(objects: Objects, reading: Reading, read: Callable[[Any], Line | None]) -> Lines:
    for row, found in objects:
        try:
            if (line := read(found)) is not None:
                yield row, line
        except InputError as error:
            raise InputError(f"{reading.path}, row {row}: {error}") from None


def _at(value: Any, path: str) -> Any:
    """What a path such as "choices.0.text" leads to. A * stands for every entry of a list."""
    step, _, rest = path.partition(".")
    if isinstance(value, dict):
        members = {canonical(key): each for key, each in value.items()}
        if canonical(path) in members:  # a key may have dots of its own
            return members[canonical(path)]
        value = members.get(canonical(step), _ABSENT)
    elif isinstance(value, list) and step == "*":
        found = [_at(each, rest) if rest else each for each in value]
        return _ABSENT if any(each is _ABSENT for each in found) else found
    elif isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", step):
        value = value[int(step)] if -len(value) <= int(step) < len(value) else _ABSENT
    else:
        return _ABSENT
    return _at(value, rest) if rest else value


def _extracted(answers: list[Any], extract: Extract | None) -> list[Any]:
    return [extract(x) if extract and isinstance(x, str) else x for x in answers]


def _tokens_in(text: str) -> int:
    return max(math.ceil(len(text) / _CHARACTERS_A_TOKEN), 1)

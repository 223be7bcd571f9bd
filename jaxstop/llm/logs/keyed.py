"""Read any JSON Lines, with a line for each question or sample, by the user's `keys`.

Where a key leads into a server's response, the rest of that response is heeded too: how each reply
ended, and the tokens that its count leaves out.
"""

import re
from contextlib import suppress
from typing import Any

from jaxstop._util.advice import keywords
from jaxstop.errors import InputError
from jaxstop.llm.logs.lines import (
    ABSENT,
    Line,
    Lines,
    LogFile,
    LogFormat,
    note_losses,
    read_each,
    value_at,
)
from jaxstop.llm.replies.reply import OUT_OF_TOKENS, Choice, Reply, choices_in
from jaxstop.llm.replies.usage import Usage
from jaxstop.llm.votes.table import token_count

KEYS = ("question", "answers", "tokens", "truth", "total_tokens", "request_cost")

_INTO_A_CHOICE = re.compile(r"((?:.*\.)?choices\.[^.]+)\.(?:text|message\.content)")
_INTO_USAGE = re.compile(r"(.*usage)\.(?:completion|output)_tokens")


def _lines(log: LogFile) -> Lines:
    """Read a JSON Lines log of any layout, as a `Line` for each object.

    The user's `keys` give the dotted path to each field, such as the answers and their tokens.
    """
    keys, prices = log.keys, log.prices
    replies: list[Reply] = []

    def read(found: dict[str, Any]) -> Line:
        def value(role: str, needed: bool = True) -> Any:
            at = (value_at if role == "truth" else _value)(found, name := keys.get(role, role))
            if at is ABSENT and (needed or role in keys):
                other = ", or give `truths` or `unlabelled`" * (role == "truth")
                raise InputError(f"it has no {name!r}. Add it, or name it in `keys`{other}.")
            return None if at is ABSENT else at

        plural = "answers" in keys or value_at(found, "answers") is not ABSENT
        answers = value("answers" if plural or value_at(found, "answer") is ABSENT else "answer")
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
        counts = list(map(token_count, tokens if isinstance(tokens, list) else [tokens]))
        replies.append(reply := Reply(_choices(found, answers), Usage(0, sum(counts)), counts))
        read_ones = reply.answers(log.extract, log.keep_cut_off)
        request = token_count(value("request_cost")) if "request_cost" in keys else None
        return Line(
            question,
            [
                x if isinstance(y, str | Choice) else y
                for x, y in zip(read_ones, answers, strict=True)
            ],
            reply.sample_costs(prices),
            value("truth") if log.labelled else None,
            None if request is None else prices.prompt * request,
        )

    yield from read_each(log, read)
    note_losses(log, [], replies)


def _value(found: dict[str, Any], path: str) -> Any:
    """Look up a dotted path in a logged JSON object, which may lead into an API's response.

    A path to a choice's text gives the whole `Choice`, which also says how the reply ended. A path
    to the count of completion tokens gives all the output tokens that were billed.
    """
    if into := _INTO_A_CHOICE.fullmatch(path):
        is_one = not isinstance(given := value_at(found, into[1]), list)
        if choices := choices_in({"choices": [given] if is_one else given}):
            return choices[0] if is_one else choices
    elif into := _INTO_USAGE.fullmatch(path):
        with suppress(InputError):  # it need not count the prompt
            return Usage.of(value_at(found, into[1])).completion
    return value_at(found, path)


def _choices(found: dict[str, Any], answers: list[Any]) -> list[Choice]:
    """Wrap each answer of a logged JSON object as a `Choice`, marked if it ran out of tokens.

    The object's own `finish_reason` may hold anything, so every other reason is ignored.
    """
    given = found.get("finish_reason", found.get("stop_reason"))
    each = (
        given if isinstance(given, list) and len(given) == len(answers) else [given] * len(answers)
    )
    endings = [ending if ending in OUT_OF_TOKENS else "" for ending in map(str, each)]
    return [
        answer if isinstance(answer, Choice) else Choice(str(answer), ending)
        for answer, ending in zip(answers, endings, strict=True)
    ]


KEYED = LogFormat(lambda log: True, _lines)

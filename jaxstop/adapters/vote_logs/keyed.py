"""Any JSON Lines, with a line for each question or sample, read by the user's `keys`."""

import re
from typing import Any

from jaxstop.adapters.vote_logs.lines import (
    ABSENT,
    Line,
    Lines,
    Objects,
    Reading,
    read_each,
    value_at,
)
from jaxstop.adapters.votes import token_count
from jaxstop.advice import keywords
from jaxstop.errors import InputError
from jaxstop.features.replies import choices_in

KEYS = ("question", "answers", "tokens", "truth", "total_tokens", "request_cost")

_INTO_A_CHOICE = re.compile(r"((?:.*\.)?choices\.[^.]+)\.(?:text|message\.content)")


def keyed_lines(objects: Objects, reading: Reading) -> Lines:
    keys = reading.keys

    def read(found: dict[str, Any]) -> Line:
        def value(role: str, needed: bool = True) -> Any:
            at = value_at(found, name := keys.get(role, role))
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
        counts = tokens if isinstance(tokens, list) else [tokens]
        request = token_count(value("request_cost")) if "request_cost" in keys else None
        return Line(
            question,
            _extracted(found, answers, reading),
            [reading.prices.reply * token_count(count) for count in counts],
            value("truth") if reading.labelled else None,
            None if request is None else reading.prices.prompt * request,
        )

    return read_each(objects, reading, read)


def _extracted(found: dict[str, Any], answers: list[Any], reading: Reading) -> list[Any]:
    """Where the answers are a response's choices, each one's ending says whether it counts."""
    if into := _INTO_A_CHOICE.fullmatch(reading.keys.get("answers", "")):
        given = value_at(found, into[1])
        if choices := choices_in({"choices": given if isinstance(given, list) else [given]}):
            return [each.answer(reading.extract, reading.keep_cut_off) for each in choices]
    return [reading.extract(x) if isinstance(x, str) else x for x in answers]

"""Self-consistency: a majority vote over sampled answers."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxstop.errors import InputError, as_list, require_count
from jaxstop.features.votes import Vote, answer_key, vote_features
from jaxstop.floats import as_python, finite_number
from jaxstop.io.json_lines import read_objects
from jaxstop.io.sheet import canonical, check_size, plain_id
from jaxstop.storage.files import PathLike
from jaxstop.traces import Traces

_KEYS = ("question", "answers", "tokens", "truth")

logger = logging.getLogger(__name__)


class Samples(NamedTuple):
    """By question: the first three arguments of `traces_from_votes`."""

    answers: list[list[Any]]
    tokens: list[list[float]]
    truths: list[Any]


def traces_from_votes(
    answers: Sequence[Sequence[Any]],
    tokens: Sequence[Sequence[float]] | float,
    truths: Sequence[Any],
    *,
    orders: int = 1,
    stages: int | None = None,
    seed: int = 0,
) -> Traces:
    """Traces of a majority vote, with a stage for each sample.

    Args:
        answers: Each question's samples. None is one that gave no answer.
        tokens: What each sample cost.
        truths: Each question's right answer.
        orders: Instances for each question: its samples as logged, and then reshuffled.
        stages: Keep only the first so many samples of each order.
        seed: For the shuffles.

    Returns:
        Traces whose reward is 1 where the vote's leader is right. A question is a group.
    """
    require_count("orders", orders)
    require_count("stages", 1 if stages is None else stages)
    require_count("seed", seed, least=0)
    answers, truths = as_list("answers", answers), as_list("truths", truths)
    counts: Any = as_list("tokens", tokens) if np.iterable(tokens) else [tokens] * len(answers)
    if not len(answers) == len(counts) == len(truths) > 0:
        raise InputError(
            "answers, tokens and truths need an entry for each question, but have "
            f"{len(answers)}, {len(counts)} and {len(truths)}."
        )
    questions = []
    for index, question in enumerate(zip(answers, counts, truths, strict=True)):
        try:
            questions.append(_checked(*question))
        except InputError as error:
            raise InputError(f"Question {index}: {error}") from None
    lengths = np.array([len(samples[:stages]) for samples, _ in questions])
    check_size("The table of votes", int(lengths.sum()) * orders, 0)

    rng, tables = np.random.default_rng(seed), []
    for samples, truth in questions:
        for order in range(orders):
            vote, rows = Vote(), []
            for index in (rng.permutation(len(samples)) if order else range(len(samples)))[:stages]:
                vote, features = vote_features(vote, *samples[index])
                rows.append(
                    [samples[index][1], answer_key(vote.answer) == truth, *features.values()]
                )
            tables.append(np.array(rows, np.float64))
    table = np.concatenate(tables)
    if not table[:, 1].any():
        logger.warning("No vote was ever right. Answers and truths are compared as text.")
    groups = np.repeat(np.arange(len(questions)), orders)
    return Traces(table[:, 2:], table[:, 0], table[:, 1], lengths[groups], groups, tuple(features))


def _checked(answers: Any, tokens: Any, truth: Any) -> tuple[list[tuple[str | None, float]], str]:
    answers, tokens = as_python(answers), as_python(tokens)
    answers = as_list("answers", answers) if _is_list(answers) else []
    if not answers:
        raise InputError("answers must be a list of at least one sample.")
    counts = as_list("tokens", tokens) if _is_list(tokens) else [tokens] * len(answers)
    if len(counts) != len(answers):
        raise InputError(f"it has {len(answers)} answers but {len(counts)} token counts.")
    if (right := answer_key(truth)) is None:
        raise InputError("its right answer is empty. Give it, or leave the question out.")
    costs = [finite_number("a token count", _unquoted(count), 0) for count in counts]
    return list(zip(map(answer_key, answers), costs, strict=True)), right


def _is_list(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str)


def _unquoted(count: Any) -> Any:
    """Logs often hold their counts as text."""
    is_digits = isinstance(count, str) and re.fullmatch(r"\s*\d+(\.\d+)?([eE][+-]?\d+)?\s*", count)
    return float(count) if is_digits else count


def read_votes(
    path: PathLike, keys: Mapping[str, str] | None = None, *, encoding: str | None = None
) -> Samples:
    """Read JSON Lines with a line for each question, or for each sample.

        {"answers": ["12", "15"], "tokens": [310, 280], "truth": "12"}
        {"question": "q7", "answer": "12", "tokens": 310, "truth": "12"}

    Lines with one `question` are joined.

    Args:
        path: The file, which may be compressed.
        keys: Its own names, as in {"truth": "gold"}.
        encoding: As for `read_traces`.

    Returns:
        The first three arguments of `traces_from_votes`.
    """
    if unknown := [key for key in keys or () if key not in _KEYS]:
        raise InputError(f"keys may rename {', '.join(_KEYS)}, not {unknown[0]!r}.")
    names = {key: canonical((keys or {}).get(key, key)) for key in _KEYS}
    questions: dict[Any, tuple[list[tuple[str | None, float]], str]] = {}
    for row, found in read_objects(path, encoding):
        line = {canonical(key): value for key, value in found.items()}
        if names["answers"] == "answers" and "answers" not in line and "answer" in line:
            line["answers"] = line["answer"]
        single = not isinstance(line.get(names["answers"], []), list)
        try:
            needs_question = single or "question" in (keys or ())
            for key in _KEYS if needs_question else _KEYS[1:]:
                if names[key] not in line:
                    raise InputError(f"it has no {names[key]!r}. Add it, or name it in `keys`.")
            answers, tokens, truth = (line[names[key]] for key in _KEYS[1:])
            if not (single or isinstance(tokens, list)):
                raise InputError("tokens must be a list, with a count for each answer.")
            samples, truth = _checked([answers] if single else answers, tokens, truth)
            question = answer_key(line.get(names["question"]))
            if single and question is None:
                raise InputError("its question is empty. Fill it in.")
            earlier, right = questions.setdefault(
                plain_id(question) if question else row, ([], truth)
            )
            if right != truth:
                raise InputError(
                    f"the right answer is {truth!r}, but {right!r} on an earlier line."
                )
        except InputError as error:
            raise InputError(f"{path}, row {row}: {error}") from None
        earlier += samples
    if not questions:
        raise InputError(f"{path} is empty. Write a line for each question or sample.")
    return Samples(
        [[answer for answer, _ in samples] for samples, _ in questions.values()],
        [[count for _, count in samples] for samples, _ in questions.values()],
        [truth for _, truth in questions.values()],
    )

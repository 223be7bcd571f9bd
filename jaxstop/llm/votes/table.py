"""`traces_from_votes`: make the traces of self-consistency, a majority vote over samples.

`read_votes` and `record_votes` feed it. Its features come from `features.votes`, which live runs
use too.
"""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from jaxstop._util.floats import as_python, finite_number
from jaxstop.errors import InputError, as_list, require_count
from jaxstop.features.math_answers import math_verify, same_in_math
from jaxstop.features.votes import Same, Vote, answer_key, as_same, wave_features
from jaxstop.io.formats.sheet import check_size
from jaxstop.llm.votes.sample_costs import RequestCost, request_of
from jaxstop.llm.votes.warnings import warn_about_votes
from jaxstop.traces.table import Traces, Voting


class SampledQuestion(NamedTuple):
    """One question's checked samples: their answers and costs, and the right answers."""

    answers: list[str | None]
    tokens: list[float]
    truths: tuple[str, ...]
    """The answers that count as right. There are none if it is unlabelled."""
    request: RequestCost | None
    """What its requests cost, if the log gave that with the `tokens`."""


def traces_from_votes(
    answers: Sequence[Sequence[Any]],
    tokens: Sequence[Sequence[float]] | float,
    truths: Sequence[Any] | None,
    *,
    waves: Sequence[int] | None = None,
    request_cost: Sequence[float] | float | None = None,
    compare: Any = "text",
    orders: int = 1,
    stages: int | None = None,
    seed: int = 0,
) -> Traces:
    """Make the traces of a majority vote, with a stage for each sample or wave of samples.

    Args:
        answers: Each question's samples. None is one that gave no answer.
        tokens: What each sample cost.
        truths: Each question's right answer, or a list of those that count. With None, the full
            vote's stands for it.
        waves: How many samples each request asks for. With a `request_cost` alone, `fit` chooses.
        request_cost: What a request costs besides its samples, such as the prompt's tokens: one
            number, or one for each question. By default it is what `read_votes` found, if any.
        compare: Which answers vote together: those equal as "text", or as "math". A function tells
            if two are the same, or else gives one's plain form.
        orders: Instances for each question: its samples as logged, and then reshuffled.
        stages: Keep only the first so many stages of each order.
        seed: For the shuffles.

    Returns:
        Traces whose reward is 1 where the vote's leader is right. A question is a group.

    Examples:
        >>> votes = traces_from_votes([[7, 8, 8, 8]], 10, [8], waves=[1, 3], request_cost=300)
        >>> votes.cost.tolist(), votes.reward.tolist()
        ([310.0, 330.0], [0.0, 1.0])
    """
    require_count("`orders`", orders)
    require_count("stages", 1 if stages is None else stages)
    require_count("`seed`", seed, least=0)
    same, questions = comparison(compare), _questions(answers, tokens, truths)
    found = _request_costs(request_cost, questions)
    requests = found or [RequestCost(0, 0)] * len(questions)
    has_waves = found is not None or waves is not None
    counts = [len(question.answers) for question in questions]
    bounds = _wave_bounds(waves, max(counts))[: stages and stages + 1]
    lengths = np.searchsorted(bounds, counts).clip(max=len(bounds) - 1)
    check_size("The table of votes", int(lengths.sum()) * orders, 0)

    rng, tables, winners = np.random.default_rng(seed), [], []
    for question, count, request, length in zip(questions, counts, requests, lengths, strict=True):
        remembered = None if same is None else cache(same)
        for order in range(orders):
            places = rng.permutation(count).tolist() if order else range(count)
            wave_places = [places[start:end] for start, end in pairwise(bounds[: length + 1])]
            table, names, winner = _vote(question, wave_places, request, remembered)
            tables.append(table)
            winners += [winner] * (order == 0)
    table, groups = np.concatenate(tables), np.repeat(np.arange(len(questions)), orders)
    voting = Voting("function" if callable(compare) else compare, agreement=truths is None)
    warn_about_votes(questions, winners, voting, ever_right=bool(table[:, 2].any()))
    return Traces(
        table[:, 3:],
        table[:, 1],
        table[:, 2],
        lengths[groups],
        groups,
        names,
        voting=None if voting == Voting() and not has_waves else voting,
        request_cost=np.array([each.later for each in requests])[groups] if has_waves else None,
        wave_sizes=None if waves is None else table[:, 0],
    )


def comparison(compare: Any) -> Same | None:
    """Turn a `compare` argument into a test of whether two answers agree, or None for text."""
    if callable(compare):
        return as_same(compare)
    if compare not in ("text", "math"):
        raise InputError(f'`compare` takes "text", "math" or a function, not {compare!r}.')
    return same_in_math if compare == "math" and math_verify() else None


def accepted_answers(truth: Any) -> tuple[str, ...]:
    """Normalise a right answer, or a list of them, to the distinct texts that count as right."""
    given = truth if isinstance(truth := as_python(truth), list | tuple) else [truth]
    return tuple(dict.fromkeys(filter(None, map(answer_key, given))))


def is_right(answer: Any, truths: tuple[str, ...], same: Same | None) -> bool:
    """Tell whether an answer matches one of the `truths`, as text or by the function `same`.

    A missing answer is right only if `truths` is empty, as when the full vote has no answer either.
    """
    if (key := answer_key(answer)) is None:
        return not truths
    return key in truths or (same is not None and any(same(truth, key) for truth in truths))


def _vote(
    question: SampledQuestion,
    waves: Sequence[Sequence[int]],
    request: RequestCost,
    same: Same | None,
) -> tuple[np.ndarray, tuple[str, ...], str | None]:
    """Replay one question's majority vote, with its samples taken in these `waves` of indices.

    The result is an array with a row for each wave, of its size, cost, reward and features; the
    features' names; and the answer that finally wins.
    """
    vote, rows, leaders = Vote(), [], []
    for index, wave in enumerate(waves):
        cost = (request.later if index else request.first) + sum(question.tokens[x] for x in wave)
        vote, features = wave_features(vote, [question.answers[x] for x in wave], cost, same)
        rows.append([len(wave), cost, 0, *features.values()])
        leaders.append(vote.answer)
    table, truths = np.array(rows, np.float64), question.truths or accepted_answers(vote.answer)
    table[:, 2] = [is_right(leader, truths, same) for leader in leaders]
    return table, tuple(features), vote.answer


def _questions(answers: Any, tokens: Any, truths: Any) -> list[SampledQuestion]:
    """Check the answers, tokens and truths of `traces_from_votes`, and pair them by question."""
    answers = as_list("answers", answers)
    counts = as_list("tokens", tokens) if np.iterable(tokens) else [tokens] * len(answers)
    rights = [None] * len(answers) if truths is None else as_list("truths", truths)
    if not len(answers) == len(counts) == len(rights) > 0:
        raise InputError(
            "answers, tokens and truths need an entry for each question, but have "
            f"{len(answers)}, {len(counts)} and {len(rights)}."
        )
    questions = []
    for index, question in enumerate(zip(answers, counts, rights, strict=True)):
        try:
            questions.append(checked_question(*question, labelled=truths is not None))
        except InputError as error:
            raise InputError(f"Question {index}: {error}") from None
    return questions


def checked_question(answers: Any, tokens: Any, truth: Any, *, labelled: bool) -> SampledQuestion:
    """Check one question's samples, their costs and, if it is `labelled`, its right answer."""
    answers, tokens = as_python(answers), as_python(tokens)
    answers = as_list("answers", answers) if _is_list(answers) else []
    if not answers:
        raise InputError("answers must be a list of at least one sample.")
    counts = as_list("tokens", tokens) if _is_list(tokens) else [tokens] * len(answers)
    if len(counts) != len(answers):
        raise InputError(f"it has {len(answers)} answers but {len(counts)} token counts.")
    truths = accepted_answers(truth) if labelled else ()
    if labelled and not truths:
        raise InputError("its right answer is empty. Give it, or leave the question out.")
    keys = list(map(answer_key, answers))
    return SampledQuestion(keys, list(map(token_count, counts)), truths, request_of(counts))


def token_count(count: Any) -> float:
    """Read a token count, which logs often hold as text. It must be finite and not negative."""
    is_digits = isinstance(count, str) and re.fullmatch(r"\s*\d+(\.\d+)?([eE][+-]?\d+)?\s*", count)
    return finite_number("a token count", float(count) if is_digits else count, 0)


def _request_costs(given: Any, questions: Sequence[SampledQuestion]) -> list[RequestCost] | None:
    """Return each question's request cost: the one `given`, or the logged one, or else None."""
    count, logged = len(questions), [each.request for each in questions if each.request]
    if (given := as_python(given)) is None:
        if 0 < len(logged) < count:
            raise InputError(
                f"Only {len(logged)} of the {count} questions have a request's cost from their "
                "log. Give `request_cost` for them all."
            )
        return logged or None
    costs = as_list("request_cost", given) if _is_list(given) else [given] * count
    if len(costs) != count:
        raise InputError(
            f"`request_cost` must be one number, or one for each of the {count} questions, "
            f"not {len(costs)}."
        )
    return [RequestCost(x, x) for x in (finite_number("`request_cost`", x, 0) for x in costs)]


def _wave_bounds(waves: Any, samples: int) -> Sequence[int]:
    """Check `waves`, and return the number of samples before each wave and after the last."""
    if waves is None:
        return range(samples + 1)
    if not (_is_list(waves) and (waves := as_list("`waves`", waves))):
        raise InputError(f"`waves` must list each wave's samples, as in [4, 12], not {waves!r}.")
    for size in waves:
        require_count("Each of `waves`", size)
    if sum(waves) > samples:
        raise InputError(
            f"`waves` asks for {sum(waves)} samples, but no question has more than {samples}."
        )
    return np.cumsum([0, *waves]).tolist()


def _is_list(value: Any) -> bool:
    """Tell whether a value can be iterated, and is not text."""
    return np.iterable(value) and not isinstance(value, str)

"""Tally a majority vote, and compute its features sample after sample.

`traces_from_votes`, `Run` and `Batch` share this code, and `export` copies it. Each tally is
immutable, so a call that is refused leaves a run as it was.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

from jaxstop._util.floats import as_python
from jaxstop.errors import InputError

Same = Callable[[str, str], bool]
"""Whether two answers, whose text differs, vote together."""
VOTE_FEATURES = "vote_share", "lead", "beta_conf", "n_distinct", "log_mean_tokens"
"""The names of the features that only a vote has."""


class Counts(NamedTuple):
    """An immutable count of the votes for each answer.

    Adding a vote copies only the few `recent` counts, which are merged into `settled` now and then.
    """

    settled: dict[str, int] = {}  # noqa: RUF012
    recent: dict[str, int] = {}  # noqa: RUF012
    distinct: int = 0

    def with_vote(self, key: str) -> tuple["Counts", int]:
        """Add a vote for the answer `key`, and return the new counts and that answer's count."""
        settled, recent, distinct = self
        count = (recent.get(key) or settled.get(key, 0)) + 1
        if len(recent) ** 2 > 1000 + len(settled):
            settled, recent = {**settled, **recent}, {}
        return Counts(settled, {**recent, key: count}, distinct + (count == 1)), count


class TopTwo(NamedTuple):
    """The two highest counts in a majority vote, from which its confidence is computed.

    That needs the sum C(n, 0) + … + C(n, second), where n = first + second + 1. The sum is updated
    with each vote, exactly, in integers.
    """

    first: int = 0
    second: int = 0
    term: int = 1
    """C(n, second)"""
    total: int = 1
    """C(n, 0) + … + C(n, second)"""

    def with_count(self, count: int) -> "TopTwo":
        """Return the top two after some answer's count has risen by one, to `count`."""
        first, second, term, total = self
        if count <= second:
            return self
        total, term = 2 * total - term, term * (first + second + 2) // (first + 2)
        if count > first:
            return TopTwo(count, second, term, total)
        term = term * (first + 2) // count
        return TopTwo(first, count, term, total + term)

    def confidence(self) -> float:
        """Return Adaptive-Consistency's P(p > ½), for p ~ Beta(first + 1, second + 1)."""
        return 1 - self.total / (2 << self.first + self.second)


class Vote(NamedTuple):
    """The state of one question's majority vote, after the samples so far."""

    counts: Counts = Counts()
    top: TopTwo = TopTwo()
    answer: Any = None
    """The leader, as it was given. Of those that tie, it is the first to reach that count."""
    latest: str | None = None
    run_length: int = 0
    samples: int = 0
    tokens: float = 0.0
    forms: tuple[str, ...] = ()
    """Each distinct answer as it first appeared, if they are not compared as text."""

    def with_answer(self, answer: Any, same: Same | None) -> "Vote":
        """Return the vote after one more sample. A sample with no answer votes for nothing."""
        counts, top, leader, latest, run_length, samples, tokens, forms = self
        if (key := answer_key(answer)) is None:
            return Vote(counts, top, leader, None, 0, samples + 1, tokens, forms)
        if same is not None and key not in forms:
            known = next((form for form in forms if same(form, key)), None)
            key, forms = (key, (*forms, key)) if known is None else (known, forms)
        counts, count = counts.with_vote(key)
        leader, top = answer if count > top.first else leader, top.with_count(count)
        run_length = run_length + 1 if key == latest else 1
        return Vote(counts, top, leader, key, run_length, samples + 1, tokens, forms)


def wave_features(
    before: Vote, answers: Sequence[Any], cost: float, same: Same | None
) -> tuple[Vote, dict[str, float]]:
    """Add a wave of sampled answers to a vote, and return the new vote and its features.

    `cost` is that of the whole wave. `same` tells whether two different texts are one answer.
    """
    now = before._replace(tokens=before.tokens + cost)
    for answer in answers:
        now = now.with_answer(answer, same)
    top = now.top
    return now, {
        "vote_share": top.first / now.samples,
        "lead": top.first - top.second,
        "beta_conf": top.confidence(),
        "n_distinct": now.counts.distinct,
        "run_length": now.run_length,
        "log_mean_tokens": math.log(max(now.tokens / now.samples, 1e-300)),
    }


def answer_key(answer: Any) -> str | None:
    """Return the text by which an answer is compared, or None if there is no answer.

    7, 7.0 and " 7 " are one answer.
    """
    answer = answer if type(answer) is str else as_python(answer)
    if isinstance(answer, str):
        return answer.strip() or None
    if answer is None or (isinstance(answer, float) and math.isnan(answer)):
        return None
    if not isinstance(answer, Real):
        raise InputError(f"An answer must be text, a number or None, not {str(answer)[:80]}.")
    return str(int(answer) if isinstance(answer, float) and answer.is_integer() else answer)


def as_same(compare: Callable[..., Any]) -> Same:
    """Turn a user's `compare` function into a test of whether two answers are the same.

    A function of two answers is that test already. A function of one gives an answer's normal form.
    """
    try:
        inspect.signature(compare).bind("")
    except TypeError:
        return compare
    except ValueError:  # a built-in type, such as int
        pass
    return lambda first, second: compare(first) == compare(second)


def choose_same(fitted_with: str, given: Any, built_in: Same | None) -> Same | None:
    """Return the function by which a live vote compares answers, or None to compare their text.

    `fitted_with` names the comparison in the policy's file, and `built_in` is its function. A file
    cannot hold a user's own, so if the name is "function", that must be `given` again. A function
    that is given is always used.
    """
    if callable(given):
        return as_same(given)
    if fitted_with == "function":
        raise InputError(
            "This policy compares answers by a function of yours, which it does not store. Give "
            "it again, as in start(compare=same_answer)."
        )
    if given not in (None, fitted_with):
        raise InputError(f"This policy compares answers as {fitted_with}, not as {given!r}.")
    return built_in

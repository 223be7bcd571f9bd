"""Features of a majority vote, sample after sample."""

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
"""Those that only a vote has."""


class Counts(NamedTuple):
    """Votes by answer. It never changes, and a new one copies only the few `recent` counts."""

    settled: dict[str, int] = {}  # noqa: RUF012
    recent: dict[str, int] = {}  # noqa: RUF012
    distinct: int = 0

    def with_vote(self, key: str) -> tuple["Counts", int]:
        """The new counts, and this answer's."""
        settled, recent, distinct = self
        count = (recent.get(key) or settled.get(key, 0)) + 1
        if len(recent) ** 2 > 1000 + len(settled):
            settled, recent = {**settled, **recent}, {}
        return Counts(settled, {**recent, key: count}, distinct + (count == 1)), count


class TopTwo(NamedTuple):
    """The two highest counts, with a binomial sum over n = first + second + 1 kept exactly."""

    first: int = 0
    second: int = 0
    term: int = 1
    """C(n, second)"""
    total: int = 1
    """C(n, 0) + … + C(n, second)"""

    def with_count(self, count: int) -> "TopTwo":
        """After an answer's count has risen to this."""
        first, second, term, total = self
        if count <= second:
            return self
        total, term = 2 * total - term, term * (first + second + 2) // (first + 2)
        if count > first:
            return TopTwo(count, second, term, total)
        term = term * (first + 2) // count
        return TopTwo(first, count, term, total + term)

    def confidence(self) -> float:
        """Adaptive-Consistency's P(p > ½) under Beta(first + 1, second + 1)."""
        return 1 - self.total / (2 << self.first + self.second)


class Vote(NamedTuple):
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
        """A sample that gave no answer votes for nothing."""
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
    """After one or more further samples, which together had this cost."""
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
    """The text by which answers are compared: 7, 7.0 and " 7 " are one. None is no answer."""
    answer = answer if type(answer) is str else as_python(answer)
    if isinstance(answer, str):
        return answer.strip() or None
    if answer is None or (isinstance(answer, float) and math.isnan(answer)):
        return None
    if not isinstance(answer, Real):
        raise InputError(f"An answer must be text, a number or None, not {str(answer)[:80]}.")
    return str(int(answer) if isinstance(answer, float) and answer.is_integer() else answer)


def as_same(compare: Callable[..., Any]) -> Same:
    """A user's function tells if two answers are the same, or gives one answer's plain form."""
    try:
        inspect.signature(compare).bind("")
    except TypeError:
        return compare
    except ValueError:  # a built-in type, such as int
        pass
    return lambda first, second: compare(first) == compare(second)


def choose_same(fitted_with: str, given: Any, built_in: Same | None) -> Same | None:
    """How a run compares its answers. A policy file cannot hold a function."""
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

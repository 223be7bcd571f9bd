"""Features of a majority vote, sample after sample."""

import math
from numbers import Real
from typing import Any, NamedTuple

from jaxstop.errors import InputError
from jaxstop.floats import as_python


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


def vote_features(before: Vote, answer: Any, tokens: float) -> tuple[Vote, dict[str, float]]:
    """A sample that gave no answer costs its tokens, and votes for nothing."""
    key, counts, top, leader = answer_key(answer), before.counts, before.top, before.answer
    run_length = 0
    if key is not None:
        counts, count = counts.with_vote(key)
        run_length = before.run_length + 1 if key == before.latest else 1
        leader, top = answer if count > top.first else leader, top.with_count(count)
    now = Vote(counts, top, leader, key, run_length, before.samples + 1, before.tokens + tokens)
    return now, {
        "vote_share": top.first / now.samples,
        "lead": top.first - top.second,
        "beta_conf": top.confidence(),
        "n_distinct": counts.distinct,
        "run_length": run_length,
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

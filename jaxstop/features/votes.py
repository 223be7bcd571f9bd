"""Features of a majority vote, sample after sample."""

import math
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

from jaxstop.errors import InputError


class Vote(NamedTuple):
    counts: dict[str, int] = {}  # noqa: RUF012 (never changed in place)
    answer: Any = None
    """The leader, as it was given. Of those that tie, it is the first to reach that count."""
    latest: str | None = None
    run_length: int = 0
    samples: int = 0
    tokens: float = 0.0


def vote_features(before: Vote, answer: Any, tokens: float) -> tuple[Vote, dict[str, float]]:
    """A sample that gave no answer costs its tokens, and votes for nothing."""
    key, counts, leader = answer_key(answer), before.counts, before.answer
    run_length = 0
    if key is not None:
        counts = {**counts, key: counts.get(key, 0) + 1}
        run_length = before.run_length + 1 if key == before.latest else 1
        if counts[key] > max(before.counts.values(), default=0):
            leader = answer
    now = Vote(counts, leader, key, run_length, before.samples + 1, before.tokens + tokens)
    *_, second, first = sorted([0, 0, *counts.values()])
    return now, {
        "vote_share": first / now.samples,
        "lead": first - second,
        "beta_conf": _beta_confidence(first, second),
        "n_distinct": len(counts),
        "run_length": run_length,
        "log_mean_tokens": math.log(max(now.tokens / now.samples, 1e-300)),
    }


def answer_key(answer: Any) -> str | None:
    """The text by which answers are compared: 7, 7.0 and " 7 " are one. None is no answer."""
    if isinstance(answer, str):
        return answer.strip() or None
    if hasattr(answer, "item") and getattr(answer, "ndim", None) == 0:
        answer = answer.item()
    if answer is None or (isinstance(answer, float) and math.isnan(answer)):
        return None
    if not isinstance(answer, Real):
        raise InputError(f"An answer must be text, a number or None, not {str(answer)[:80]}.")
    return str(int(answer) if isinstance(answer, float) and answer.is_integer() else answer)


@lru_cache(4096)
def _beta_confidence(first: int, second: int) -> float:
    """Adaptive-Consistency's P(p > ½) under Beta(first + 1, second + 1), as a binomial sum."""
    trials = first + second + 1
    term = total = 1
    for heads in range(second):
        term = term * (trials - heads) // (heads + 1)
        total += term
    return 1 - total / 2**trials

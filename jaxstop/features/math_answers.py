"""Compare two answers as mathematics, through the optional math-verify library.

Votes with `compare="math"` use this, and `export` copies it into their files.
"""

import re
import threading
from functools import lru_cache
from typing import Any

from jaxstop.errors import InputError

_SECONDS = 5
_LONGEST = 300  # characters
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")
_WORDS = re.compile(r"[^\d\\+*/^=<>-]*")  # as a product, "yes" would equal "sey"
_ENDLESS = re.compile(r"(\^|\*\*)([^+=,)-]*(\^|\*\*|!)|\W*\d{5})|\d{5}!|!\W*!")


@lru_cache(maxsize=100_000)
def same_in_math(first: str, second: str) -> bool:
    """Tell whether two answers are mathematically equal, as "1/2" and "0.5" are.

    Words, and expressions that might take for ever to evaluate, are compared as text in any case.
    """
    pair = first, second
    if all(map(_DECIMAL.fullmatch, pair)) and max(map(len, pair)) < 16:
        return float(first) == float(second)
    if all(map(_WORDS.fullmatch, pair)) or any(
        len(each) > _LONGEST or _ENDLESS.search(each) for each in pair
    ):
        return first.casefold() == second.casefold()
    return bool(math_verify().verify(_parsed(first), _parsed(second), timeout_seconds=_timeout()))


def math_verify() -> Any:
    """Import and return math-verify, or raise an `InputError` that says how to install it."""
    try:
        import math_verify
    except ImportError:
        raise InputError(
            "Comparing answers as math needs math-verify. Install it, as the extra jaxstop[math] "
            "does."
        ) from None
    return math_verify


@lru_cache(maxsize=10_000)
def _parsed(answer: str) -> Any:
    """Parse an answer as a LaTeX formula, for math-verify to compare."""
    return math_verify().parse(f"${answer}$", parsing_timeout=_timeout())


def _timeout() -> int | None:
    """Return math-verify's time limit in seconds, or None off the main thread.

    It keeps time by a signal, which only the main thread can get.
    """
    return _SECONDS if threading.current_thread() is threading.main_thread() else None

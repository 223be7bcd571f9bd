"""Take the answer out of a reply's text, by the user's pattern or function.

`Model` and `read_votes` both build their extractor here, so they find the same answers.
"""

import re
from collections.abc import Callable
from typing import Any

from jaxstop.errors import InputError
from jaxstop.llm.replies.thinking import CLOSING, without_thinking

Extract = Callable[[str], Any]
"""A function from a reply's whole text to its answer, or to None."""


def extractor(answer: Any) -> Extract:
    """Make the function that extracts the answer from a model's reply.

    `answer` is a function of the text, or a regular expression, or None for the whole text. A
    regular expression gives its last match, or that match's first group. The model's thinking is
    removed first, unless the expression itself looks for the marker that ends it.
    """
    if answer is None or callable(answer):
        find = answer or str.strip
    else:
        pattern = checked_pattern(answer)

        def find(text: str) -> str | None:
            found = list(pattern.finditer(text))
            return matched_part(found[-1]) if found else None

        if CLOSING.search(pattern.pattern.replace("\\", "")):
            return find

    def extract(text: str) -> Any:
        said = without_thinking(text)
        return find(said) if said.strip() else None

    return extract


def checked_pattern(pattern: Any) -> re.Pattern[str]:
    """Compile a regular expression, or raise an `InputError` that says what is wrong with it."""
    try:
        return re.compile(pattern)
    except (re.error, TypeError) as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}.") from None


def matched_part(found: re.Match[str]) -> str:
    """Return the first group that took part in a match, or else the whole match."""
    return next((group for group in found.groups() if group is not None), found[0])

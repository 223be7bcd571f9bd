"""Taking the answer out of a reply's text, by the user's pattern or function."""

import re
from collections.abc import Callable
from typing import Any

from jaxstop.errors import InputError
from jaxstop.llm.replies.thinking import CLOSING, without_thinking

Extract = Callable[[str], Any]
"""From a reply's whole text to its answer, or to None."""


def extractor(answer: Any) -> Extract:
    """From a function, or a pattern: its last match, or that match's first group.

    Neither sees the thinking, unless it is a pattern that looks for the end of the thinking itself.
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
    try:
        return re.compile(pattern)
    except (re.error, TypeError) as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}.") from None


def matched_part(found: re.Match[str]) -> str:
    return next((group for group in found.groups() if group is not None), found[0])

"""Messages name the library's arguments, in backticks. A command or a spec rewords them."""

import ast
import json
import re
from collections.abc import Callable, Collection
from typing import Any


def keywords(**given: Any) -> str:
    """Arguments to suggest, as they would be typed in Python."""
    typed = (
        f"{name}={value if value is True else json.dumps(value, ensure_ascii=False)}"
        for name, value in given.items()
    )
    return "`" + ", ".join(typed).replace("`", r"\u0060") + "`"


def reworded(
    message: str,
    names: Collection[str],
    word_name: Callable[[str], str],
    word_values: Callable[[dict[str, Any]], str],
) -> str:
    """Reword each of `names` that stands alone, and what `keywords` wrote."""

    def reword(found: re.Match[str]) -> str:
        if found[1] in names:
            return word_name(found[1])
        try:
            call: Any = ast.parse(f"f({found[1]})", mode="eval").body
            given = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        except (SyntaxError, ValueError, AttributeError):  # a user's own text, quoted
            return found[0]
        return word_values(given) if given and set(given) <= set(names) else found[0]

    return re.sub(r"`(\w+(=[^`]+)?)`", reword, message)

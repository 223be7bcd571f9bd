"""Rewording the advice in error messages for a command line or a spec.

The library's messages name its Python arguments, in backticks. A command turns those into its
flags, and a spec into its keys.
"""

import ast
import json
import re
from collections.abc import Callable, Collection
from typing import Any


def keywords(**given: Any) -> str:
    """Format keyword arguments for a message, as they would be typed in Python, in backticks."""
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
    """Rewrite the Python arguments that a message quotes in backticks, such as `name` or `name=1`.

    A caller with another syntax, such as the command line, uses it to show its own.

    Args:
        message: An error or a warning from the library.
        names: The arguments to translate. Any other backticked text is left as it is.
        word_name: Gives the new text for a name that stands alone.
        word_values: Gives the new text for `name=value` arguments, from a dict of them.
    """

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

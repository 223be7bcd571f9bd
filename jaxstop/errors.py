"""`InputError`, the error for bad input, and the checks on arguments that raise it.

Every package may import this one, which needs only the standard library. The commands print an
`InputError` as a message, without a traceback.
"""

import math
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

LARGEST = 1e100
"""The limit on a logged number, a price or an overhead: their products stay finite."""

_OUT_OF_MEMORY = re.compile(
    "bad_alloc|Out of memory|Cannot allocate memory|Insufficient memory|not enough memory|"
    "failed to map segment|Failed to launch worker thread|can't start new thread"
)


class InputError(ValueError):
    """An error in something that the user gave. Its message names the cause and the fix."""


class TooLittleMemory(InputError, MemoryError):
    """An error for a file that may be sound, but does not fit in memory."""


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error means that memory ran out. C++ libraries often say so only in words."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def check_memory(source: object, error: BaseException) -> None:
    """Raise `TooLittleMemory` if an error in reading `source` came from a lack of memory.

    Call this before the error is blamed on a damaged file.
    """
    if is_out_of_memory(error):
        raise TooLittleMemory(
            f"{source}: there is too little memory to read it. Free some, or give a sample of it."
        ) from error


def require_count(name: str, value: object, least: int = 1, most: float = math.inf) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")


def require_number(
    name: str, value: Any, least: float = 0, most: float = math.inf, *, strict: bool = False
) -> None:
    """Refuse a number outside the range, or on its ends if `strict`.

    An array is checked entry by entry, unless it is traced and so cannot be inspected.
    """
    if not isinstance(value, Real) and hasattr(value, "shape"):
        try:
            entries = value.ravel().tolist()
        except TypeError:
            return
        for entry in entries:
            require_number(name, entry, least, most, strict=strict)
        return
    number = float(value) if isinstance(value, Real) else math.nan
    if math.isfinite(number) and (least < number < most if strict else least <= number <= most):
        return
    span = f"above {least:g}" if strict else f"of at least {least:g}"
    if most < math.inf:
        span += f" and below {most:g}" if strict else f" and at most {most:g}"
    raise InputError(f"{name} must be a finite number {span}, not {value!r}.")


def as_list(name: str, given: Any) -> list[Any]:
    """Convert an iterable argument to a list, refusing any that a loop would read wrongly.

    A loop would read a dict by its keys, and a DataFrame by its columns.
    """
    if isinstance(given, Mapping) or hasattr(given, "columns") or not isinstance(given, Iterable):
        raise InputError(
            f"{name} must be a list, not a {type(given).__name__}. For a DataFrame, give its rows, "
            'as in df.to_dict("records") or df.to_numpy().'
        )
    return list(given)


def unknown(what: str, given: Any, valid: Iterable[str]) -> InputError:
    """Build the error for a name that is not among the `valid` ones, suggesting the nearest.

    `what` begins the message, as in "feature cannot be".
    """
    valid = list(valid)
    near = get_close_matches(str(given).lower(), valid, n=1, cutoff=0.5)
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(valid) or 'none'}."
    return InputError(f"{what} {given!r}. {hint}")

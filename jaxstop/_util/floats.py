"""Converting users' numbers to floats, whatever array or table library holds them.

Every number from a user comes in through here. A duration becomes seconds, and a library's mark for
a missing value becomes NaN. A bare None is refused, as it is more often a slip. `export` copies the
functions above `as_array`, so they use only the standard library.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError


def as_python(value: Any) -> Any:
    """Convert an array, column or scalar of any library to Python values, with None if missing."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if kind in ("m", "M") and hasattr(value, "flags"):  # NumPy would give a count of its own unit
        value = value / value.dtype.type(1, "s") if kind == "m" else value.astype(str)
    if hasattr(value, "columns"):
        return as_python(value.__array__())
    for method in ("tolist", "to_pylist", "as_py", "to_list"):
        if hasattr(value, method):
            return getattr(value, method)()
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def as_float(value: Any) -> float:
    """Convert one number of any library to a float. Anything else, even text, is a `TypeError`."""
    if isinstance(value, (float, int)):
        return float(value)
    plain = as_python(value)
    if isinstance(plain, list) and len(plain) == 1 and plain is not value:
        return as_float(value.reshape(()) if hasattr(value, "reshape") else plain[0])
    if hasattr(plain, "total_seconds"):
        return plain.total_seconds()
    if value is None or isinstance(plain, (str, bytes)):
        raise TypeError("it is no number")
    return math.nan if plain is None else float(plain)


def finite_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """Convert one value to a finite float from `least` to `most`, or raise `InputError` naming it.

    It is cheap enough for a live system to call on every decision.
    """
    try:
        number = value if type(value) is float else as_float(value)
        if math.isfinite(number) and least <= number <= most:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    floor = f" of at least {least:g}" if least > -math.inf else ""
    ceiling = f" and at most {most:g}" if most < math.inf else ""
    raise InputError(f"{name} is {value!r}. Give a finite number{floor}{ceiling}.")


def as_array(given: Any) -> np.ndarray:
    """Convert an array of any library to NumPy, whether it holds numbers or labels.

    A masked entry becomes None.
    """
    if hasattr(given, "detach"):  # torch: NumPy has neither its devices nor all of its dtypes
        given = given.detach().cpu()
        return (given.double() if given.is_floating_point() else given).numpy()
    if isinstance(given, list | tuple) and any(hasattr(each, "detach") for each in given[:1]):
        return np.array([as_array(each) for each in given])
    if hasattr(given, "filled") and np.ma.is_masked(given):
        return np.array(given.tolist(), object)
    return np.asarray(given)


def as_floats(name: str, given: Any, *, lenient: bool = False) -> NDArray[np.float64]:
    """Convert an array of any library and dtype, or nested lists of them, to float64.

    `name` is what the `InputError` calls it if that fails. If `lenient`, as for logs, None becomes
    NaN, and text such as "1.5" is parsed.
    """
    try:
        return _as_floats(given, lenient)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"{name} must be finite numbers, in rows of one length, not {str(given)[:80]}."
        ) from None


def held_as_float(value: Any) -> Any:
    """Convert a number, array or JAX tracer to floats, to store in a problem's or policy's field.

    Left as an integer, a large value would overflow JAX's 32 bits. Anything that is not numeric is
    returned unchanged, for that class's own check to refuse.
    """
    if hasattr(value, "aval"):
        return value if value.dtype in (np.float32, np.float64) else value.astype(float)
    try:
        values = _as_floats(value, lenient=False)
    except (TypeError, ValueError, OverflowError):
        return value
    return values if values.ndim else float(values)


def _as_floats(given: Any, lenient: bool) -> NDArray[np.float64]:
    """Convert arrays, masked arrays, durations and nested lists to float64, recursively.

    It raises Python's own errors, which its callers reword. `lenient` accepts None and digits as
    text.
    """
    if isinstance(given, list | tuple) and not set(map(type, given)) <= {float, int, bool}:
        return np.array([_as_floats(each, lenient) for each in given])
    if hasattr(given, "filled") and np.ma.is_masked(given):
        hidden = np.ma.getmaskarray(given)
        values = np.full(hidden.shape, np.nan)
        values[~hidden] = _as_floats(given.compressed(), lenient)
        return values
    array = as_array(given)
    if array.dtype.kind == "m":
        return np.asarray(array / np.timedelta64(1, "s"))
    if array.dtype.kind != "O":
        is_text = array.dtype.kind in "SUT"
        return array.astype(
            float, casting="unsafe" if is_text and lenient else "same_kind", copy=False
        )
    if array.ndim:
        cells = [math.nan if cell is None else cell for cell in array.tolist()]
        return _as_floats(cells, lenient) if array.ndim == 1 else _as_floats(list(array), lenient)
    return np.array(math.nan if given is None and lenient else as_float(array.item()))

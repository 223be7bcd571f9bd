"""Converting Python values to JSON that reads back with the same types.

Plain JSON would turn tuples and arrays into lists, and a dict's keys into text. Here each becomes
an object that is tagged with its type.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


def _refuse(value: Any) -> Any:
    """Raise `TypeError` for a value of a type that has no packed form."""
    raise TypeError(type(value).__name__)


def pack(value: Any, other: Callable[[Any], dict[str, Any]] = _refuse) -> Any:
    """Convert a value to JSON data that `unpack` restores, keeping tuples, dict keys and dtypes.

    A value of any unknown type is passed to `other`, which returns a dict for it or, by default,
    raises `TypeError`.
    """
    if value is None or type(value) in (bool, int, float, str):
        return value
    if hasattr(value, "block_until_ready"):  # a JAX array comes back as a NumPy one
        return pack(np.asarray(value))
    if type(value) is list:
        return [pack(item, other) for item in value]
    if type(value) is tuple:
        return {"tuple": pack(list(value), other)}
    if type(value) is dict:
        return {"dict": [[pack(key), pack(item, other)] for key, item in value.items()]}
    if (
        type(value) is np.ndarray or isinstance(value, np.generic)
    ) and value.dtype.char in "?bBhHiIlLqQefdU":
        return {"array": value.ravel().tolist(), "dtype": value.dtype.str, "shape": value.shape}
    return other(value)


def unpack(packed: Any, other: Callable[[dict[str, Any]], Any] = _refuse) -> Any:
    """Restore a value from the JSON that `pack` gave. `other` restores any further types."""
    if isinstance(packed, list):
        return [unpack(item, other) for item in packed]
    if not isinstance(packed, dict):
        return packed
    if "tuple" in packed:
        return tuple(unpack(packed["tuple"], other))
    if "dict" in packed:
        return dict(unpack(packed["dict"], other))
    if "array" in packed:
        return np.array(packed["array"], packed["dtype"]).reshape(packed["shape"])[()]
    return other(packed)

"""Python values as JSON that reads back with the same types."""

from typing import Any

import numpy as np


def pack(value: Any) -> Any:
    """JSON that `unpack` turns back into an equal value. It raises `TypeError` if there is none."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if hasattr(value, "block_until_ready"):  # a JAX array comes back as a NumPy one
        return pack(np.asarray(value))
    if type(value) is list:
        return [pack(item) for item in value]
    if type(value) is tuple:
        return {"tuple": pack(list(value))}
    if type(value) is dict:
        return {"dict": [[pack(key), pack(item)] for key, item in value.items()]}
    if (
        type(value) is np.ndarray or isinstance(value, np.generic)
    ) and value.dtype.char in "?bBhHiIlLqQefdU":
        return {"array": value.ravel().tolist(), "dtype": value.dtype.str, "shape": value.shape}
    raise TypeError(type(value).__name__)


def unpack(packed: Any) -> Any:
    if isinstance(packed, list):
        return [unpack(item) for item in packed]
    if not isinstance(packed, dict):
        return packed
    if "tuple" in packed:
        return tuple(unpack(packed["tuple"]))
    if "dict" in packed:
        return dict(unpack(packed["dict"]))
    return np.array(packed["array"], packed["dtype"]).reshape(packed["shape"])[()]

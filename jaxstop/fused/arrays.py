"""JAX's arrays as the kernel holds them: a key is 64 bits, and true in memory is the int32 −1."""

from typing import Any

import jax
import numpy as np

from jaxstop.fused.graph import BOOL, INDEX, Unsupported
from jaxstop.fused.primitives.random import KEY


def is_key(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def entry_type(dtype: Any) -> np.dtype:
    if isinstance(dtype, np.dtype):
        if dtype.kind in "biu" or dtype in (np.float32, np.float64):
            return dtype
        if dtype == jax.dtypes.float0:  # the gradient of an integer, which has no entries
            return BOOL
    elif str(dtype) == "key<fry>":
        return KEY
    raise Unsupported(f"the type {dtype}")


def stored_type(dtype: np.dtype) -> np.dtype:
    return INDEX if dtype == BOOL else dtype


def to_entries(array: Any, dtype: Any) -> np.ndarray:
    """The array in NumPy, with entries of `entry_type(dtype)`."""
    if not is_key(dtype):
        return np.asarray(array, entry_type(dtype))
    words = np.asarray(jax.random.key_data(array), entry_type(dtype))
    return np.asarray(words[..., 0] << 32 | words[..., 1])


def to_memory(array: Any, dtype: Any) -> np.ndarray:
    entries = to_entries(array, dtype)
    return np.ascontiguousarray(-entries.astype(INDEX) if entries.dtype == BOOL else entries)


def from_memory(array: np.ndarray, dtype: Any) -> Any:
    if is_key(dtype):
        words = np.stack([array >> 32, array], axis=-1).astype(np.uint32)
        return jax.random.wrap_key_data(jax.device_put(words), impl="threefry2x32")
    if dtype == jax.dtypes.float0:
        return np.zeros(array.shape, dtype)
    return array.astype(dtype, copy=False)

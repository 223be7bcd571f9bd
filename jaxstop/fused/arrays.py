"""Converting between JAX's arrays and the plain arrays that a kernel reads and writes.

The interpreter and both back ends use this. Inside a kernel, a PRNG key is one entry of 64 bits.
"""

from typing import Any

import jax
import numpy as np

from jaxstop.fused.graph import BOOL, Unsupported
from jaxstop.fused.primitives.random import KEY


def is_key(dtype: Any) -> bool:
    """Tell whether a dtype is that of JAX's typed PRNG keys."""
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def entry_type(dtype: Any) -> np.dtype:
    """Return the NumPy dtype that a kernel uses for a JAX dtype, or raise `Unsupported`."""
    if isinstance(dtype, np.dtype):
        if dtype.kind in "biu" or dtype in (np.float32, np.float64):
            return dtype
        if dtype == jax.dtypes.float0:  # the gradient of an integer, which has no entries
            return BOOL
    elif str(dtype) == "key<fry>":
        return KEY
    raise Unsupported(f"the type {dtype}")


def to_entries(array: Any, dtype: Any) -> np.ndarray:
    """Convert an array of the JAX `dtype` to the NumPy array that a fused kernel reads.

    Each PRNG key becomes one 64-bit integer.
    """
    if not is_key(dtype):
        return np.asarray(array, entry_type(dtype))
    return np.ascontiguousarray(jax.random.key_data(array)).view(entry_type(dtype))[..., 0]


def as_32_bit_words(aval: Any, runs: int) -> jax.ShapeDtypeStruct:
    """Return the shape and dtype of the buffer in which a kernel writes one output for all runs.

    `aval` describes that output for one run. A PRNG key takes two 32-bit words, on a last axis.
    """
    if is_key(aval.dtype):
        return jax.ShapeDtypeStruct((runs, *aval.shape, 2), np.uint32)
    return jax.ShapeDtypeStruct((runs, *aval.shape), entry_type(aval.dtype))


def from_words(array: Any, dtype: Any) -> Any:
    """Convert a buffer that a kernel has filled to the output's own JAX dtype."""
    if is_key(dtype):
        return jax.random.wrap_key_data(jax.device_put(array), impl="threefry2x32")
    if dtype == jax.dtypes.float0:
        return np.zeros(array.shape, dtype)
    return array.astype(dtype, copy=False)

"""The Threefry-2x32-20 block cipher (Salmon et al., 2011), which is JAX's random generator.

It is written with operators alone, so `core.bits` can run it on JAX arrays, and the fused engine on
its own values.
"""

from typing import Any

import numpy as np

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def threefry(key0: Any, key1: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """Encrypt the counter (left, right) under the key (key0, key1), giving two random words.

    The arguments may be of any type that has unsigned 32-bit arithmetic.
    """
    keys = (key0, key1, key0 ^ key1 ^ _PARITY)
    left, right = left + key0, right + key1
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            left = left + right
            right = ((right << bits) | (right >> (32 - bits))) ^ left
        left, right = left + keys[group % 3], right + (keys[(group + 1) % 3] + group)
    return left, right

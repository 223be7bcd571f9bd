"""Counter-based randomness: every episode's numbers follow from its address alone.

That makes results independent of how work is chunked. The generator is Threefry-2x32-20
(Salmon et al., 2011), the one that JAX uses, written out so that XLA fuses it into the rollout.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)
_BITS = 21  # three uniforms from each 64-bit block
_MOST_BLOCKS_TO_UNROLL = 3


class Address(NamedTuple):
    """One episode of one member of a population."""

    seed: UInt32[Array, "2"]
    member: ArrayLike
    episode: ArrayLike


@jax.jit
def seed_from(key: PRNGKeyArray) -> UInt32[Array, "2"]:
    """`jax.random.bits(key, (2,))`, which for JAX's usual keys is written out so that it fuses."""
    key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    if key.shape or jax.random.key_impl(key) != "threefry2x32":
        return jax.random.bits(key, (2,), jnp.uint32)
    key0, key1 = jax.random.key_data(key)
    left, right = threefry(key0, key1, jnp.uint32(0), jnp.arange(2, dtype="uint32"))
    return left ^ right


def threefry(key0: Array, key1: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Encrypt the counter (left, right) under (key0, key1), elementwise."""
    keys = (key0, key1, key0 ^ key1 ^ _PARITY)
    left, right = left + key0, right + key1
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            left = left + right
            right = ((right << bits) | (right >> (32 - bits))) ^ left
        left, right = left + keys[group % 3], right + (keys[(group + 1) % 3] + group)
    return left, right


def _block(address: Address, index: ArrayLike) -> tuple[Array, Array]:
    member, episode, index = (jnp.asarray(x, jnp.uint32) for x in (*address[1:], index))
    return threefry(address.seed[0], address.seed[1] + index, member, episode)


def _three_uniforms(address: Address, index: ArrayLike) -> list[Array]:
    left, right = _block(address, index)
    fields = (left >> 11, right >> 11, (left & 0x7FF) << 10 | (right & 0x3FF))
    # CPUs convert signed integers faster, and the half keeps 0 and 1 out of reach.
    return [(field.astype(jnp.int32).astype(float) + 0.5) * 2.0**-_BITS for field in fields]


def uniforms(address: Address, count: int, *, fused: bool = True) -> Float[Array, " count"]:
    """The episode's first `count` uniforms, strictly between 0 and 1.

    XLA repeats cheap steps, even the whole generator, in every kernel that needs their result. It
    does not repeat a division, so unless `fused` they are divided by 1.
    """

    def three(index: ArrayLike) -> list[Array]:
        return [u if fused else u / jnp.ceil(u) for u in _three_uniforms(address, index)]

    blocks = range(1, 1 + -(-count // 3))
    if len(blocks) > _MOST_BLOCKS_TO_UNROLL:
        return jnp.stack(three(np.array(blocks)), axis=-1).ravel()[:count]
    return jnp.stack([u for index in blocks for u in three(index)][:count])


def episode_key(address: Address) -> PRNGKeyArray:
    """A JAX key for the episode, independent of its uniforms."""
    return jax.random.wrap_key_data(jnp.stack(_block(address, 0)), impl="threefry2x32")


def random_index(address: Address, size: int) -> Array:
    """An index below `size`, from the bits of `episode_key`. Its bias is at most size / 2³²."""
    return (_block(address, 0)[0] % size).astype(jnp.int32)

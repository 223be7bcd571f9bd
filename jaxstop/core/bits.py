"""Counter-based random numbers, which depend only on an episode's address.

An address is a seed, the number of a policy in its population, and the number of an episode. Every
rollout draws from here, which makes results independent of how work is chunked. The generator is
Threefry-2x32-20 (Salmon et al., 2011), the one that JAX uses, written out so that it runs as one
kernel.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry2x32_p
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32

from jaxstop._util.threefry import threefry as written_out
from jaxstop.engine.tracing import tracing_for_launches, tracing_for_xla, tracing_for_xla_on_a_cpu

_BITS = 21  # three uniforms from each 64-bit block
_MOST_BLOCKS_TO_UNROLL = 3


class Address(NamedTuple):
    """The key and counters from which all of one episode's random numbers are generated.

    `seed` is two words that `seed_from` derives from a PRNG key, `member` is the policy's number in
    its population, and `episode` counts that policy's episodes from 0.
    """

    seed: UInt32[Array, "2"]
    member: ArrayLike
    episode: ArrayLike


@jax.jit
def seed_from(key: PRNGKeyArray) -> UInt32[Array, "2"]:
    """Derive from a PRNG key the two 32-bit words that seed every episode's random numbers.

    The result equals `jax.random.bits(key, (2,))`. For Threefry keys it is computed by plain
    arithmetic, which XLA can fuse with the code around it.
    """
    key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    if key.shape or jax.random.key_impl(key) != "threefry2x32":
        return jax.random.bits(key, (2,), jnp.uint32)
    key0, key1 = jax.random.key_data(key)
    left, right = threefry(key0, key1, jnp.uint32(0), jnp.arange(2, dtype="uint32"))
    return left ^ right


def threefry(*words: Array) -> tuple[Array, Array]:
    """Apply the Threefry-2x32 block cipher elementwise.

    `words` are the key's two uint32 words and then the counter's two. The result is two such words.
    XLA gets plain arithmetic, which it can fuse, and the fused engine gets JAX's own primitive.
    """
    if tracing_for_xla():
        return written_out(*words)  # XLA makes a loop of JAX's own, which does not fuse
    return threefry2x32_p.bind(*jnp.broadcast_arrays(*words))


def _block(address: Address, index: ArrayLike) -> tuple[Array, Array]:
    """Return the 64 random bits numbered `index` in an episode's stream, as two uint32 words."""
    member, episode, index = (jnp.asarray(x, jnp.uint32) for x in (*address[1:], index))
    return threefry(address.seed[0], address.seed[1] + index, member, episode)


def _three_uniforms(address: Address, index: ArrayLike) -> list[Array]:
    """Split one 64-bit block of an episode's stream into three uniforms of 21 bits each."""
    left, right = _block(address, index)
    fields = (left >> 11, right >> 11, (left & 0x7FF) << 10 | (right & 0x3FF))
    unit = 2.0**-_BITS
    # CPUs convert signed integers faster, and the half keeps 0 and 1 out of reach.
    return [field.astype(jnp.int32).astype(float) * unit + unit / 2 for field in fields]


def uniforms(address: Address, count: int, *, scalar: bool = False) -> Float[Array, " count"]:
    """Return an episode's first `count` uniform random numbers, strictly between 0 and 1.

    On a CPU, XLA would duplicate the generator in every kernel that reads them. That is slow, and a
    copy that is invariant in a kernel's loop can take LLVM's vectoriser hours to compile. So the
    numbers pass through a loop or a division by 1, neither of which XLA duplicates.

    `scalar` says that the episode works only on scalars. Its kernels then have no loops, and the
    division is skipped.
    """
    blocks, three = range(1, 1 + -(-count // 3)), partial(_three_uniforms, address)
    if len(blocks) > _MOST_BLOCKS_TO_UNROLL:
        each = jax.vmap(three) if tracing_for_launches() else partial(jax.lax.map, three)
        return jnp.stack(each(np.array(blocks)), axis=-1).ravel()[:count]
    drawn = [u for index in blocks for u in three(index)][:count]
    steers = tracing_for_xla_on_a_cpu() and not scalar
    return jnp.stack([u / jnp.ceil(u) for u in drawn] if steers else drawn)


def episode_key(address: Address) -> PRNGKeyArray:
    """Return a JAX PRNG key for an episode, which is independent of its `uniforms`."""
    return jax.random.wrap_key_data(jnp.stack(_block(address, 0)), impl="threefry2x32")


def random_index(address: Address, size: int) -> Array:
    """Draw an integer below `size` for an episode, from the same bits as `episode_key`.

    Its modulo bias is at most size / 2³².
    """
    return (_block(address, 0)[0] % size).astype(jnp.int32)

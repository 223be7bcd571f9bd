"""Many policies, each on instances of its own, in chunks of bounded size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, PRNGKeyArray

from jaxstop.core.bits import Address, seed_from
from jaxstop.core.devices import across_devices
from jaxstop.core.episode import MOST_STAGES_TO_UNROLL, sample_episode
from jaxstop.core.objectives import Means
from jaxstop.core.params import check_params, nan_if_diverged
from jaxstop.core.problem import Problem
from jaxstop.errors import InputError, require_count
from jaxstop.policies import Params, Policy

MOST_INDICES = 2**31 - 2**24
"""The limit on policies and on episodes: 32-bit counters, with room for a padded chunk."""

# A lane sums one block of one policy's episodes in float32, and the host sums the blocks in
# float64. Blocks depend on the episode count alone, so chunking cannot change a sum.
_MOST_EPISODES_IN_BLOCK = 128
_EPISODES_INTERLEAVED = 4  # hides the generator's latency


def default_chunk_size(policy: Policy) -> int:
    """Lanes enough to keep every device busy, and fewer for a policy with many parameters."""
    lanes = 50_000 if jax.default_backend() == "cpu" else 1_000_000
    size = sum(np.size(leaf) for leaf in jax.tree.leaves(policy.prior().mean))
    return jax.device_count() * max(1, lanes * 64 // max(64, size))


def simulate(
    problem: Problem,
    policy: Policy,
    population: Params,
    key: PRNGKeyArray,
    episodes: int,
    *,
    chunk_size: int | None = None,
    first_member: int = 0,
    progress: Callable[[float], object] = lambda share: None,
) -> Means:
    """Each policy's mean reward and time over `episodes` instances of its own, as NumPy arrays.

    `population` holds parameters with the policies on a leading axis. The result does not depend
    on `chunk_size`, the number of episodes in flight, or on the number of devices, all of which it
    uses. A population too big to hold can be given in parts, each with the number of its
    `first_member`. `progress` gets the share done so far.

    This function loops on the host: inside `jit`, vmap `rollout` instead.
    """
    sizes = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(population)}
    if len(sizes) != 1 or sizes & {(), (0,)}:
        raise InputError("Every array of a population needs the policies on its first axis.")
    (size,) = sizes.pop()
    chunk_size = default_chunk_size(policy) if chunk_size is None else chunk_size
    require_count("episodes", episodes, most=MOST_INDICES)
    require_count("chunk_size", chunk_size)
    require_count("first_member", first_member, least=0, most=MOST_INDICES - size)

    members = even_part(size, chunk_size)
    block_size = even_part(episodes, _MOST_EPISODES_IN_BLOCK)
    all_blocks = -(-episodes // block_size)
    blocks = even_part(all_blocks, chunk_size // members)
    population, seed = jax.tree.map(jnp.asarray, population), seed_from(key)
    sum_blocks = partial(
        _sum_blocks, members=members, blocks=blocks, block_size=block_size, episodes=episodes
    )

    totals = np.zeros(size, np.complex128)
    for start in range(0, size, members):
        overlap = max(0, start + members - size)  # so that the last chunk keeps the shape
        for block in range(0, all_blocks, blocks):
            sums = sum_blocks(
                problem, policy, population, seed, first_member, start - overlap, block
            )
            totals[start : start + members] += np.asarray(sums)[:, overlap:].sum(0, np.complex128)
            progress((start + (members - overlap) * min(1, (block + blocks) / all_blocks)) / size)
    dtype = jnp.result_type(float)
    return Means((totals.real / episodes).astype(dtype), (totals.imag / episodes).astype(dtype))


def even_part(total: int, most: int) -> int:
    """The size of the fewest equal parts that cover `total`, each at most `most`."""
    parts = -(-total // most)
    return -(-total // parts)


@partial(jax.jit, static_argnames=("members", "blocks", "block_size", "episodes"))
def _sum_blocks(
    problem: Problem,
    policy: Policy,
    population: Params,
    seed: Array,
    first_member: int,
    start: int,
    first_block: int,
    *,
    members: int,
    blocks: int,
    block_size: int,
    episodes: int,
) -> Complex[Array, "blocks members"]:
    """Total reward + i × total time. XLA would compute an episode once for each of two carries."""
    padded = episodes % (blocks * block_size) != 0
    unroll = _EPISODES_INTERLEAVED if problem.stages <= MOST_STAGES_TO_UNROLL else 1

    def episode(params: Params, member: Array, number: Array) -> Array:
        check_params(policy, params)
        outcome, _ = sample_episode(
            problem, policy, params, Address(seed, member, number), fused=True
        )
        both = jax.lax.complex(outcome.reward, outcome.time)
        return jnp.where(number < episodes, both, 0) if padded else both

    def sums(some: tuple[Params, Array]) -> Complex[Array, "members blocks"]:
        firsts = (first_block + jnp.arange(blocks)) * block_size
        by_member, by_block = (0, 0, None), (None, None, 0)
        zeros = jnp.asarray(jax.vmap(nan_if_diverged)(some[0]) * (1 + 1j), complex)
        zeros = jnp.broadcast_to(zeros, (blocks, len(zeros)))

        def add_up(inner: Any, outer: Any, zeros: Array) -> Array:
            lanes = jax.vmap(jax.vmap(episode, inner), outer)
            return jax.lax.fori_loop(
                0,
                block_size,
                lambda i, so_far: so_far + lanes(*some, firsts + i),
                zeros,
                unroll=unroll,
            )

        # The longer axis goes last, where it fills the vector units.
        if blocks > zeros.shape[1]:
            return add_up(by_block, by_member, zeros.T)
        return add_up(by_member, by_block, zeros).T

    chunk = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, members), population)
    return across_devices(sums, (chunk, first_member + start + jnp.arange(members))).T

"""Monte Carlo evaluation of a population of policies, in chunks of bounded size.

`simulate` and the random baseline build on this. Each policy's episodes are divided into *blocks*.
One policy on one block is a *run*, which is the unit that `jaxstop.engine` maps. A *chunk* is the
runs that are in flight at once.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

from jaxstop._util.backend import backend
from jaxstop.core.bits import Address, seed_from
from jaxstop.core.episode import sample_episode
from jaxstop.core.objectives import Means
from jaxstop.core.params import check_params, float_params, nan_if_diverged
from jaxstop.core.problem import Problem
from jaxstop.core.stages import MOST_STAGES_TO_UNROLL
from jaxstop.engine.devices import across_devices, in_float64
from jaxstop.engine.memory import intermediate_bytes
from jaxstop.engine.runs import Fuser
from jaxstop.engine.tracing import tracing_for_launches, tracing_for_xla_on_a_cpu
from jaxstop.errors import InputError, require_count
from jaxstop.policies import Params, Policy

MOST_INDICES = 2**31 - 2**24
"""The limit on policies and on episodes: 32-bit counters, with room for a padded chunk."""

# A run sums one block of one policy's episodes in float32, and the blocks are summed in
# float64. Blocks depend on the episode count alone, so chunking cannot change a sum.
_MOST_EPISODES_IN_BLOCK = 125
_EPISODES_INTERLEAVED = 5  # hides the generator's latency
_RUNS_ON_XLA = 50_000
_LARGEST_UNROLLED = 32  # bytes, of an array over which LLVM leaves no loop
_LARGEST_ON_A_GPU = 2**31  # bytes, in any one value of a chunk


class Simulation(NamedTuple):
    """The problem, policy family, parameters and key for simulating a population of policies."""

    problem: Problem
    policy: Policy
    params_of: Partial
    """Gives a policy's parameters from its index in the population."""
    key: PRNGKeyArray
    first_member: int


class Chunk(NamedTuple):
    """The mean reward and time of consecutive policies, from index `start` of a population.

    On a GPU the arrays are still on the device. `engine` is "fused" or "xla", whichever ran them.
    """

    start: int
    means: Means
    engine: str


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
    engine: str = "auto",
) -> Means:
    """Estimate the mean reward and time of every policy in a population, on all the devices.

    Each policy runs on instances of its own. This loops on the host: inside `jit`, vmap `rollout`
    instead.

    Args:
        problem: The staged computation to run.
        policy: The family that the population belongs to.
        population: Parameters, with the policies on a leading axis.
        key: The PRNG key for the instances and the policies' choices.
        episodes: The number of episodes for each policy.
        chunk_size: How many blocks, each of up to 125 of one policy's episodes, are in flight. The
            result does not depend on it, or on the number of devices.
        first_member: The number of the first policy, for a population that is given in parts.
        progress: A function that is called with the share done so far, from 0 to 1.
        engine: "auto", "fused" or "xla", as for `map_runs`.

    Returns:
        Each policy's mean reward and time, as NumPy arrays of shape [policies].

    Examples:
        >>> from jaxstop import MailSorter, SigmoidGrid, random_params
        >>> population = random_params(SigmoidGrid(), jax.random.key(0), jnp.arange(3))
        >>> simulate(MailSorter(), SigmoidGrid(), population, jax.random.key(1), 10).reward.shape
        (3,)
    """
    sizes = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(population)}
    if len(sizes) != 1 or sizes & {(), (0,)}:
        raise InputError("Every array of a population needs the policies on its first axis.")
    (size,) = sizes.pop()
    require_count("first_member", first_member, least=0, most=MOST_INDICES - size)
    params_of = Partial(_row, float_params(population))
    simulation = Simulation(problem, policy, params_of, key, first_member)
    chunks = simulate_in_chunks(simulation, size, episodes, chunk_size, progress, engine)
    parts = (jax.device_get(chunk.means) for chunk in chunks)
    return Means(*map(np.concatenate, zip(*parts, strict=True)))


def simulate_in_chunks(
    simulation: Simulation,
    size: int,
    episodes: int,
    chunk_size: int | None,
    progress: Callable[[float], object],
    engine: str,
) -> Iterator[Chunk]:
    """Simulate `size` policies, and yield their means in order, one chunk at a time.

    Memory depends on the size of a chunk, however many policies and episodes there are.
    """
    require_count("episodes", episodes, most=MOST_INDICES)
    if chunk_size is not None:
        require_count("chunk_size", chunk_size)
    block_size = _block_size(episodes)
    fuser, on_xla = compilers(block_size, episodes, engine)
    plenty = (np.zeros(backend().runs_to_fill, np.int32),) * 2  # one layout for every chunk size
    fused, dtype = fuser((simulation, 0, 0, 0), plenty), jnp.result_type(float)

    chunk_size = chunk_size or jax.device_count() * _runs_at_once(simulation, fuser, bool(fused))
    members, all_blocks = even_part(size, chunk_size), -(-episodes // block_size)
    shape = (blocks := even_part(all_blocks, chunk_size // members)), members
    runs = _places(shape, on_device=backend().has_own_memory) if fused else None
    for start in range(0, size, members):
        count, totals = min(members, size - start), Means(0, 0)
        for first in range(0, all_blocks, blocks):
            shared = simulation, first, start, size - 1
            sums = fused(shared, runs) if fused else on_xla(shared, shape)
            if all_blocks > 1:
                kept = min(blocks, all_blocks - first)
                sums = in_float64(_add_blocks, totals, sums, blocks=blocks, kept=kept)
            totals = sums
            if first + blocks < all_blocks:
                jax.block_until_ready(totals)  # or the progress would run ahead of a GPU
            progress((start + count * min(1, (first + blocks) / all_blocks)) / size)
        means = in_float64(_divide, totals, episodes, count=count, dtype=dtype)
        yield Chunk(start, means, "fused" if fused else "xla")


def _add_blocks(totals: Means, sums: Means, *, blocks: int, kept: int) -> Means:
    """Add partial sums of reward and time to each simulated policy's float64 totals.

    Each sum covers one block of a policy's episodes, and they come flattened from [blocks,
    policies]. Only the first `kept` blocks count. The rest are padding.
    """

    def add(total: Any, flat: Any) -> Any:
        return total + flat.reshape(blocks, -1)[:kept].sum(0, np.float64)

    return Means(*map(add, totals, sums))


def _divide(totals: Means, episodes: int, *, count: int, dtype: Any) -> Means:
    """Divide the first `count` policies' total reward and time by `episodes`, as `dtype`."""
    return Means(*((total[:count] / episodes).astype(dtype, copy=False) for total in totals))


def even_part(total: int, most: int) -> int:
    """Return the chunk size that splits `total` most evenly into the fewest chunks of up to `most`.

    For example, 10 with at most 8 gives 5.
    """
    parts = -(-total // most)
    return -(-total // parts)


def _block_size(episodes: int) -> int:
    """Choose how many of a policy's episodes are summed in float32 before a float64 total is used.

    The size is at most 125, and a multiple of 5, since five episodes are simulated side by side. It
    also divides `episodes`, if a size near the largest does.
    """
    even = even_part(episodes, _MOST_EPISODES_IN_BLOCK)
    even += -even % _EPISODES_INTERLEAVED
    nearby = range(even, even * 3 // 4, -_EPISODES_INTERLEAVED)
    return next((size for size in nearby if episodes % size == 0), even)


def _runs_at_once(simulation: Simulation, fuser: Fuser, fused: bool) -> int:
    """Choose how many blocks of episodes, each of one policy, a device simulates at once.

    That is enough to keep it busy, and fewer for a policy with many parameters.
    """
    if not fused and tracing_for_launches():  # with all of a block's episodes side by side
        largest = max(intermediate_bytes(fuser.function, (simulation, 0, 0, 0), (0, 0)))
        return int(np.clip(_LARGEST_ON_A_GPU // largest, 1, 2**20))
    size = sum(np.size(leaf) for leaf in jax.tree.leaves(simulation.policy.prior().mean))
    return max(1, (backend().fused_rollouts if fused else _RUNS_ON_XLA) * 64 // max(64, size))


@lru_cache(2)
def _places(shape: tuple[int, int], *, on_device: bool) -> tuple[Any, ...]:
    """Return the row and column indices of every cell in a [blocks, policies] grid, flattened.

    Each cell is one unit of simulation: one policy on one block of its episodes.
    """
    return tuple((jnp if on_device else np).indices(shape, np.int32).reshape(2, -1))


def _row(population: Params, place: Array) -> Params:
    """Select one policy's parameters from a population."""
    return jax.tree.map(lambda leaf: leaf[place], population)


@lru_cache(32)
def compilers(block_size: int, episodes: int, engine: str) -> tuple[Fuser, Callable[..., Means]]:
    """Return two cached implementations of summing reward and time over blocks of episodes.

    The first is a `Fuser`, which tries the fused engine. The second is a jitted XLA function to
    fall back on.
    """
    sum_block = partial(_sum_block, block_size, episodes)

    def sum_blocks(shared: Any, shape: tuple[int, int]) -> Means:
        runs = tuple(jnp.indices(shape, jnp.int32).reshape(2, -1))
        return across_devices(jax.vmap(partial(sum_block, shared)), runs)

    return Fuser(sum_block, engine, everywhere=True), jax.jit(sum_blocks, static_argnums=1)


def _sum_block(block_size: int, episodes: int, shared: Any, run: Any) -> Means:
    """Sum the reward and the time of one policy over one block of its episodes."""
    (problem, policy, params_of, key, first_member), first_block, start, last = shared
    # The last chunk keeps its shape by repeating the last policy.
    block, place = first_block + run[0], jnp.minimum(start + run[1], last)
    params, seed = params_of(place), seed_from(key)
    check_params(policy, params)

    def episode(offset: Array, scalar: bool = False) -> Means:
        number = block * block_size + offset
        address = Address(seed, first_member + place, number)
        outcome, _ = sample_episode(problem, policy, params, address, scalar=scalar)
        wanted = number < episodes if episodes % block_size else True
        return Means(jnp.where(wanted, outcome.reward, 0), jnp.where(wanted, outcome.time, 0))

    zero = jnp.asarray(nan_if_diverged(params), float)
    at_once = _EPISODES_INTERLEAVED if problem.stages <= MOST_STAGES_TO_UNROLL else 1
    if tracing_for_xla_on_a_cpu():
        scalar = max(intermediate_bytes(episode, 0)) <= _LARGEST_UNROLLED

        # As one complex number, since XLA would compute an episode once for each of two totals.
        def add_one(offset: Array, total: Array) -> Array:
            return total + jax.lax.complex(*episode(offset, scalar))

        both = jax.lax.fori_loop(0, block_size, add_one, zero * (1 + 1j), unroll=at_once)
        return Means(both.real, both.imag)
    if tracing_for_launches() and at_once > 1:
        at_once = block_size  # with no loop, the parameters are read once

    def add_some(turn: Array, totals: Means) -> Means:
        some = jax.vmap(episode)(turn * at_once + jnp.arange(at_once))
        return jax.tree.map(lambda total, values: total + values.sum(), totals, some)

    return jax.lax.fori_loop(0, block_size // at_once, add_some, Means(zero, zero))

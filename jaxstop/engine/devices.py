"""Sharding a batch over every device, on every host.

Simulations, sweeps and population optimisers all shard through here. Each device computes a share
of the batch, and then receives the whole result.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxstop._util.backend import backend
from jaxstop.errors import InputError

_AXIS = "devices"


def _mesh() -> Mesh:
    """Return a one-dimensional mesh of all the devices, on all the hosts."""
    return Mesh(np.array(jax.devices()), (_AXIS,))


def across_devices(function: Callable[[Any], Any], batch: Any) -> Any:
    """Apply `function` to a batch with each device taking a share, and gather the results on all.

    Call it under `jit`.

    `function` maps a batch to a batch, both on the first axis of every leaf, and treats each entry
    alone. A count that the devices do not divide is padded with copies of the last entry.
    """
    devices, count = jax.device_count(), len(jax.tree.leaves(batch)[0])
    if devices == 1:
        return function(batch)

    def share(part: Any) -> Any:
        return jax.lax.all_gather(function(part), _AXIS, tiled=True)

    entries = jnp.arange(count + -count % devices).clip(max=count - 1)
    padded = jax.tree.map(lambda leaf: leaf[entries], batch) if count % devices else batch
    # Unchecked, since the check wants every loop's first carry marked as varying by hand.
    whole = jax.shard_map(
        share,
        mesh=_mesh(),
        in_specs=PartitionSpec(_AXIS),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(padded)
    return jax.tree.map(lambda leaf: leaf[:count], whole)


def compile_for_devices(function: Callable[..., Any], *examples: Any) -> Any:
    """Compile a function ahead of time, with its arguments and results replicated on every device.

    A result can therefore go straight back in. The kernels are deterministic: a GPU would otherwise
    choose them by timing, and two processes could round differently.
    """
    options: dict[str, Any] = {"compiler_options": {"xla_gpu_deterministic_ops": True}}
    if jax.device_count() > 1:
        everywhere = NamedSharding(_mesh(), PartitionSpec())
        options |= {"in_shardings": everywhere, "out_shardings": everywhere}
    return jax.jit(function, **options).lower(*examples).compile()


def in_float64(function: Callable[..., Any], *arrays: Any, **static: Any) -> Any:
    """Call a function in float64 where its arrays already are, without copying them.

    The function must accept both NumPy and JAX arrays. On a CPU it runs in NumPy. On a GPU it is
    jitted with 64-bit types enabled, and the keyword arguments are static.
    """
    if not backend().has_own_memory:
        return function(*jax.device_get(arrays), **static)
    with jax.enable_x64():
        return _jitted(function, *static)(*arrays, **static)


@cache
def _jitted(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """Return a cached `jax.jit` of the function, with the named arguments static."""
    return jax.jit(function, static_argnames=static)


def across_hosts(function: Callable[[Any], Any], batch: Any) -> Any:
    """Apply `function` to a NumPy batch with each process taking a share, and gather the results.

    This is the counterpart of `across_devices` for work outside XLA.
    """
    hosts, count = jax.process_count(), len(jax.tree.leaves(batch)[0])
    if hosts == 1:
        return function(batch)
    share = -(-count // hosts)
    entries = jax.process_index() * share + np.arange(share)
    own = function(jax.tree.map(lambda leaf: leaf.take(entries, axis=0, mode="clip"), batch))
    return jax.tree.map(lambda leaf: leaf[:count], process_allgather(own, tiled=True))


def told_by_the_first(find: Callable[[], bytes]) -> bytes:
    """Call `find` in the first process alone, and return its result in all of them.

    If it raises an `InputError`, so do the others, which would otherwise wait for ever.
    """
    if jax.process_count() == 1:
        return find()
    content, refusal = b"", None
    if jax.process_index() == 0:
        try:
            content = find()
        except InputError as error:
            refusal = error
    size, refused = broadcast_one_to_all((len(content), refusal is not None))
    if refused:
        raise refusal or InputError("The first process could not use the folder. See its message.")
    if not size:
        return b""
    padded = np.frombuffer(content.ljust(int(size)), np.uint8)
    return broadcast_one_to_all(padded).astype(np.uint8).tobytes()


def least_of_hosts(number: int) -> int:
    """Return the minimum of a number over all processes, so that unlike machines choose alike."""
    return int(process_allgather(number).min()) if jax.process_count() > 1 else number

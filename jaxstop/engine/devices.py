"""Spreading a batch over every device, on every host."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxstop._util.backend import backend

_AXIS = "devices"


def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), (_AXIS,))


def across_devices(function: Callable[[Any], Any], batch: Any) -> Any:
    """Give each device a share of `batch`, and every device the whole result. Call it under `jit`.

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
    """Every device has the whole of each argument and result, so a result can go straight back in.

    A GPU would otherwise choose its kernels by timing them, and two processes could round unalike.
    """
    options: dict[str, Any] = {"compiler_options": {"xla_gpu_deterministic_ops": True}}
    if jax.device_count() > 1:
        everywhere = NamedSharding(_mesh(), PartitionSpec())
        options |= {"in_shardings": everywhere, "out_shardings": everywhere}
    return jax.jit(function, **options).lower(*examples).compile()


def in_float64(function: Callable[..., Any], *arrays: Any, **static: Any) -> Any:
    """Apply a function that suits both NumPy and JAX where the arrays are, with no copy."""
    if not backend().has_own_memory:
        return function(*jax.device_get(arrays), **static)
    with jax.enable_x64():
        return _jitted(function, *static)(*arrays, **static)


@cache
def _jitted(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    return jax.jit(function, static_argnames=static)


def across_hosts(function: Callable[[Any], Any], batch: Any) -> Any:
    """`across_devices` for work outside XLA: each process takes a share of the NumPy `batch`."""
    hosts, count = jax.process_count(), len(jax.tree.leaves(batch)[0])
    if hosts == 1:
        return function(batch)
    share = -(-count // hosts)
    entries = jax.process_index() * share + np.arange(share)
    own = function(jax.tree.map(lambda leaf: leaf.take(entries, axis=0, mode="clip"), batch))
    return jax.tree.map(lambda leaf: leaf[:count], process_allgather(own, tiled=True))


def least_of_hosts(number: int) -> int:
    """The least of every process's value, so that unlike machines make the same choice."""
    return int(process_allgather(number).min()) if jax.process_count() > 1 else number

"""An H100 to compile for, on a machine that has none."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}

import jax
from jax.experimental.topologies import get_topology_desc

from jaxstop.fused.gpu.card import WARPS_A_MULTIPROCESSOR
from jaxstop.fused.gpu.device import Device, GpuSource, Launch

NAME = "NVIDIA H100 80GB HBM3"
MEMORY = 84_942_979_072
_MULTIPROCESSORS = 132

_FACTS = {
    "core_count": _MULTIPROCESSORS,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": MEMORY,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    **{f"registers_per_{each}_limit": 2**16 for each in ("core", "block")},
    **{f"block_dim_limit_{x}": n for x, n in [("x", 2**31 - 1), ("y", 65535), ("z", 65535)]},
    "cuda_compute_capability": "{ major: 9 }",
}


class PaperCard(Device):
    """Kernels are laid out for it, and never launched."""

    platform, description, warps = "CUDA", NAME, WARPS_A_MULTIPROCESSOR * _MULTIPROCESSORS

    def load(self, source: GpuSource) -> Launch:
        return lambda *_: sys.exit("There is no card to launch on.")


def target() -> jax.sharding.Sharding:
    facts = " ".join(f"{name}: {value}" for name, value in _FACTS.items())
    config = (
        f'gpu_device_info {{ {facts} }} platform_name: "CUDA" device_description_str: "{NAME}" '
        "dnn_version_info { major: 9 minor: 12 }"
    )
    topology = get_topology_desc(platform="cuda", target_config=config, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


@contextmanager
def compiling_for_the_card() -> Iterator[Callable[..., Any]]:
    """The library takes a GPU's branches. This gives a function like its `compile_for_devices`."""
    card = target()

    def on_card(leaf: Any) -> jax.ShapeDtypeStruct:
        kind = jax.typeof(leaf)
        return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type, sharding=card)

    def compile_for_card(function: Callable[..., Any], *examples: Any) -> Any:
        # Not with `xla_gpu_deterministic_ops`, as in a sweep, which would hide a scatter.
        return jax.jit(function).lower(*jax.tree.map(on_card, examples)).compile()

    with (
        patch("jax.default_backend", lambda: "gpu"),
        patch("jaxstop.sweep.runs.xla_batch.compile_for_devices", compile_for_card),
        patch("jaxstop.engine.fused_runs.trusted_device", return_value=PaperCard()),
    ):
        yield compile_for_card

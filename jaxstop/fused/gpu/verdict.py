"""Deciding whether to trust a GPU, by testing that small kernels on it give XLA's answers.

`engine.fused_runs` gets its device from here. The verdict is cached for each device and each
version of JAX, LLVM and this engine.
"""

import hashlib
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstop.fused import cache as disk
from jaxstop.fused import llvm
from jaxstop.fused.gpu.card import Card
from jaxstop.fused.gpu.device import Device
from jaxstop.fused.gpu.emulator import Emulator
from jaxstop.fused.gpu.kernel import GpuKernel
from jaxstop.fused.graph import DeviceFailure

_TOLERANCE = 1e-4


def _arithmetic(key: Any, x: Any) -> Any:
    """Test a GPU on random bits, math functions, and a loop whose length varies by thread."""
    turns, y = jax.lax.while_loop(lambda c: c[1] < 9, lambda c: (c[0] + 1, c[1] * 2), (0, x[0]))
    return jax.random.bits(key), turns, jnp.tanh(x[1] / y) + jnp.exp(x[2]) * jnp.sqrt(x[3]), x > 1


def _totals(key: Any, x: Any) -> Any:
    """Test a GPU on reductions across threads, and on arrays too large for on-chip memory."""

    def turn(row: Any, _: None) -> tuple[Any, Any]:
        return row[::-1] - row.mean(), row

    last, rows = jax.lax.scan(turn, x, length=70)
    return last.argmax(), rows[::-7].max(axis=0)


_TRIALS = [(_arithmetic, 200, 4, 1), (_totals, 3, 250, 32), (_totals, 2, 250, 128)]
"""Each has a function, its runs, the length of a run's input and the width of its team."""


def trusted_device(*, emulated: bool) -> Device:
    """Return JAX's first GPU, or the emulator, once small test kernels on it have matched XLA.

    It raises `DeviceFailure` if they do not match, or cannot be run.
    """
    if isinstance(found := _device_or_failure(emulated), str):
        raise DeviceFailure(found)
    return found


@cache
def _device_or_failure(emulated: bool) -> Device | str:
    """Open and self-test the GPU or emulator once a process, and return it or why it failed.

    Whether its answers matched XLA's is also cached on disk. An exception is not, since its cause,
    such as full GPU memory, may be temporary.
    """
    try:
        device = Emulator() if emulated else Card(jax.local_devices()[0].local_hardware_id)
        versions = jax.__version__, version("jaxlib"), llvm.binding().llvm_version_info
        key = f"{device.description} {versions} {_source_digest()}"
        return disk.cached(key, partial(_disagreement, device), always=True).decode() or device
    except (DeviceFailure, RuntimeError) as error:
        return str(error)


def _disagreement(device: Device) -> bytes:
    """Run the self-test kernels, and return a message if any differs from XLA, or else b""."""
    for trial in _TRIALS:
        with (
            jax.ensure_compile_time_eval(),
            jax.enable_x64(False),
            jax.threefry_partitionable(True),
        ):
            if not _agrees(device, *trial):
                return f"answers unlike XLA's in a trial on {device.description}".encode()
    return b""


def _agrees(device: Device, function: Callable[..., Any], runs: int, size: int, width: int) -> bool:
    """Tell whether a function, as a fused GPU kernel, gives XLA's answers on random inputs.

    Each run gets a key and `size` floats, and is shared by `width` threads.
    """
    keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), runs)
    x = np.random.default_rng(0).uniform(0.01, 2, (runs, size)).astype(np.float32)
    traced = jax.make_jaxpr(function)(keys[0], x[0])
    kernel = GpuKernel(traced, [True, True], runs, device, widths=[width])
    kernel.compile()
    found = kernel.wait_for(partial(jax.jit(partial(kernel, runs)), [keys, x]))
    pairs = zip(jax.device_get(found), jax.jit(jax.vmap(function))(keys, x), strict=True)
    return all(
        np.allclose(ours, theirs, _TOLERANCE, _TOLERANCE)
        if ours.dtype.kind == "f"
        else np.array_equal(ours, theirs)
        for ours, theirs in pairs
    )


def _source_digest() -> str:
    """Hash the engine's source, which changes in a checkout more often than its version does."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()

"""The one place that asks whether this is a CPU or a GPU, with every setting that depends on it.

Other code reads a field of `backend()` instead of testing the platform. This module imports no JAX,
as policies use it too.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from jaxstop._util.cores import cores

_WIDEST_VECTOR = 16
_ALL = 2**31


class Backend(NamedTuple):
    """The traits of a kind of device, and the batch sizes that suit it."""

    name: str
    """The name of the fused engine's back end: "cpu", "gpu" or "emulated gpu"."""

    # The shapes that programs take.
    launches_kernels: bool
    """Whether XLA pays for launches on each turn of a loop, so that work should go side by side."""
    scatters: bool
    """Whether the gradient of a lookup, which adds into a table, is quick and in a fixed order."""
    has_own_memory: bool
    """Whether arrays should be made and summarised on the device, since a copy takes long."""

    # How much is done at once, on each device.
    runs_to_fill: int
    """The runs that fill a device on the fused engine. Fewer at once take about as long."""
    narrowest_batch: int
    """The runs of a search that keep a device busy. Fewer take about as long."""
    widest_batch: int
    """The most runs of a sweep to train at once, since more are no faster."""
    fewest_batches: int
    """The fewest batches that a large sweep is saved in, so that a kill loses little."""
    pauses: bool
    """Whether a fused batch is trained in stretches, for its progress and its checkpoints."""
    fused_rollouts: int
    """The number of blocks of episodes that `simulate` takes at once, for a small policy."""
    training_sets: int | None
    """The number of training sets that `fit` trains on at once, or None for all."""


_CPU = Backend(
    name="cpu",
    launches_kernels=False,
    scatters=True,
    has_own_memory=False,
    runs_to_fill=_WIDEST_VECTOR * cores(),
    narrowest_batch=_WIDEST_VECTOR * cores(),
    widest_batch=512,
    fewest_batches=10,
    pauses=False,
    fused_rollouts=350_000,
    training_sets=4,
)
_GPU = Backend(
    name="gpu",
    launches_kernels=True,
    scatters=False,
    has_own_memory=True,
    runs_to_fill=2**20,
    narrowest_batch=2048,
    widest_batch=_ALL,
    fewest_batches=1,
    pauses=True,
    fused_rollouts=2**20,
    training_sets=None,
)
_EMULATED_GPU = _GPU._replace(name="emulated gpu", launches_kernels=False)


def backend() -> Backend:
    """Return the settings for JAX's default device. Any accelerator counts as a GPU.

    JAX must be loaded already.
    """
    jax = sys.modules["jax"]
    chosen = jax.config.jax_default_device  # a device, a platform's name, or None
    if (getattr(chosen, "platform", chosen) or jax.default_backend()) != "cpu":
        return _GPU
    return _EMULATED_GPU if os.environ.get("JAXSTOP_EMULATE_GPU") == "1" else _CPU


@contextmanager
def full_precision() -> Iterator[None]:
    """Make JAX multiply matrices at full precision, as a context or a decorator.

    Without it, a GPU multiplies in TF32 and disagrees with a CPU.
    """
    with sys.modules["jax"].default_matmul_precision("highest"):
        yield

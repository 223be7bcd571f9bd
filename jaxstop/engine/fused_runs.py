"""Compiling a function of pytrees into a fused kernel, for this machine's CPU or GPU.

`runs.Fuser` builds a `FusedRuns` for each set of shapes. This module traces the function, picks the
back end in `jaxstop.fused`, and converts between pytrees and the kernel's flat lists of arrays.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from jaxstop._util.backend import backend
from jaxstop._util.cores import cores
from jaxstop.engine.devices import across_devices, across_hosts
from jaxstop.engine.known import Known
from jaxstop.engine.tracing import for_the_fused_engine
from jaxstop.errors import InputError
from jaxstop.fused import Unsupported, cache, llvm
from jaxstop.fused.cpu.kernel import CpuKernel
from jaxstop.fused.cpu.program import CpuProgram
from jaxstop.fused.gpu.device import Device
from jaxstop.fused.gpu.kernel import GpuKernel
from jaxstop.fused.gpu.verdict import trusted_device


def gpu() -> Device | None:
    """Return the device that runs the fused engine's GPU kernels, or None on a CPU.

    Raises:
        Unsupported: If the fused engine cannot run on this machine.
    """
    llvm.host()
    if (name := backend().name) == "cpu":
        return None
    return trusted_device(emulated=name != "gpu")


class FusedRuns:
    """A function `(shared, run) → result`, mapped over runs by one fused kernel.

    The kernel is specialised to the example arguments `shared` and `batch`, and then takes any
    number of runs. Building one raises `Unsupported` if the fused engine cannot run the function.

    With `everywhere`, the runs are divided among all the devices of all the processes. The results
    are NumPy arrays on a CPU, and JAX arrays that stay on the device on a GPU. On a CPU, a function
    that is `known` may come from the cache.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        shared: Any,
        batch: Any,
        everywhere: bool,
        known: Known | None = None,
    ) -> None:
        leaves = jax.tree.leaves((shared, batch))
        if any(isinstance(leaf, Tracer) for leaf in leaves):
            raise Unsupported("a call under jit, vmap or grad")
        runs, device, self._everywhere = count_runs(batch), gpu(), everywhere
        examples = jax.tree.map(_like, shared), jax.tree.map(lambda x: _like(x, 1), batch)
        per_run = [own for own in (False, True) for _ in jax.tree.leaves(examples[own])]
        self.kernel: CpuKernel | CpuProgram | GpuKernel
        if device is None and known is not None and cache.is_on():

            def build() -> bytes:
                return CpuKernel(self._trace(function, examples), per_run, runs).program.encode()

            self.kernel = CpuProgram.decode(cache.cached(known.key(examples, runs), build))
            self._outputs = jax.tree.structure(known.result)
            return
        traced = self._trace(function, examples)
        if device is None:
            self.kernel = CpuKernel(traced, per_run, runs)
            return
        places = set() if everywhere else placed_on(leaves)
        if len(places) > 1 or not places <= set(jax.local_devices()):
            raise Unsupported("arrays that have been put elsewhere than on one GPU")
        share = -(-runs // jax.device_count()) if everywhere else runs
        self.kernel = GpuKernel(traced, per_run, share, device)
        self.launch = jax.jit(partial(self._spread, across_devices))

    @property
    def runs_at_once(self) -> int:
        """The most runs that could take no longer than one: on a CPU, a vector on every core."""
        if isinstance(self.kernel, GpuKernel):
            return backend().runs_to_fill
        program = self.kernel.program if isinstance(self.kernel, CpuKernel) else self.kernel
        return program.runs_a_vector * cores() * (jax.process_count() if self._everywhere else 1)

    def __call__(self, shared: Any, batch: Any) -> Any:
        if not isinstance(self.kernel, GpuKernel):
            return self._spread(across_hosts, shared, batch)
        return self.kernel.wait_for(partial(self.launch, shared, batch))

    def _trace(self, function: Callable[[Any, Any], Any], examples: Any) -> Any:
        """Return the jaxpr of one run, and note the structure of its result."""
        with for_the_fused_engine():
            # A new function, or JAX gives its trace for another number of runs, with old constants.
            traced, outputs = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*examples)
        if any(isinstance(constant, Tracer) for constant in traced.consts):
            raise Unsupported("a value that the function takes from an outer jit, vmap or grad")
        self._outputs = jax.tree.structure(outputs)
        return traced

    def _spread(self, across: Callable[..., Any], shared: Any, batch: Any) -> Any:
        """Call the kernel on a batch, sharded by `across` if the runs are shared everywhere."""

        def here(runs: Any) -> Any:
            outputs = self.kernel(count_runs(runs), jax.tree.leaves((shared, runs)))
            return jax.tree.unflatten(self._outputs, outputs)

        return across(here, batch) if self._everywhere else here(batch)


def placed_on(leaves: list[Any]) -> frozenset[Any]:
    """Return the devices that these arrays are committed to, where work on them must run."""
    arrays = (x for x in leaves if isinstance(x, jax.Array) and not isinstance(x, Tracer))
    return frozenset(device for x in arrays if x.committed for device in x.devices())


def count_runs(batch: Any) -> int:
    """Return the length of a batch's first axis, and refuse a batch whose arrays disagree on it."""
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(batch)]
    if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
        raise InputError(
            f"Every array needs the runs on its first axis, but the shapes are {shapes}. Let the "
            "function close over what the runs share."
        )
    return shapes[0][0]


def _like(array: Any, dropped: int = 0) -> jax.ShapeDtypeStruct:
    """Return an array's shape and dtype for tracing, without its first `dropped` axes."""
    kind = jax.typeof(array)
    return jax.ShapeDtypeStruct(kind.shape[dropped:], kind.dtype, weak_type=kind.weak_type)

"""`GpuKernel`: a run compiled for a GPU, with the choice of its team's width, and its launch.

`engine.fused_runs` builds one for a `Device` that `verdict` trusts.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstop.fused.arrays import as_32_bit_words, from_words, is_key
from jaxstop.fused.gpu import ffi
from jaxstop.fused.gpu.costs import WATCHDOG, fused_time, xla_time
from jaxstop.fused.gpu.device import WARP, Device
from jaxstop.fused.gpu.printer import print_kernel
from jaxstop.fused.graph import DeviceFailure, Node, Unsupported
from jaxstop.fused.kernel import MOST_INDEXED, Kernel, check_size, interruptibly

_WAVES = 8  # of blocks. With more runs than that, a team takes several in turn.
_MOST_OFF_CHIP = 2**30  # bytes, unless one block needs more


class GpuKernel(Kernel):
    """A kernel for a GPU. Calling it is a JAX computation, on arrays that stay on the device."""

    def __init__(
        self,
        traced: Any,
        per_run: Sequence[bool],
        runs: int,
        device: Device,
        widths: Sequence[int] = (),
    ) -> None:
        self._device, self._widths = device, widths or device.widths(runs)
        super().__init__(traced, per_run, runs, "cuda")

    def _lay_out(self, nodes: list[Node], runs: int) -> None:
        """Widen the team while that is faster. The width sets the order of sums."""
        first = len(self._traced.in_avals)
        outputs = range(first, first + len(self._traced.out_avals))
        longest = max((each.nest[0].size for each in nodes if each.nest), default=0)
        time = partial(fused_time, runs=runs, device=self._device)
        alone = self.program = print_kernel(nodes, self._widths[0], outputs)
        for width in self._widths[1:]:
            if longest <= self.program.width:
                break
            wider = print_kernel(nodes, width, outputs)
            if time(wider) >= time(self.program):
                break
            self.program = wider
        if self.program.footprint.off_chip > MOST_INDEXED:
            raise Unsupported(f"a need for {self.program.footprint.off_chip / 1e9:.0f} GB a block")
        on_xla = xla_time(self._traced.jaxpr, alone.instructions, runs, self._device)
        allowed = min(on_xla, WATCHDOG) if self._device.has_watchdog else on_xla
        self.pays &= time(self.program) <= allowed or not self._device.is_real

    def compile(self) -> None:
        name = f"{self._device.description} {self.program.source}"
        self._name = int(hashlib.sha256(name.encode()).hexdigest()[:15], 16)
        try:
            ffi.register(self._device.platform)
            if self._name not in ffi.launches:
                ffi.launches[self._name] = self._device.load(self.program.source)
        except RuntimeError as error:
            raise DeviceFailure(f"a kernel that will not compile ({error})") from error

    def bytes_needed(self, runs: int) -> int:
        return self._blocks(runs) * self.program.footprint.off_chip + runs * self._own_bytes

    def _blocks(self, runs: int) -> int:
        """Choose how many blocks to launch for so many runs, within the limit on memory."""
        threads, off_chip = self.program.source.threads, self.program.footprint.off_chip
        most = min(
            _WAVES * self._device.warps * WARP // threads, _MOST_OFF_CHIP // max(off_chip, 1)
        )
        return max(1, min(-(-runs * self.program.width // threads), most))

    def __call__(self, runs: int, inputs: Sequence[Any]) -> list[Any]:
        check_size(runs, self._most_runs)
        outputs, blocks = self._traced.out_avals, self._blocks(runs)
        constants = (x.reshape(-1).view(np.uint8) for x in self._constants)
        arrays = [*inputs, *outputs, *constants]
        read = [_as_words(arrays[x]) for x in self.program.inputs]
        off_chip = jax.ShapeDtypeStruct((blocks, self.program.footprint.off_chip), np.uint8)
        shapes = [*(as_32_bit_words(aval, runs) for aval in outputs), off_chip]
        *found, _ = ffi.call(self._name, blocks, runs, read, shapes)
        return [from_words(x, aval.dtype) for x, aval in zip(found, outputs, strict=True)]

    def wait_for(self, computation: Callable[[], Any]) -> Any:
        """Run a computation that launches this kernel, and wait for its result or for Ctrl-C."""
        config: Any = jax.config
        in_64_bits, default_device = config.jax_enable_x64, config.jax_default_device

        def work() -> Any:
            with jax.enable_x64(in_64_bits), jax.default_device(default_device):  # a thread's own
                return jax.block_until_ready(computation())

        with self._device.in_use:
            return interruptibly(work, self._device.stop)[0]


def _as_words(array: Any) -> Any:
    """Convert an input to a dtype that the FFI can pass: keys to uint32, and float0 to bool."""
    if is_key(array.dtype):
        return jax.random.key_data(array)
    return jnp.zeros(array.shape, bool) if array.dtype == jax.dtypes.float0 else array

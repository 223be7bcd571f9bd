"""`CpuKernel`: a run compiled for this processor, and the threads that take many through it.

`engine.fused_runs` builds one where JAX's default device is a CPU.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxstop._util.cores import cores
from jaxstop.fused import llvm
from jaxstop.fused.arrays import as_32_bit_words, from_words, to_entries
from jaxstop.fused.cpu.lanes import choose_lanes
from jaxstop.fused.cpu.printer import print_kernel
from jaxstop.fused.cpu.vectors import CACHE_LINE, stored_type
from jaxstop.fused.graph import BOOL, INDEX, Node, Unsupported
from jaxstop.fused.kernel import MOST_INDEXED, Kernel, interruptibly

_SHARES_A_THREAD = 16  # so that a thread that is held up delays the rest little
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int32] * 2)


class CpuKernel(Kernel):
    """A kernel of vector code for this CPU. It reads NumPy or JAX arrays, and gives NumPy ones."""

    def __init__(self, traced: Any, per_run: Sequence[bool], runs: int) -> None:
        self._processor = llvm.host()
        super().__init__(traced, per_run, runs, "cpu")
        self._constants = list(map(_in_memory, self._constants))

    def _lay_out(self, nodes: list[Node], runs: int) -> None:
        self.lanes = choose_lanes(nodes, runs, self._processor.lanes)
        self.source = print_kernel(nodes, self.lanes, self._processor.architecture)
        if self.source.scratch_bytes > 4 * MOST_INDEXED:
            raise Unsupported(f"a need for {self.source.scratch_bytes / 1e9:.0f} GB on each core")

    def compile(self) -> None:
        self._function = llvm.load(self.source.text, self._processor, _SIGNATURE)

    def bytes_needed(self, runs: int) -> int:
        threads = min(cores(), -(-runs // self.lanes.runs))
        return threads * self.source.scratch_bytes + runs * self._own_bytes

    def __call__(self, runs: int, inputs: Sequence[Any]) -> list[Any]:
        self._check_size(runs)
        in_avals, out_avals = self._traced.in_avals, self._traced.out_avals
        pairs = zip(inputs, in_avals, strict=True)
        given = [_in_memory(to_entries(x, aval.dtype)) for x, aval in pairs]
        shapes = (as_32_bit_words(aval, runs) for aval in out_avals)
        outputs = [np.empty(x.shape, stored_type(x.dtype)) for x in shapes]
        if runs:
            self._share_out(runs, [*given, *outputs, *self._constants])
        return [from_words(x, aval.dtype) for x, aval in zip(outputs, out_avals, strict=True)]

    def _share_out(self, runs: int, arrays: list[np.ndarray]) -> None:
        """Run the kernel on a thread for each core, each taking the next share of the runs."""
        vectors = -(-runs // self.lanes.runs)
        threads = min(cores(), vectors)
        share = self.lanes.runs * -(-vectors // (threads * _SHARES_A_THREAD))
        firsts, stop = iter(range(0, runs, share)), ctypes.c_int32()

        def work() -> None:
            addresses = (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))
            scratch = np.empty(self.source.scratch_bytes + CACHE_LINE, np.uint8)
            aligned = scratch.ctypes.data + -scratch.ctypes.data % CACHE_LINE
            while not stop and (first := next(firsts, None)) is not None:
                end = min(first + share, runs)
                self._function(addresses, aligned, ctypes.addressof(stop), first, end)

        interruptibly(work, stop, threads)


def _in_memory(entries: np.ndarray) -> np.ndarray:
    """Make an array contiguous, with booleans as the int32 masks that a CPU kernel reads."""
    return np.ascontiguousarray(-entries.astype(INDEX) if entries.dtype == BOOL else entries)

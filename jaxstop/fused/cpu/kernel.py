"""`CpuKernel`: a run laid out and printed for this processor.

`engine.fused_runs` builds one where JAX's default device is a CPU. Its `program` does the running.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxstop.fused import llvm
from jaxstop.fused.cpu.lanes import choose_lanes
from jaxstop.fused.cpu.printer import print_kernel
from jaxstop.fused.cpu.program import CpuProgram, in_memory
from jaxstop.fused.graph import Node, Unsupported
from jaxstop.fused.kernel import MOST_INDEXED, Kernel


class CpuKernel(Kernel):
    """A kernel of vector code for this CPU. It reads NumPy or JAX arrays, and gives NumPy ones."""

    def __init__(self, traced: Any, per_run: Sequence[bool], runs: int) -> None:
        super().__init__(traced, per_run, runs, "cpu")

    def _lay_out(self, nodes: list[Node], runs: int) -> None:
        processor = llvm.host()
        self.lanes = choose_lanes(nodes, runs, processor.lanes)
        source = print_kernel(nodes, self.lanes, processor.architecture)
        if source.scratch_bytes > 4 * MOST_INDEXED:
            raise Unsupported(f"a need for {source.scratch_bytes / 1e9:.0f} GB on each core")
        self.program = CpuProgram(
            text=source.text,
            pays=self.pays,
            runs_a_vector=self.lanes.runs,
            most_runs=self._most_runs,
            scratch_bytes=source.scratch_bytes,
            bytes_a_run=self._own_bytes,
            inputs=[aval.dtype for aval in self._traced.in_avals],
            outputs=self._traced.out_avals,
            constants=list(map(in_memory, self._constants)),
        )

    def compile(self) -> None:
        self.program.compile()

    def bytes_needed(self, runs: int) -> int:
        return self.program.bytes_needed(runs)

    def __call__(self, runs: int, inputs: Sequence[Any]) -> list[np.ndarray]:
        return self.program(runs, inputs)

"""`CpuProgram`: a printed kernel, and the threads that take many runs through it.

It holds nothing of the jaxpr that it came from, so it can be stored and run again with no tracing.
"""

import ctypes
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from jaxstop._util.cores import cores
from jaxstop.fused import llvm
from jaxstop.fused.arrays import as_32_bit_words, from_words, to_entries
from jaxstop.fused.cpu.vectors import CACHE_LINE, stored_type
from jaxstop.fused.graph import BOOL, INDEX
from jaxstop.fused.kernel import check_size, interruptibly

_SHARES_A_THREAD = 16  # so that a thread that is held up delays the rest little
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int32] * 2)


@dataclass
class CpuProgram:
    """A CPU kernel's LLVM IR, with what it takes to call it. It is used as a `Kernel` is."""

    text: str
    pays: bool
    runs_a_vector: int
    most_runs: int
    scratch_bytes: int
    """For each thread."""
    bytes_a_run: int
    inputs: list[Any]
    """Their dtypes."""
    outputs: list[Any]
    """Their shapes and dtypes, for one run."""
    constants: list[np.ndarray]

    def encode(self) -> bytes:
        """Write it as bytes for the cache. None of its inputs or outputs may be a PRNG key."""
        fields = {name: x for name, x in vars(self).items() if name != "constants"}
        fields["inputs"] = [dtype.str for dtype in self.inputs]
        fields["outputs"] = [(each.shape, each.dtype.str) for each in self.outputs]
        np.savez(content := io.BytesIO(), json.dumps(fields).encode(), *self.constants)
        return content.getvalue()

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """Read what `encode` wrote."""
        with np.load(io.BytesIO(content)) as arrays:
            described, *constants = arrays.values()
        fields = json.loads(described.item())
        fields["inputs"] = list(map(np.dtype, fields["inputs"]))
        fields["outputs"] = [jax.ShapeDtypeStruct(*each) for each in fields["outputs"]]
        return cls(**fields, constants=constants)

    def compile(self) -> None:
        """Compile the IR, or fetch its object code from the cache."""
        self._function = llvm.load(self.text, llvm.host(), _SIGNATURE)

    def bytes_needed(self, runs: int) -> int:
        """Return the bytes that so many runs need, for their own arrays and for scratch."""
        threads = min(cores(), -(-runs // self.runs_a_vector))
        return threads * self.scratch_bytes + runs * self.bytes_a_run

    def __call__(self, runs: int, inputs: Sequence[Any]) -> list[Any]:
        check_size(runs, self.most_runs)
        given = [in_memory(to_entries(*pair)) for pair in zip(inputs, self.inputs, strict=True)]
        shapes = (as_32_bit_words(aval, runs) for aval in self.outputs)
        outputs = [np.empty(x.shape, stored_type(x.dtype)) for x in shapes]
        if runs:
            self._share_out(runs, [*given, *outputs, *self.constants])
        return [from_words(x, aval.dtype) for x, aval in zip(outputs, self.outputs, strict=True)]

    def _share_out(self, runs: int, arrays: list[np.ndarray]) -> None:
        """Run the kernel on a thread for each core, each taking the next share of the runs."""
        vectors = -(-runs // self.runs_a_vector)
        threads = min(cores(), vectors)
        share = self.runs_a_vector * -(-vectors // (threads * _SHARES_A_THREAD))
        firsts, stop = iter(range(0, runs, share)), ctypes.c_int32()

        def work() -> None:
            addresses = (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))
            scratch = np.empty(self.scratch_bytes + CACHE_LINE, np.uint8)
            aligned = scratch.ctypes.data + -scratch.ctypes.data % CACHE_LINE
            while not stop and (first := next(firsts, None)) is not None:
                end = min(first + share, runs)
                self._function(addresses, aligned, ctypes.addressof(stop), first, end)

        interruptibly(work, stop, threads)


def in_memory(entries: np.ndarray) -> np.ndarray:
    """Make an array contiguous, with booleans as the int32 masks that a CPU kernel reads."""
    return np.ascontiguousarray(-entries.astype(INDEX) if entries.dtype == BOOL else entries)

"""Placing a GPU kernel's arrays: on the chip while there is room, the most used first.

An array is either a thread's own, or shared by the team that has the run. Those that do not fit go
in the block's *slab* of global memory, off the chip. An array's place is settled only once the
whole kernel is printed, so the IR reaches it through names that are defined last.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxstop.fused.emitter import Pointer
from jaxstop.fused.gpu.device import WARP
from jaxstop.fused.instructions import type_of

# A multiprocessor has about 256 KB for its cache and shared memory, and needs 16 warps to be busy.
CACHED_A_THREAD = 512
_SHARED_A_WARP, _MOST_SHARED = 14 * 1024, 48 * 1024
# The driver reserves a stack for every thread that the card could hold: 270,000 on an H100.
_MOST_STACK = 2048
_ALIGNMENT = 128


def stored_type(dtype: np.dtype) -> np.dtype:
    """Return the dtype in which a GPU kernel stores values. A boolean is a byte, as in XLA."""
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


class Footprint(NamedTuple):
    """The memory of a kernel beyond its registers, in bytes."""

    stack: int
    """For each thread."""
    shared: int
    """For each block, on the chip."""
    off_chip: int
    """For each block."""
    slow_accesses: float
    """How many of a thread's reads and writes in one run are likely to leave the chip."""


@dataclass
class _Array:
    """One scratch array of a GPU kernel, and how often a thread reads or writes it in one run."""

    size: int
    dtype: np.dtype
    is_shared: bool
    accesses: float = 0

    @property
    def bytes(self) -> int:
        return max(self.size, 1) * stored_type(self.dtype).itemsize


class Arrays:
    """The scratch arrays of a GPU kernel, and the choice of memory for each.

    Their accesses are counted while the code is generated. The most used then go on the stack or in
    shared memory, and the rest in global memory.
    """

    def __init__(self, threads: int) -> None:
        self._threads, self._arrays = threads, dict[str, _Array]()

    def add(self, size: int, dtype: np.dtype, *, shared: bool) -> Pointer:
        """Declare an array, which is either `shared` by the team or each thread's own."""
        pointer = f"%memory{len(self._arrays)}"
        self._arrays[pointer] = _Array(size, dtype, shared)
        return Pointer(pointer, dtype)

    def is_shared(self, place: Pointer) -> bool:
        return place.pointer in self._arrays and self._arrays[place.pointer].is_shared

    def access(self, place: Pointer, times: float) -> str:
        """Count reads or writes of an array, and return the IR for the stride of its entries."""
        if (array := self._arrays.get(place.pointer)) is None:
            return "1"
        array.accesses += times
        return f"{place.pointer}.stride"

    def lay_out(self) -> tuple[str, Footprint]:
        """Place every array, and return the IR that defines their names, with the memory used.

        The lines refer to `%shared` and to the block's `%slab`.
        """
        most_shared = min(_MOST_SHARED, _SHARED_A_WARP * self._threads // WARP)
        lines, stack, shared, off_chip, slow = [], 0, 0, 0, 0.0
        for pointer, array in sorted(self._arrays.items(), key=lambda x: -_heat(x[1])):
            entry, stride = type_of(stored_type(array.dtype)), 1
            if array.is_shared and shared + array.bytes <= most_shared:
                lines.append(f"{pointer} = getelementptr i8, ptr %shared, i32 {shared}")
                shared += _rounded(array.bytes, 16)
            elif not array.is_shared and stack + array.bytes <= _MOST_STACK:
                lines.append(f"{pointer} = alloca [{array.size} x {entry}]")
                stack += array.bytes
                slow += array.accesses * (stack > CACHED_A_THREAD)
            else:
                # The threads' own copies are interleaved, so that a warp reads neighbouring words.
                stride, own = (1, "0") if array.is_shared else (self._threads, "%thread")
                lines.append(f"{pointer}.start = getelementptr i8, ptr %slab, i64 {off_chip}")
                lines.append(f"{pointer} = getelementptr {entry}, ptr {pointer}.start, i32 {own}")
                off_chip += _rounded(array.bytes * stride, _ALIGNMENT)
                slow += array.accesses
            lines.append(f"{pointer}.stride = add i32 0, {stride}")
        return "\n".join(lines), Footprint(stack, shared, off_chip, slow)


def _heat(array: _Array) -> float:
    """Compute a scratch array's accesses per byte. The highest get a GPU's on-chip memory first."""
    return array.accesses / array.bytes


def _rounded(size: int, unit: int) -> int:
    """Round a size up to a multiple of `unit`."""
    return size + -size % unit

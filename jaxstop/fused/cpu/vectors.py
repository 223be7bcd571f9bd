"""Emitting LLVM IR for vectors: moving values between lanes, and to and from memory.

The CPU's printer builds on `VectorEmitter`.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxstop.fused.emitter import Emitter, Operand, Pointer, index
from jaxstop.fused.graph import BOOL, INDEX
from jaxstop.fused.instructions import type_of

CACHE_LINE = 64


def stored_type(dtype: np.dtype) -> np.dtype:
    """Return the dtype in which a CPU kernel stores values, which is int32 for booleans.

    True is −1, which is the mask that a comparison of vectors gives.
    """
    return INDEX if dtype == BOOL else dtype


class VectorEmitter(Emitter):
    """A builder of a CPU's LLVM IR, on scalars and on vectors that are `lanes` wide.

    It also lays out each thread's scratch memory.
    """

    def __init__(self, lanes: int) -> None:
        super().__init__()
        self.lanes, self.scratch_bytes = lanes, 0

    def fold(self, op: str, x: Operand) -> Operand:
        """Reduce all the lanes of a vector to one scalar, by `op`."""
        for level in range((self.lanes - 1).bit_length()):
            partners = self.typed(self.lane_numbers(flipping=1 << level))
            swapped = self.assign(f"shufflevector {self.typed(x)}, {self.typed(x)}, {partners}")
            x = self.apply(op, x, x._replace(text=swapped))
        return Operand(self.assign(f"extractelement {self.typed(x)}, i32 0"), x.dtype, False)

    def lane_numbers(self, flipping: int = 0) -> Operand:
        """Return the constant vector of the lanes' numbers, each XORed with `flipping`."""
        numbers = ", ".join(f"i32 {lane ^ flipping}" for lane in range(self.lanes))
        return Operand(f"<{numbers}>", INDEX, True)

    def anyone(self, flag: Operand) -> str:
        reduced = f"call i1 @llvm.vector.reduce.or({self.typed(flag)})"
        return self.assign(reduced) if flag.varying else flag.text

    def call(self, function: str, wanted: Operand, operands: Sequence[Operand]) -> Operand:
        dtype, varying = operands[0].dtype, any(x.varying for x in operands)
        entry, called = type_of(dtype), self.declare(function, dtype, len(operands))
        result = self.variable(dtype, varying)
        with self.when(self.anyone(wanted)), self.counting(self.lanes if varying else 1) as lane:
            listed = ", ".join(f"{entry} {self._in_lane(x, lane.counter)}" for x in operands)
            found = Operand(self.assign(f"call {called}({listed})"), dtype, False)
            self.store(result._replace(varying=False), index(lane.counter), found)
        return self.load(result)

    def _in_lane(self, x: Operand, lane: str) -> str:
        return self.assign(f"extractelement {self.typed(x)}, i32 {lane}") if x.varying else x.text

    def variable(self, dtype: np.dtype, varying: bool) -> Pointer:
        with self.inside(self.entry):
            pointer = self.assign(f"alloca {self.type(stored_type(dtype), varying)}")
        return Pointer(pointer, dtype, varying)

    def scratch(self, size: int, dtype: np.dtype, varying: bool) -> Pointer:
        """Reserve an array of `size` entries in the thread's scratch memory."""
        pointer = f"getelementptr i8, ptr %scratch, i64 {self.scratch_bytes}"
        needed = size * stored_type(dtype).itemsize * (self.lanes if varying else 1)
        # An odd number of lines, so that arrays of one size do not compete for a set of the cache.
        self.scratch_bytes += (-(-needed // CACHE_LINE) | 1) * CACHE_LINE
        with self.inside(self.entry):
            return Pointer(self.assign(pointer), dtype, varying)

    def _address(self, place: Pointer, offset: Operand) -> str:
        """Emit the address of an entry or, for a varying offset, of each lane's."""
        stored = stored_type(place.dtype)
        if offset.varying and place.varying:
            offset = self.apply("mul", offset, index(self.lanes))
            offset = self.apply("add", offset, self.lane_numbers())
        stride = self.type(stored, place.varying and not offset.varying)
        pointer = self.assign(f"getelementptr {stride}, ptr {place.pointer}, {self.typed(offset)}")
        return f"<{self.lanes} x ptr> {pointer}" if offset.varying else f"ptr {pointer}"

    def load(self, place: Pointer, offset: Operand | None = None) -> Operand:
        offset, stored = offset or index(0), stored_type(place.dtype)
        address, varying = self._address(place, offset), place.varying or offset.varying
        kind, size = self.type(stored, varying), stored.itemsize
        if offset.varying:
            rest = f"i32 {size}, {self.type(BOOL, True)} splat (i1 1), {kind} poison"
            text = self.assign(f"call {kind} {self._masked('gather', stored)}({address}, {rest})")
        else:
            text = self.assign(f"load {kind}, {address}, align {size}")
        found = Operand(text, stored, varying)
        return self.apply("lt", found, index(0)) if place.dtype == BOOL else found

    def load_rows(self, place: Pointer, starts: Operand, length: int) -> list[Operand]:
        """Load a row for each lane, and transpose them into a vector for each position.

        There are as many vectors as lanes, of which the first `length` hold the rows' entries.
        """
        entry, lanes, half = type_of(place.dtype), range(self.lanes), self.lanes // 2

        def shuffled(kind: str, one: str, other: str, order: Iterable[int]) -> str:
            picks = f"{self.type(INDEX, True)} <{', '.join(f'i32 {x}' for x in order)}>"
            return self.assign(f"shufflevector {kind} {one}, {kind} {other}, {picks}")

        def row(lane: int) -> str:
            start, kind = self._in_lane(starts, str(lane)), f"<{length} x {entry}>"
            address = self.assign(f"getelementptr {entry}, ptr {place.pointer}, i32 {start}")
            loaded = self.assign(f"load {kind}, ptr {address}, align {place.dtype.itemsize}")
            return shuffled(kind, loaded, "poison", (min(x, length) for x in lanes))

        # Riffling the vectors like cards, once for each bit of a lane's number, transposes them.
        vectors, kind = list(map(row, lanes)), self.type(place.dtype, True)
        riffles = [[first + x // 2 + x % 2 * self.lanes for x in lanes] for first in (0, half)]
        for _ in range(half.bit_length()):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [shuffled(kind, *pair, order) for pair in pairs for order in riffles]
        return [Operand(text, place.dtype, True) for text in vectors]

    def store(self, place: Pointer, offset: Operand | None, x: Operand) -> None:
        offset = offset or index(0)
        x = self.widened(x, place.varying or offset.varying)
        x = self.cast("sext", x, INDEX) if x.dtype == BOOL else x
        operands, size = f"{self.typed(x)}, {self._address(place, offset)}", x.dtype.itemsize
        if offset.varying:
            rest = f"i32 {size}, {self.type(BOOL, True)} splat (i1 1)"
            self.line(f"call void {self._masked('scatter', x.dtype)}({operands}, {rest})")
        else:
            self.line(f"store {operands}, align {size}")

    def _masked(self, access: str, dtype: np.dtype) -> str:
        """Declare LLVM's masked gather or scatter for a dtype, and return its name."""
        entry = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
        name = f"@llvm.masked.{access}.v{self.lanes}{entry}.v{self.lanes}p0"
        kind, rest = self.type(dtype, True), f"<{self.lanes} x ptr>, i32, {self.type(BOOL, True)}"
        declared = f"{kind} {name}({rest}, {kind})" if access == "gather" else ""
        self.declarations[f"declare {declared or f'void {name}({kind}, {rest})'}"] = None
        return name

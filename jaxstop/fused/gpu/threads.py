"""Emitting LLVM IR for one thread of a team: its memory, its barriers, and the team's reductions.

The GPU's printer builds on `ThreadEmitter`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

import numpy as np

from jaxstop.fused.emitter import Emitter, Operand, Pointer, index
from jaxstop.fused.gpu.device import WARP
from jaxstop.fused.gpu.memory import Arrays, stored_type
from jaxstop.fused.graph import BOOL, INDEX
from jaxstop.fused.instructions import operation, type_of

THREAD = index("%thread")
_THREADS_A_BLOCK = 64  # when each has a run of its own
_MOST_FOLDED_AT_ONCE = 4096  # bytes
# What these take, in instructions.
_CALL, _DIVISION, _BARRIER_A_WARP = 12, 3, 4


class ThreadEmitter(Emitter):
    """A builder of scalar LLVM IR for one GPU thread, which counts the instructions in a run."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width, self.threads = width, width if width > 1 else _THREADS_A_BLOCK
        self.arrays, self.instructions = Arrays(self.threads), 0.0
        self._since_barrier: str | None = None
        self._cells: dict[np.dtype, Pointer] = {}

    def line(self, text: str) -> None:
        self.instructions += self.block.times
        super().line(text)

    def instruction(self, op: str, dtype: np.dtype, varying: bool, operands: list[str]) -> str:
        """Write an operation exactly, so that every copy that LLVM makes of it rounds alike.

        The threads of a team then agree on each branch, and a result does not depend on where a
        loop was cut. Singles are divided as XLA divides them, to two units in the last place.
        """
        if dtype == np.float32 and op in ("div", "sqrt"):
            self.instructions += _DIVISION * self.block.times
            listed = ", ".join(f"float {x}" for x in operands)
            return f"call float @{'divide' if op == 'div' else 'root'}({listed})"
        return operation(op, dtype, None, *operands, exact=True)

    def apply(self, op: str, *operands: Operand) -> Operand:
        if op == "rem" and operands[0].dtype.kind == "f":  # LLVM's own is inexact on a card
            return self.call("fmod", Operand("true", BOOL), operands)
        return super().apply(op, *operands)

    def call(self, function: str, wanted: Operand, operands: Sequence[Operand]) -> Operand:
        dtype = operands[0].dtype
        called = self.declare(f"libm.{function}", dtype, len(operands))
        self.instructions += _CALL * self.block.times
        return Operand(self.assign(f"call {called}({', '.join(map(self.typed, operands))})"), dtype)

    def opaque(self, x: Operand) -> Operand:
        """Return the same int32, hidden from the optimiser by an empty piece of assembly.

        LLVM would otherwise take seconds to follow a counter through a random key.
        """
        return Operand(
            self.assign(f'call i32 asm "", "=r,0"({self.typed(x)}) memory(none)'), x.dtype
        )

    def anyone(self, flag: Operand) -> str:
        return flag.text

    def variable(self, dtype: np.dtype, varying: bool = False) -> Pointer:
        with self.inside(self.entry):
            return Pointer(self.assign(f"alloca {type_of(stored_type(dtype))}"), dtype)

    def load(self, place: Pointer, offset: Operand | None = None) -> Operand:
        stored = stored_type(place.dtype)
        found = Operand(self.assign(f"load {type_of(stored)}, {self._at(place, offset)}"), stored)
        return self.cast("trunc", found, BOOL) if place.dtype == BOOL else found

    def store(self, place: Pointer, offset: Operand | None, x: Operand) -> None:
        x = self.cast("zext", x, stored_type(BOOL)) if x.dtype == BOOL else x
        self.line(f"store {self.typed(x)}, {self._at(place, offset)}")

    def _at(self, place: Pointer, offset: Operand | None) -> str:
        entry, stride = (
            type_of(stored_type(place.dtype)),
            self.arrays.access(place, self.block.times),
        )
        if offset is None or offset == index(0):
            return f"ptr {place.pointer}"
        if stride != "1":
            offset = self.apply("mul", offset, index(stride))
        return "ptr " + self.assign(
            f"getelementptr {entry}, ptr {place.pointer}, i32 {offset.text}"
        )

    def barrier(self) -> None:
        """Emit a barrier, unless the team has not touched shared memory since the last one."""
        if self._since_barrier:
            self.instructions += _BARRIER_A_WARP * self.width // WARP * self.block.times
            self.line("call void @barrier()")
        self._since_barrier = None

    def about_to(self, access: str) -> None:
        """Announce the next access to shared memory, and emit a barrier if it needs one.

        Consecutive accesses of the same name need none between them.
        """
        if self._since_barrier != access:
            self.barrier()
        self._since_barrier = access if self.width > 1 else None

    @contextmanager
    def first_threads(self, count: int) -> Iterator[None]:
        """Make only the team's first `count` threads run the lines of this context."""
        if count >= self.width:
            yield
            return
        with self.when(self.apply("lt", THREAD, index(count)).text):
            yield

    def fold(self, op: str, values: Sequence[Operand], threads: int) -> list[Operand]:
        """Reduce each value over the first `threads`, in an order that only the sizes decide."""
        dtype, columns = values[0].dtype, min(self.width, 1 << (threads - 1).bit_length())
        if dtype not in self._cells:
            size = max(_MOST_FOLDED_AT_ONCE // stored_type(dtype).itemsize, self.width)
            self._cells[dtype] = self.arrays.add(size + self.width, dtype, shared=True)
        rows = min(self.width, max(1, _MOST_FOLDED_AT_ONCE // (dtype.itemsize * columns)))
        groups = (values[first : first + rows] for first in range(0, len(values), rows))
        return [total for group in groups for total in self._fold_rows(op, group, columns)]

    def _fold_rows(self, op: str, values: Sequence[Operand], columns: int) -> list[Operand]:
        """Reduce values by laying each in a row of shared memory, and shortening all the rows.

        For a gradient's tens of totals, that takes a third of the instructions of warp shuffles.
        """
        cells, rows = self._cells[values[0].dtype], len(values)
        most_parts = 1 << ((self.width // rows).bit_length() - 1)
        parts = min(most_parts, max(1, columns // 8))
        pitch = columns + parts  # so that no two threads read one bank
        self.about_to("own parts")
        with self.first_threads(columns):
            for row, x in enumerate(values):
                self.store(cells, self.apply("add", THREAD, index(row * pitch)), x)
        while columns > 1:
            self.about_to(f"shorten rows of {columns}")
            with self.first_threads(rows * parts):
                own, part = (self.apply(each, THREAD, index(parts)) for each in ("div", "rem"))
                first = self.apply("add", self.apply("mul", own, index(pitch)), part)
                places = (self.apply("add", first, index(k)) for k in range(0, columns, parts))
                entries = [self.load(cells, place) for place in places]
                self.store(cells, first, reduce(partial(self.apply, op), entries))
            columns, parts = parts, 1
        self.about_to("read")
        return [self.load(cells, index(row * pitch)) for row in range(rows)]

    def read_flag(self, pointer: str) -> str:
        """Read the host's stop flag in the first thread, and give the whole team its answer."""
        with self.first_threads(1):
            flag = Operand(self.assign(f"load volatile i32, ptr {pointer}"), INDEX)
            if self.width > 1:
                self.store(cell := self.arrays.add(1, INDEX, shared=True), None, flag)
        if self.width > 1:
            self.about_to("write")
            self.about_to("read")
            flag = self.load(cell)
            self.barrier()
        return self.apply("lt", index(0), flag).text

"""Writing one LLVM function: names, vectors of lanes, counted loops and scratch memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from jaxstop.fused.arrays import stored_type
from jaxstop.fused.graph import BOOL, INDEX, Axis
from jaxstop.fused.instructions import operation, type_of

CACHE_LINE = 64


class Value(NamedTuple):
    text: str
    dtype: np.dtype
    varying: bool
    """Whether it is a vector, whose lanes may differ."""


class Place(NamedTuple):
    """Memory. If it is `varying`, each of its entries is a whole vector."""

    pointer: str
    dtype: np.dtype
    varying: bool


def index(text: object) -> Value:
    return Value(str(text), INDEX, False)


@dataclass(eq=False)
class Block:
    """The body of a loop. Lines can be added to its end even after it has been closed."""

    parent: "Block | None"
    axis: Axis | None = None
    counter: str = ""
    lines: list[Any] = field(default_factory=list)
    known: dict[Any, Any] = field(default_factory=dict)

    def outwards(self) -> Iterator["Block"]:
        block: Block | None = self
        while block:
            yield block
            block = block.parent

    def text(self) -> str:
        return "\n".join(line.text() if type(line) is Block else line for line in self.lines)


class Emitter:
    def __init__(self, lanes: int) -> None:
        self.lanes, self.scratch_bytes = lanes, 0
        self.entry = Block(None)
        self.block = self.entry
        self.declarations: dict[str, None] = {}
        self._numbers = count()

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def line(self, text: str) -> None:
        self.block.lines.append(text)

    def assign(self, instruction: str) -> str:
        name = f"%{self.name()}"
        self.line(f"{name} = {instruction}")
        return name

    def type(self, dtype: np.dtype, varying: bool) -> str:
        return type_of(dtype, self.lanes if varying else None)

    def typed(self, x: Value) -> str:
        return f"{self.type(x.dtype, x.varying)} {x.text}"

    def widened(self, x: Value, varying: bool = True) -> Value:
        """A scalar copied into every lane, if `varying`."""
        if x.varying or not varying:
            return x
        if not x.text.startswith("%"):
            return Value(f"splat ({self.typed(x)})", x.dtype, True)
        if x not in self.block.known:
            vector, zeros = self.type(x.dtype, True), f"{self.type(INDEX, True)} zeroinitializer"
            first = self.assign(f"insertelement {vector} poison, {self.typed(x)}, i32 0")
            every = self.assign(f"shufflevector {vector} {first}, {vector} poison, {zeros}")
            self.block.known[x] = Value(every, x.dtype, True)
        return self.block.known[x]

    def apply(self, op: str, *operands: Value) -> Value:
        dtype, varying = operands[0].dtype, any(x.varying for x in operands)
        texts = [self.widened(x, varying).text for x in operands]
        result = self.assign(operation(op, dtype, self.lanes if varying else None, *texts))
        return Value(result, BOOL if op in ("lt", "le", "eq") else dtype, varying)

    def select(self, *operands: Value) -> Value:
        varying = any(x.varying for x in operands)
        listed = ", ".join(self.typed(self.widened(x, varying)) for x in operands)
        return Value(self.assign(f"select {listed}"), operands[1].dtype, varying)

    def fold(self, op: str, x: Value) -> Value:
        """All the lanes combined into one scalar."""
        for level in range((self.lanes - 1).bit_length()):
            partners = self.typed(self.lane_numbers(flipping=1 << level))
            swapped = self.assign(f"shufflevector {self.typed(x)}, {self.typed(x)}, {partners}")
            x = self.apply(op, x, x._replace(text=swapped))
        return Value(self.assign(f"extractelement {self.typed(x)}, i32 0"), x.dtype, False)

    def cast(self, instruction: str, x: Value, dtype: np.dtype) -> Value:
        text = self.assign(f"{instruction} {self.typed(x)} to {self.type(dtype, x.varying)}")
        return Value(text, dtype, x.varying)

    def lane_numbers(self, flipping: int = 0) -> Value:
        numbers = ", ".join(f"i32 {lane ^ flipping}" for lane in range(self.lanes))
        return Value(f"<{numbers}>", INDEX, True)

    def anyone(self, flag: Value) -> str:
        """Whether it is true in any lane."""
        reduced = f"call i1 @llvm.vector.reduce.or({self.typed(flag)})"
        return self.assign(reduced) if flag.varying else flag.text

    def call_by_lane(self, function: str, wanted: Value, operands: Sequence[Value]) -> Value:
        dtype, varying = operands[0].dtype, any(x.varying for x in operands)
        entry = type_of(dtype)
        called = f"{entry} @{function}{'f' if dtype.itemsize == 4 else ''}"
        self.declarations[f"declare {called}({', '.join([entry] * len(operands))})"] = None
        result, name = self.variable(dtype, varying), self.name()
        self.line(f"br i1 {self.anyone(wanted)}, label %{name}.call, label %{name}\n{name}.call:")
        with self.counting(self.lanes if varying else 1) as lane:
            listed = ", ".join(f"{entry} {self._in_lane(x, lane.counter)}" for x in operands)
            found = Value(self.assign(f"call {called}({listed})"), dtype, False)
            self.store(result._replace(varying=False), index(lane.counter), found)
        self.line(f"br label %{name}\n{name}:")
        return self.load(result)

    def _in_lane(self, x: Value, lane: str) -> str:
        return self.assign(f"extractelement {self.typed(x)}, i32 {lane}") if x.varying else x.text

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        yield block
        self.block = outer

    def open(self, axis: Axis | None = None, counter: str = "") -> Block:
        self.block.lines.append(block := Block(self.block, axis, counter))
        return block

    @contextmanager
    def counting(self, turns: int, axis: Axis | None = None) -> Iterator[Block]:
        """A loop of at least one turn."""
        name = self.name()
        self.line(f"br label %{name}.before\n{name}.before:\nbr label %{name}.top\n{name}.top:")
        self.line(f"%{name} = phi i32 [0, %{name}.before], [%{name}.next, %{name}.end]")
        with self.inside(self.open(axis, f"%{name}")) as body:
            yield body
        self.line(f"br label %{name}.end\n{name}.end:\n%{name}.next = add nuw nsw i32 %{name}, 1")
        again = self.assign(f"icmp ult i32 %{name}.next, {turns}")
        self.line(f"br i1 {again}, label %{name}.top, label %{name}.after\n{name}.after:")

    def variable(self, dtype: np.dtype, varying: bool) -> Place:
        """One entry on the stack, which LLVM moves to a register."""
        with self.inside(self.entry):
            pointer = self.assign(f"alloca {self.type(stored_type(dtype), varying)}")
        return Place(pointer, dtype, varying)

    def scratch(self, size: int, dtype: np.dtype, varying: bool) -> Place:
        pointer = f"getelementptr i8, ptr %scratch, i64 {self.scratch_bytes}"
        needed = size * stored_type(dtype).itemsize * (self.lanes if varying else 1)
        # An odd number of lines, so that arrays of one size do not compete for a set of the cache.
        self.scratch_bytes += (-(-needed // CACHE_LINE) | 1) * CACHE_LINE
        with self.inside(self.entry):
            return Place(self.assign(pointer), dtype, varying)

    def _address(self, place: Place, offset: Value) -> str:
        """The address of an entry or, for a varying offset, of each lane's."""
        stored = stored_type(place.dtype)
        if offset.varying and place.varying:
            offset = self.apply("mul", offset, index(self.lanes))
            offset = self.apply("add", offset, self.lane_numbers())
        stride = self.type(stored, place.varying and not offset.varying)
        pointer = self.assign(f"getelementptr {stride}, ptr {place.pointer}, {self.typed(offset)}")
        return f"<{self.lanes} x ptr> {pointer}" if offset.varying else f"ptr {pointer}"

    def load(self, place: Place, offset: Value | None = None) -> Value:
        offset, stored = offset or index(0), stored_type(place.dtype)
        address, varying = self._address(place, offset), place.varying or offset.varying
        kind, size = self.type(stored, varying), stored.itemsize
        if offset.varying:
            rest = f"i32 {size}, {self.type(BOOL, True)} splat (i1 1), {kind} poison"
            text = self.assign(f"call {kind} {self._masked('gather', stored)}({address}, {rest})")
        else:
            text = self.assign(f"load {kind}, {address}, align {size}")
        found = Value(text, stored, varying)
        return self.apply("lt", found, index(0)) if place.dtype == BOOL else found

    def store(self, place: Place, offset: Value | None, x: Value) -> None:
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
        entry = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
        name = f"@llvm.masked.{access}.v{self.lanes}{entry}.v{self.lanes}p0"
        kind, rest = self.type(dtype, True), f"<{self.lanes} x ptr>, i32, {self.type(BOOL, True)}"
        declared = f"{kind} {name}({rest}, {kind})" if access == "gather" else ""
        self.declarations[f"declare {declared or f'void {name}({kind}, {rest})'}"] = None
        return name

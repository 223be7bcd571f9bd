"""Printing a CPU kernel's LLVM IR, in which each node is one instruction on a vector.

The kernel takes the addresses of its arrays, scratch memory, a flag that asks it to stop, and the
range of runs to do. Spare lanes repeat the last run.
"""

import math
from typing import NamedTuple

from jaxstop.fused.cpu.lanes import Lanes, differing_by_run
from jaxstop.fused.cpu.rows import columns
from jaxstop.fused.cpu.vectors import VectorEmitter
from jaxstop.fused.emitter import Block, Operand, Pointer, index
from jaxstop.fused.graph import Axis, IndexedArray, Node
from jaxstop.fused.instructions import FLUSH_DENORMALS
from jaxstop.fused.printer import Printer, Span
from jaxstop.fused.schedule import Nest, Step, schedule

_MOST_KEPT_IN_CACHE = 8192


class CpuSource(NamedTuple):
    """A CPU kernel's LLVM IR, and the scratch memory that it needs."""

    text: str
    scratch_bytes: int
    """The scratch memory that each thread needs."""


def print_kernel(nodes: list[Node], lanes: Lanes, architecture: str) -> CpuSource:
    """Generate a CPU kernel's LLVM IR from a graph, as a function that loops over runs."""
    printer = _LanePrinter(nodes, lanes)
    body = printer.print_run()
    flush, restore = FLUSH_DENORMALS[architecture]
    declarations = "\n".join(printer.declarations)
    text = f"""{declarations}
        define void @kernel(ptr %arrays, ptr noalias align 64 %scratch, ptr %stop,
                            i32 %first, i32 %end) nounwind alignstack(64) "no-builtins" {{
        entry:
            {flush}
            {printer.entry.text()}
            %last = sub i32 %end, 1
            br label %runs
        runs:
            %base = phi i32 [%first, %entry], [%following, %written]
            {body}
            br label %written
        written:
            %following = add i32 %base, {lanes.runs}
            %more = icmp slt i32 %following, %end
            br i1 %more, label %runs, label %exit
        exit:
            {restore}
            ret void
        }}"""
    return CpuSource(text, printer.scratch_bytes)


class _LanePrinter(Printer, VectorEmitter):
    """A generator of vectorised LLVM IR for a CPU.

    Each lane holds either a different run, or a different entry of one run's arrays.
    """

    def __init__(self, nodes: list[Node], lanes: Lanes) -> None:
        super().__init__(schedule(nodes, _MOST_KEPT_IN_CACHE), lanes.width)
        self._layout, self._spread = lanes, lanes.axes
        self._varying = set() if lanes.axes else differing_by_run(nodes)
        self._columns = columns(nodes, lanes.width)

    def _compute(self, node: Node) -> Operand:
        column = self._columns.get(node)
        if column is None or not (offset := self._value(node.args[0])).varying:
            return super()._compute(node)
        if (key := ("row", column.row)) not in self.block.known:
            starts = self.apply("sub", offset, index(column.place))
            self.block.known[key] = self.load_rows(self._memory(node.detail), starts, column.length)
        return self.block.known[key][column.place]

    def _varies(self, node: Node) -> bool:
        return node in self._varying

    def _turns(self, axis: Axis) -> int:
        return self._layout.turns(axis)

    def _run(self) -> Operand:
        if self._spread:
            return index("%base")
        runs = self.apply("add", index("%base"), self.lane_numbers())
        return self.apply("min", runs, index("%last"))

    def _position(self, axis: Axis) -> Operand:
        if axis not in self._spread:
            return super()._position(axis)
        return self.apply("min", self._by_lane(axis), index(axis.size - 1))

    def _by_lane(self, axis: Axis) -> Operand:
        """Return each lane's index along a spread axis. On the last turn, some are past its end."""
        first = self.apply("mul", self._offset([axis]), index(self.lanes))
        return self.apply("add", first, self.lane_numbers())

    def _allocate(self, memory: IndexedArray) -> Pointer:
        if memory.argument is None:
            return self.scratch(memory.size, memory.dtype, memory in self._varying)
        with self.inside(self.entry):
            address = self.assign(f"getelementptr ptr, ptr %arrays, i32 {memory.argument}")
            return Pointer(self.assign(f"load ptr, ptr {address}"), memory.dtype)

    def _kept(self, value: Operand, source: Block, span: Span) -> Operand:
        if (key := (source, value, span)) not in self._places:
            size = math.prod(map(self._turns, span))
            self._places[key] = self.scratch(size, value.dtype, value.varying)
            with self.inside(source):
                self.store(self._places[key], self._offset(span), value)
        return self.load(self._places[key], self._offset(span))

    def _total_place(self, total: Node, span: Span) -> Pointer:
        kind = total.dtype, total in self._varying or total.nest[0] in self._spread
        size = math.prod(axis.size for axis in span)
        return self.scratch(size, *kind) if span else self.variable(*kind)

    def _with_term(self, total: Node, so_far: Operand) -> Operand:
        with_term, outermost = super()._with_term(total, so_far), total.nest[0]
        if outermost in self._spread and outermost not in total.axes:
            if "inside" not in self.block.known:
                limit = index(outermost.size)
                self.block.known["inside"] = self.apply("lt", self._by_lane(outermost), limit)
            return self.select(self.block.known["inside"], with_term, so_far)
        return with_term

    def _combined(self, nest: Nest, totals: list[Node], found: list[Operand]) -> list[Operand]:
        if nest.axis not in self._spread:
            return found
        return [self.fold(total.detail[0], x) for total, x in zip(totals, found, strict=True)]

    def _turn(self, steps: list[Step]) -> None:
        flag = self.assign("load volatile i32, ptr %stop")
        self.leave_if(self.assign(f"trunc i32 {flag} to i1"))
        self._steps(steps)

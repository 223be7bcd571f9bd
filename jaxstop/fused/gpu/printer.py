"""Printing a GPU kernel's LLVM IR, in which a team of threads has each run.

A team is one thread, a warp, or several warps. Every thread of it computes the run's scalars. Each
outermost loop along an axis is spread over the threads, and what it leaves behind lies in memory
that they share. A barrier stands on both sides of such a loop, and none within it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxstop.fused.emitter import Block, Operand, Pointer, index
from jaxstop.fused.gpu.device import GpuSource
from jaxstop.fused.gpu.memory import CACHED_A_THREAD, Footprint
from jaxstop.fused.gpu.threads import THREAD, ThreadEmitter
from jaxstop.fused.graph import INDEX, Axis, IndexedArray, Loop, Node
from jaxstop.fused.printer import Printer, Span
from jaxstop.fused.schedule import Nest, Step, schedule

# Reading the host's flag takes microseconds, so a thread reads it after this many instructions.
_BETWEEN_LOOKS = 2**20


class Program(NamedTuple):
    """A GPU kernel's code for `width` threads per run, with figures to estimate its cost."""

    source: GpuSource
    width: int
    """The threads of a team."""
    inputs: list[int]
    """The places of those of the translation's arrays that it reads. The outputs follow them."""
    footprint: Footprint
    instructions: float
    """About how many a thread takes in one run."""


def print_kernel(nodes: list[Node], width: int, outputs: range) -> Program:
    """Generate a GPU kernel's LLVM IR from a graph, with `width` threads sharing each run.

    The graph's arrays are numbered: inputs, then outputs, then constants. `outputs` is the range of
    numbers that the kernel writes.
    """
    printer = _TeamPrinter(nodes, width)
    body = printer.print_run()
    arrays, footprint = printer.arrays.lay_out()
    inputs = sorted(printer.arguments - set(outputs))
    arguments = [*inputs, *outputs]
    source = GpuSource("", len(arguments), printer.threads)
    names = (
        f"%argument{place} = getelementptr i8, ptr %array{number}, i32 0"
        for number, place in enumerate(arguments)
    )
    teams, lines = printer.threads // width, "\n".join
    text = f"""{lines(printer.declarations)}
        @shared = internal addrspace(3) global [{footprint.shared} x i8] undef, align 16
        define internal void @team(i32 %thread, i32 %block, i32 %blocks, {source.parameters()})
                alwaysinline convergent #0 {{
        entry:
            %shared = addrspacecast ptr addrspace(3) @shared to ptr
            %slab = getelementptr [{footprint.off_chip} x i8], ptr %off_chip, i32 %block
            {lines(names)}
            {arrays}
            {printer.entry.text()}
            %teams = mul i32 %blocks, {teams}
            %before = mul i32 %block, {teams}
            %first = add i32 %before, {THREAD.text if width == 1 else 0}
            br label %runs.top
        runs.top:
            %run = phi i32 [%first, %entry], [%following, %written]
            %more = icmp ult i32 %run, %runs
            br i1 %more, label %runs.body, label %exit
        runs.body:
            {body}
            br label %written
        written:
            %following = add i32 %run, %teams
            br label %runs.top
        exit:
            ret void
        }}"""
    source = source._replace(text=text)
    return Program(source, width, inputs, footprint, printer.instructions)


class _TeamPrinter(Printer, ThreadEmitter):
    """A generator of a GPU's LLVM IR, in which a team of threads shares each run.

    The iterations of each outermost loop over an array axis are divided among the team.
    """

    def __init__(self, nodes: list[Node], width: int) -> None:
        super().__init__(schedule(nodes, width * CACHED_A_THREAD // 4), width)
        self.arguments = set[int]()
        self._turn_of: dict[Block, Operand] = {}  # of the loops that are spread
        self._in_nest, self._last_spread = False, Nest(Axis(0, 0), [], [])
        self._until_look = self.variable(INDEX)
        self.store(self._until_look, None, index(_BETWEEN_LOOKS))

    def _run(self) -> Operand:
        return index("%run")

    def _turn(self, steps: list[Step]) -> None:
        before = self.instructions
        self._steps(steps)
        self.barrier()
        spent = (self.instructions - before) / max(self.block.times, 1)
        cost = index(min(round(spent) + 1, _BETWEEN_LOOKS))
        left = self.apply("sub", self.load(self._until_look), cost)
        self.store(self._until_look, None, left)
        with self.when(self.apply("le", left, index(0)).text):
            self.block.times = 0
            self.store(self._until_look, None, index(_BETWEEN_LOOKS))
            self.leave_if(self.read_flag("%stop"))

    def _loop(self, loop: Loop) -> None:
        self.barrier()
        super()._loop(loop)

    def _compute(self, node: Node) -> Operand:
        if node.op == "load" and not self._in_nest:
            self._touch(self._memory(node.detail), "read")
        if node.op == "carry" and node.dtype == INDEX:
            return self.opaque(super()._compute(node))
        return super()._compute(node)

    def _allocate(self, memory: IndexedArray) -> Pointer:
        if memory.argument is None:
            return self.arrays.add(memory.size, memory.dtype, shared=self.width > 1)
        self.arguments.add(memory.argument)
        return Pointer(f"%argument{memory.argument}", memory.dtype)

    def _touch(self, place: Pointer, access: str) -> None:
        """Put any barrier that is needed before an access to an array that the team shares."""
        if self.arrays.is_shared(place):
            self.about_to(access)

    def _write(self, place: Pointer, offset: Operand, x: Operand, op: str) -> None:
        """Print a write. Where the whole team has the same value, only its first thread writes."""
        if not self._in_nest:
            self._touch(place, "write")
        with self.first_threads(self.width if self._is_spread(self.block) else 1):
            super()._write(place, offset, x, op)

    def _is_spread(self, block: Block) -> bool:
        return any(each in self._turn_of for each in block.outwards())

    def _kept(self, value: Operand, source: Block, span: Span) -> Operand:
        """Read back a value from an ended loop, sharing it only if another thread reads it."""
        writer = [block for block in source.outwards() if block.axis][-1]
        team_has_left = self.width > 1 and writer not in set(self.block.outwards())
        by_turn = team_has_left and {writer, self._open_along(span[0])} <= self._turn_of.keys()
        shared = team_has_left and not by_turn
        rows = -(-span[0].size // self.width) if by_turn else span[0].size

        def offset() -> Operand:
            """The outermost axis comes last, so that a warp writes neighbouring words."""
            outer = self._open_along(span[0])
            row = self._turn_of[outer] if by_turn else index(outer.counter)
            return self.apply("add", self.apply("mul", self._offset(span[1:]), index(rows)), row)

        if (key := (source, value, span, shared)) not in self._places:
            size = rows * math.prod(axis.size for axis in span[1:])
            place = self._places[key] = self.arrays.add(size, value.dtype, shared=shared)
            writers = 1 if shared and writer not in self._turn_of else self.width
            with self.inside(source), self.first_threads(writers):
                self.store(place, offset(), value)
        return self.load(self._places[key], offset())

    def _total_place(self, total: Node, span: Span) -> Pointer:
        size = math.prod(axis.size for axis in span)
        return (
            self.arrays.add(size, total.dtype, shared=False) if span else self.variable(total.dtype)
        )

    def _nest(self, nest: Nest) -> None:
        if self._in_nest:
            return super()._nest(nest)
        self.barrier()
        self.about_to("own parts")
        self._in_nest = True
        super()._nest(nest)
        self._in_nest = False
        return None

    def _spreads(self, nest: Nest) -> bool:
        """Tell whether to divide a loop's indices among the team's threads.

        A scatter's updates could collide, so every thread takes all of a loop that has one.
        """
        is_outermost = not any(block.axis for block in self.block.outwards())
        scatters = any(x.op == "write" and x.detail[1] for x in _nodes_of(nest.steps))
        return self.width > 1 and is_outermost and not scatters

    def _entries(self, nest: Nest) -> None:
        if not self._spreads(nest):
            return super()._entries(nest)
        with self.counting(-(-nest.axis.size // self.width)) as loop:
            turn = index(loop.counter)
            position = self.apply("add", self.apply("mul", turn, index(self.width)), THREAD)
            inside = self.apply("lt", position, index(nest.axis.size))
            with (
                self.when(inside.text if nest.axis.size % self.width else "true"),
                self.inside(self.open(nest.axis, position.text)) as body,
            ):
                self._turn_of[body] = turn
                self._steps(nest.steps)
        self._last_spread = nest
        return None

    def _combined(self, nest: Nest, totals: list[Node], found: list[Operand]) -> list[Operand]:
        if nest is not self._last_spread:
            return found
        by_kind: dict[tuple[str, np.dtype], dict[Node, Operand]] = defaultdict(dict)
        combined: dict[Node, Operand] = {}
        for total, x in zip(totals, found, strict=True):
            by_kind[total.detail[0], x.dtype][total] = x
        for (op, _), parts in by_kind.items():
            whole = self.fold(op, list(parts.values()), nest.axis.size)
            combined.update(zip(parts, whole, strict=True))
        if self.block.axis:  # these may be kept, and the next turn fills the rows again
            self.about_to("own parts")
        return [combined[total] for total in totals]


def _nodes_of(steps: list[Step]) -> Iterator[Node]:
    """Yield every graph node in a scheduled list of steps, descending into its nested loops."""
    for step in steps:
        yield from _nodes_of(step.steps) if isinstance(step, Nest) else [step]

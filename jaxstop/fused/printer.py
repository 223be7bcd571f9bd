"""Printing a schedule as LLVM IR: the part that the back ends share.

`cpu.printer` and `gpu.printer` subclass `Printer`, to say where the runs and the entries of long
axes go, and where memory lies.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from jaxstop.fused.emitter import Block, Emitter, Operand, Pointer, index
from jaxstop.fused.graph import Axis, IndexedArray, Loop, Node
from jaxstop.fused.instructions import conversion, literal
from jaxstop.fused.schedule import Nest, Schedule, Step

Span = tuple[Axis, ...]
"""The axes of an array that the printer makes, outermost first."""


class Printer(Emitter):
    """The base of the CPU's and the GPU's code generators, which write a `Schedule` as LLVM IR.

    A value that is needed after the loop that computed it has ended is kept in an array. In the
    methods' names, a *total* is a reduction.
    """

    def __init__(self, schedule: Schedule, *layout: Any) -> None:
        """`layout` is for the back end's emitter."""
        super().__init__(*layout)
        self._schedule = schedule
        self._places: dict[Any, Pointer] = {}
        self._computed_in: dict[Node, Block] = {}
        self._total_spans: dict[Node, Span] = {}

    def print_run(self) -> str:
        """Return the IR of one run. The lines that must precede all runs are then in `entry`."""
        with self.inside(Block(None)) as body:
            self._turn(self._schedule.outermost)
        return body.text()

    @abstractmethod
    def _run(self) -> Operand:
        """Return the number of the current run."""

    @abstractmethod
    def _allocate(self, memory: IndexedArray) -> Pointer:
        """Return the place of an array: one of the kernel's arguments, or new scratch memory."""

    @abstractmethod
    def _kept(self, value: Operand, source: Block, span: Span) -> Operand:
        """Read back a value that was computed in loops along `span`, which have ended.

        The block `source` gains a line that stores it.
        """

    @abstractmethod
    def _total_place(self, total: Node, span: Span) -> Pointer:
        """Allocate the place in which a reduction is accumulated."""

    @abstractmethod
    def _combined(self, nest: Nest, totals: list[Node], found: list[Operand]) -> list[Operand]:
        """Combine the partial totals that the lanes or threads have `found` into whole ones."""

    def _varies(self, node: Node) -> bool:
        """Tell whether a node's value may differ between the lanes of a vector."""
        return False

    def _position(self, axis: Axis) -> Operand:
        """Return the index along an open loop's axis."""
        return self._offset([axis])

    def _turns(self, axis: Axis) -> int:
        return axis.size

    def _steps(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, Nest):
                self._nest(step)
            elif step.op == "loop":
                self._loop(step.detail)
            elif step.op == "write":
                (memory, op), (offset, x) = step.detail, map(self._value, step.args)
                self._write(self._memory(memory), offset, x, op)
            elif step.op == "reduce":
                self._accumulate(step)
            else:
                self._define(step, self._compute(step))

    def _compute(self, node: Node) -> Operand:
        """Emit the instruction for one node, and return its value."""
        match node.op:
            case "run":
                return self._run()
            case "index":
                return self._position(node.detail)
            case "carry":
                return self.load(self._places[node])
            case "result":
                return self.load(self._places[node.args[0]])
            case "after":
                return self._value(node.args[0])
        operands = list(map(self._value, node.args))
        match node.op:
            case "load":
                return self.load(self._memory(node.detail), *operands)
            case "select":
                return self.select(*operands)
            case "convert":
                return self.cast(conversion(operands[0].dtype, node.dtype), operands[0], node.dtype)
            case "bitcast":
                return self.cast("bitcast", operands[0], node.dtype)
            case "fma" if node.detail is not None:
                operands[node.detail] = self.apply("neg", operands[node.detail])
            case "libm":
                return self.call(node.detail, operands[0], operands[1:])
        return self.apply(node.op, *operands)

    def _define(self, node: Node, value: Operand) -> None:
        self.block.known[node], self._computed_in[node] = value, self.block

    def _value(self, node: Node) -> Operand:
        """Return a node's value here: from an open block, computed again, or read back."""
        if node.op == "constant":
            return Operand(literal(node.detail), node.dtype)
        for block in self.block.outwards():
            if node in block.known:
                return block.known[node]
        if node.free:
            self.block.known[node] = self._compute(node)
        else:
            source, still_open = self._computed_in[node], set(self.block.outwards())
            span = [b.axis for b in source.outwards() if b.axis and b not in still_open]
            self.block.known[node] = self._kept(source.known[node], source, tuple(span[::-1]))
        return self.block.known[node]

    def _open_along(self, axis: Axis) -> Block:
        return next(block for block in self.block.outwards() if block.axis == axis)

    def _offset(self, span: Sequence[Axis]) -> Operand:
        """Return the open loops' row-major offset in an array over these of their axes."""
        if not span:
            return index(0)
        counter = index(self._open_along(span[-1]).counter)
        if len(span) == 1:
            return counter
        if (key := tuple(span)) not in self.block.known:
            row = self.apply("mul", self._offset(span[:-1]), index(span[-1].size))
            self.block.known[key] = self.apply("add", row, counter)
        return self.block.known[key]

    def _memory(self, memory: IndexedArray) -> Pointer:
        if memory not in self._places:
            self._places[memory] = self._allocate(memory)
        return self._places[memory]

    def _write(self, place: Pointer, offset: Operand, x: Operand, op: str) -> None:
        replaces = op in ("", "set")
        self.store(place, offset, x if replaces else self.apply(op, self.load(place, offset), x))

    def _accumulate(self, total: Node) -> None:
        place, offset = self._places[total], self._offset(self._total_spans[total])
        self.store(place, offset, self._with_term(total, self.load(place, offset)))

    def _with_term(self, total: Node, so_far: Operand) -> Operand:
        """Return a reduction's running total with the current term added in."""
        term, _, *factor = map(self._value, total.args)
        if factor:
            return self.apply("fma", term, *factor, so_far)
        return self.apply(total.detail[0], so_far, term)

    @contextmanager
    def _along(self, axes: Sequence[Axis]) -> Iterator[Operand]:
        """Open a loop along each of these axes, and yield their row-major offset."""
        with ExitStack() as loops:
            for axis in axes:
                loops.enter_context(self.counting(self._turns(axis), axis))
            yield self._offset(axes)

    def _nest(self, nest: Nest) -> None:
        """Print a loop along an axis, with its totals started before it and finished after.

        A total has an entry for each index along those of its own axes whose loops are further in.
        """
        open_axes, by_span = {block.axis for block in self.block.outwards()}, defaultdict(list)
        for total in nest.totals:
            span = self._total_spans[total] = tuple(a for a in total.axes if a not in open_axes)
            self._places[total] = self._total_place(total, span)
            by_span[span].append(total)
        for span, totals in by_span.items():
            with self._along(span) as offset:
                for total in totals:
                    self.store(self._places[total], offset, self._value(total.args[1]))
        self._entries(nest)
        for span, totals in by_span.items():
            with self._along(span) as offset:
                found = [self.load(self._places[total], offset) for total in totals]
                for total, value in zip(totals, self._combined(nest, totals, found), strict=True):
                    self._define(total, value)

    def _entries(self, nest: Nest) -> None:
        """Print a nest's steps, inside a loop over the indices of its axis."""
        with self._along([nest.axis]):
            self._steps(nest.steps)

    def _loop(self, loop: Loop) -> None:
        """Print a sequential loop, which goes on while any lane's flag is true."""
        steps, name = self._schedule.bodies[loop], self.name()
        carries = [step for step in steps if isinstance(step, Node) and step.op == "carry"]
        for carry in carries:
            self._places[carry] = self.variable(carry.dtype, self._varies(carry))
            self.store(self._places[carry], None, self._value(carry.args[0]))
        self.line(f"br label %{name}.top\n{name}.top:")
        anyone = self.anyone(self.load(self._places[loop.going]))
        self.line(f"br i1 {anyone}, label %{name}.body, label %{name}.after\n{name}.body:")
        with self.inside(self.open()) as body:
            body.times = loop.turns
            self._turn(self._schedule.bodies[loop])
            for carry in carries:
                self.store(self._places[carry], None, self._value(carry.args[1]))
        self.line(f"br label %{name}.top\n{name}.after:")

    @abstractmethod
    def _turn(self, steps: list[Step]) -> None:
        """Print a run's steps or a loop's, with a check of the flag that asks for a stop."""

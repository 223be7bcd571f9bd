"""From a schedule to the text of the kernel.

The kernel takes the addresses of its arrays, scratch memory, a flag that asks it to stop, and the
first run and the end. Spare lanes repeat the last run.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from jaxstop.fused.emitter import Block, Emitter, Place, Value, index
from jaxstop.fused.graph import Axis, Loop, Memory, Node
from jaxstop.fused.instructions import FLUSH_DENORMALS, conversion, literal
from jaxstop.fused.lanes import Lanes, differing_by_run
from jaxstop.fused.schedule import Nest, Step, schedule


class Source(NamedTuple):
    text: str
    scratch_bytes: int
    """For each thread."""


def print_kernel(nodes: list[Node], lanes: Lanes, architecture: str) -> Source:
    bodies = schedule(nodes)
    printer = _Printer(bodies, lanes, set() if lanes.axes else differing_by_run(nodes))
    with printer.inside(Block(None)) as body:
        printer.print_steps(next((x for loop, x in bodies.items() if loop.parent is None), []))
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
            {body.text()}
            br label %written
        written:
            %following = add i32 %base, {lanes.runs}
            %more = icmp slt i32 %following, %end
            br i1 %more, label %runs, label %exit
        exit:
            {restore}
            ret void
        }}"""
    return Source(text, printer.scratch_bytes)


class _Printer(Emitter):
    def __init__(
        self, bodies: dict[Loop, list[Step]], lanes: Lanes, varying: set[Node | Memory]
    ) -> None:
        super().__init__(lanes.width)
        self._bodies, self._varying = bodies, varying
        self._spread, self._turns = lanes.axes, lanes.turns
        self._places: dict[Any, Place] = {}
        self._computed_in: dict[Node, Block] = {}
        self._total_spans: dict[Node, Sequence[Axis]] = {}

    def print_steps(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, Nest):
                self._nest(step)
            elif step.op == "loop":
                self._loop(step.detail)
            elif step.op == "write":
                (memory, op), (offset, x) = step.detail, map(self._value, step.args)
                self._update(self._memory(memory), offset, x, op)
            elif step.op == "reduce":
                self._accumulate(step)
            else:
                self._define(step, self._compute(step))

    def _compute(self, node: Node) -> Value:
        match node.op:
            case "run":
                runs = self.apply("add", index("%base"), self.lane_numbers())
                return index("%base") if self._spread else self.apply("min", runs, index("%last"))
            case "index" if node.detail in self._spread:
                return self.apply("min", self._by_lane(node.detail), index(node.detail.size - 1))
            case "index":
                return self._offset([node.detail])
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
            case "libm":
                return self.call_by_lane(node.detail, operands[0], operands[1:])
        return self.apply(node.op, *operands)

    def _define(self, node: Node, value: Value) -> None:
        self.block.known[node], self._computed_in[node] = value, self.block

    def _value(self, node: Node) -> Value:
        if node.op == "constant":
            return Value(literal(node.detail), node.dtype, False)
        for block in self.block.outwards():
            if node in block.known:
                return block.known[node]
        self.block.known[node] = self._compute(node) if node.free else self._kept(node)
        return self.block.known[node]

    def _kept(self, node: Node) -> Value:
        """A value from a loop that has ended, which now gains a line to keep it."""
        source, still_open = self._computed_in[node], set(self.block.outwards())
        span = tuple(b.axis for b in source.outwards() if b.axis and b not in still_open)[::-1]
        if (source, node, span) not in self._places:
            value, size = source.known[node], math.prod(map(self._turns, span))
            place = self._places[source, node, span] = self.scratch(size, *value[1:])
            with self.inside(source):
                self.store(place, self._offset(span), value)
        return self.load(self._places[source, node, span], self._offset(span))

    def _offset(self, span: Sequence[Axis]) -> Value:
        """Where the open loops are, in an array over these of their axes."""
        if not span:
            return index(0)
        counter = index(next(b.counter for b in self.block.outwards() if b.axis == span[-1]))
        if len(span) == 1:
            return counter
        if (key := tuple(span)) not in self.block.known:
            row = self.apply("mul", self._offset(span[:-1]), index(span[-1].size))
            self.block.known[key] = self.apply("add", row, counter)
        return self.block.known[key]

    def _by_lane(self, axis: Axis) -> Value:
        """Each lane's index along a spread axis. On the last turn, some lie past its end."""
        first = self.apply("mul", self._offset([axis]), index(self.lanes))
        return self.apply("add", first, self.lane_numbers())

    def _memory(self, memory: Memory) -> Place:
        if memory not in self._places:
            if memory.argument is None:
                place = self.scratch(memory.size, memory.dtype, memory in self._varying)
            else:
                with self.inside(self.entry):
                    address = self.assign(f"getelementptr ptr, ptr %arrays, i32 {memory.argument}")
                    place = Place(self.assign(f"load ptr, ptr {address}"), memory.dtype, False)
            self._places[memory] = place
        return self._places[memory]

    def _update(self, place: Place, offset: Value, x: Value, op: str) -> None:
        replaces = op in ("", "set")
        self.store(place, offset, x if replaces else self.apply(op, self.load(place, offset), x))

    def _accumulate(self, total: Node) -> None:
        (x, identity), outermost = map(self._value, total.args), total.nest[0]
        if outermost in self._spread and outermost not in total.axes:
            if "inside" not in self.block.known:
                limit = index(outermost.size)
                self.block.known["inside"] = self.apply("lt", self._by_lane(outermost), limit)
            x = self.select(self.block.known["inside"], x, identity)
        offset = self._offset(self._total_spans[total])
        self._update(self._places[total], offset, x, total.detail[0])

    @contextmanager
    def _along(self, axes: Sequence[Axis]) -> Iterator[Value]:
        with ExitStack() as loops:
            for axis in axes:
                loops.enter_context(self.counting(self._turns(axis), axis))
            yield self._offset(axes)

    def _nest(self, nest: Nest) -> None:
        """A total has an entry for each index along its own axes whose loops are further in."""
        open_axes, by_span = {block.axis for block in self.block.outwards()}, defaultdict(list)
        for total in nest.totals:
            span = self._total_spans[total] = tuple(a for a in total.axes if a not in open_axes)
            kind = total.dtype, total in self._varying or total.nest[0] in self._spread
            size = math.prod(axis.size for axis in span)
            self._places[total] = self.scratch(size, *kind) if span else self.variable(*kind)
            by_span[span].append(total)
        for span, totals in by_span.items():
            with self._along(span) as offset:
                for total in totals:
                    self.store(self._places[total], offset, self._value(total.args[1]))
        with self._along([nest.axis]):
            self.print_steps(nest.steps)
        for span, totals in by_span.items():
            with self._along(span) as offset:
                for total in totals:
                    found = self.load(self._places[total], offset)
                    across = nest.axis in self._spread
                    self._define(total, self.fold(total.detail[0], found) if across else found)

    def _loop(self, loop: Loop) -> None:
        steps, name = self._bodies[loop], self.name()
        carries = [step for step in steps if isinstance(step, Node) and step.op == "carry"]
        for carry in carries:
            self._places[carry] = self.variable(carry.dtype, carry in self._varying)
            self.store(self._places[carry], None, self._value(carry.args[0]))
        self.line(f"br label %{name}.top\n{name}.top:")
        anyone = self.anyone(self.load(self._places[loop.going]))
        self.line(f"br i1 {anyone}, label %{name}.check, label %{name}.after\n{name}.check:")
        stop = self.assign(f"trunc i32 {self.assign('load volatile i32, ptr %stop')} to i1")
        self.line(f"br i1 {stop}, label %exit, label %{name}.body\n{name}.body:")
        with self.inside(self.open()):
            self.print_steps(steps)
            for carry in carries:
                self.store(self._places[carry], None, self._value(carry.args[1]))
        self.line(f"br label %{name}.top\n{name}.after:")

"""Sequential loops in the graph, which carry arrays from one turn to the next.

The interpreter builds `scan`, `while` and `cond` with these, and cumulative sums and sorts use them
too. A *turn* is one iteration.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from jaxstop.fused import graph
from jaxstop.fused.graph import IndexedArray, Loop, Node
from jaxstop.fused.tensor import (
    Index,
    Tensor,
    filled,
    from_entries,
    indices,
    read,
    stack,
    store,
    tabulate,
)

LIKELY_TURNS = 30
"""A guess, for a loop whose length is known only as it runs."""
_MOST_TURNS_UNROLLED = 64
_MOST_NODES_UNROLLED = 8000
_MOST_CARRIED_IN_CACHE = 256

Tensors: TypeAlias = Sequence[Tensor]


def this_turn() -> Node:
    """Return a node that equals 0, but depends on the innermost loop that is being built.

    Whatever uses it is computed in every iteration, and cannot be hoisted out of the loop.
    """
    going = graph.current().innermost.going
    return graph.after(0, [] if going is None else [going])


class _Carries:
    """A builder of one loop in a kernel's graph, and of the values carried between its iterations.

    The loop's body is whatever is built between `enter` and `leave`.
    """

    def __init__(self, first: Tensors, going: Node, turns: int) -> None:
        parent = graph.current().innermost
        self._loop = Loop(parent, parent.depth + 1, parent.turns * turns)
        self.going = self._loop.going = self.scalar(going)
        self._held = [self._hold(tensor) for tensor in first]
        self._first = first

    def scalar(self, first: Node) -> Node:
        """Add a scalar carry with this initial value. Its next value is appended to its `args`."""
        carry = Node("carry", first.dtype, (first,), None)
        carry.loop, carry.free = self._loop, False
        return carry

    def _hold(self, tensor: Tensor) -> tuple[IndexedArray | None, dict[Any, Node]]:
        """Make the carries for one array: one for each entry, or an offset if it is long.

        A long array has two places in memory, read and written in turn, and the carry says which.
        """
        if not tensor.is_long:
            return None, {i: self.scalar(tensor.at(i)) for i in indices(tensor.shape)}
        memory = IndexedArray(2 * tensor.size, tensor.dtype)
        return memory, {(): self.scalar(graph.after(0, store(memory, this_turn(), tensor)))}

    def _tensors(self, value: Callable[[Node], Node]) -> list[Tensor]:
        return [
            read(memory, value(carries[()]), first.shape)
            if memory
            else from_entries(first.shape, {i: value(carry) for i, carry in carries.items()})
            if carries
            else first
            for first, (memory, carries) in zip(self._first, self._held, strict=True)
        ]

    def enter(self) -> list[Tensor]:
        """Begin the loop's body, and return the carried arrays as a turn sees them."""
        graph.current().innermost = self._loop
        held = self._tensors(lambda carry: carry)
        for tensor in held:
            tensor.is_carried = tensor.is_long
        return held

    def leave(self, following: Tensors, going: Node) -> list[Tensor]:
        """End the body with the next turn's values, and return the arrays after the last turn."""
        self.going.args += (going,)
        for tensor, (memory, carries) in zip(following, self._held, strict=True):
            for index, carry in carries.items():
                if memory:
                    other = tensor.size - carry
                    carry.args += (graph.after(other, store(memory, other, tensor)),)
                else:
                    carry.args += (tensor.at(index),)
        graph.current().innermost = self._loop.parent or self._loop
        self._loop.node = self._outside("loop", self.going)
        return self._tensors(self.result)

    def result(self, carry: Node) -> Node:
        """Return a carry's value after the loop has ended."""
        return self._outside("result", carry, self._loop.node)

    def _outside(self, op: str, *args: Node) -> Node:
        outside = Node(op, args[0].dtype, args, self._loop)
        outside.loop = self._loop.parent or self._loop
        return outside


def while_loop(
    condition: Callable[[Tensors], Node],
    body: Callable[[Tensors], Tensors],
    first: Tensors,
    likely_turns: int = LIKELY_TURNS,
) -> Tensors:
    """Build the graph for a `jax.lax.while_loop` that starts at `first`, and return its results.

    When runs share a SIMD vector, it iterates until `condition` is false for all of them, and those
    that finish sooner keep their values. `likely_turns` is a guess at the number of iterations.
    """
    carries = _Carries(first, condition(first), likely_turns)
    held = carries.enter()
    pairs = zip(body(held), held, strict=True)
    following = [choose(filled((), carries.going), new, old) for new, old in pairs]
    return carries.leave(following, condition(following))


def when(
    condition: Node, branch: Callable[[Tensors], Tensors], operands: Tensors, otherwise: Tensors
) -> Tensors:
    """Build the graph for `branch(operands) if condition else otherwise`.

    It is a while loop of at most one iteration, so the branch is skipped if the condition is false
    in every lane.
    """

    def turn(_: Tensors) -> Tensors:
        tied = [Tensor(x.shape, x.dtype, partial(_tied, x, this_turn())) for x in operands]
        return [filled((), graph.constant(False, graph.BOOL)), *branch(tied)]

    return while_loop(lambda held: held[0].only, turn, [filled((), condition), *otherwise], 1)[1:]


def _tied(x: Tensor, turn: Node, index: Index) -> Node:
    """Read `x[index]` with a false dependency on `turn`, a node inside a conditional's branch.

    Work that uses the result then cannot be hoisted out of the branch.
    """
    return graph.after(x.at(index), [turn])


def choose(condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """Select between two tensors entry by entry, by a condition on their leading dimensions."""
    if not yes.size:
        return yes
    rank = len(condition.shape)
    return tabulate(yes.shape, lambda i: graph.where(condition.at(i[:rank]), yes.at(i), no.at(i)))


Step: TypeAlias = Callable[[Tensors, Any], tuple[Tensors, Tensors]]
"""From the carried arrays and the turn's number, to the next ones and the turn's outputs."""


def scan(step: Step, first: Tensors, length: int, *, innermost: bool) -> tuple[Tensors, Tensors]:
    """Build the graph for a `jax.lax.scan`, and return the last carries and the stacked outputs.

    A short scan that carries large arrays is unrolled if it is `innermost`, with no loop inside it.
    Each array entry then passes through all the iterations without going to memory.
    """
    carries_much = any(tensor.size > _MOST_CARRIED_IN_CACHE for tensor in first)
    if innermost and carries_much and 0 < length <= _MOST_TURNS_UNROLLED:
        before = graph.current().size
        turns = [step(first, 0)]
        if (graph.current().size - before) * length <= _MOST_NODES_UNROLLED:
            for turn in range(1, length):
                turns.append(step(turns[-1][0], turn))
            return turns[-1][0], [stack(x, 0) for x in zip(*(y for _, y in turns), strict=True)]
    return _rolled_scan(step, first, length)


def _rolled_scan(step: Step, first: Tensors, length: int) -> tuple[Tensors, Tensors]:
    """Build a scan as a real loop, not unrolled, which stores each iteration's outputs."""
    zero = graph.as_node(0)
    carries = _Carries([filled((), zero), *first], zero < length, length)
    counter, *held = carries.enter()
    turn = counter.only
    following, outputs = step(held, turn)
    stacks = [_Stack(carries, y, turn, length) for y in outputs]
    last = carries.leave([filled((), turn + 1), *following], turn + 1 < length)
    return last[1:], [each.stacked() for each in stacks]


class _Stack:
    """The buffer in which one output of a scan is stacked, with a row for each iteration.

    If the output is a scalar and only its last value is read, the buffer is never allocated.
    """

    def __init__(self, carries: _Carries, y: Tensor, turn: Node, length: int) -> None:
        self._carries, self._shape = carries, (length, *y.shape)
        self._memory = IndexedArray(length * y.size, y.dtype)
        self._written = carries.scalar(graph.as_node(0))
        self._written.args += (graph.after(0, store(self._memory, turn * y.size, y)),)
        if not y.shape:
            self._latest = carries.scalar(graph.constant(0, y.dtype))
            self._latest.args += (y.only,)

    def stacked(self) -> Tensor:
        """Return the outputs as a tensor of [turns, ...], once the loop has been left."""
        whole = read(self._memory, self._carries.result(self._written), self._shape)
        if len(self._shape) > 1:
            return whole
        last, final = (self._shape[0] - 1,), self._carries.result(self._latest)
        return Tensor(whole.shape, whole.dtype, lambda i: final if i == last else whole.at(i))

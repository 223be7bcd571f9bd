"""The engine's intermediate form: one run as a graph of scalar operations.

The interpreter builds it through these functions, which make equal nodes once and fold constants. A
node may depend on the index along some long `Axis`, and on the *carries* of some `Loop`, which are
the values passed from one turn to the next. It says nothing of order: `schedule` decides which
loops compute it.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

BOOL, INDEX = np.dtype(bool), np.dtype(np.int32)
_MOST_NODES = 400_000


class Unsupported(Exception):
    """An error for a JAX program that the fused engine cannot run. Its message says why."""


class DeviceFailure(Unsupported):
    """An `Unsupported` caused by a GPU or its driver, of which the user should be told."""


class Axis(NamedTuple):
    """An array dimension that a kernel loops over. In nested loops, the longer axis is outside."""

    size: int
    tag: int
    """Tells apart the dimensions of one array that have the same size."""


@dataclass(eq=False)
class Loop:
    """A sequential loop in a kernel, from a JAX scan, while or cond.

    Loops form a tree, whose root is no real loop but the whole body of a run.
    """

    parent: "Loop | None" = None
    depth: int = 0
    turns: int = 1
    """How many turns it takes in a whole run, which may be a guess."""
    going: Any = None
    """The carry that says whether to take another turn."""
    node: Any = None
    """The whole loop, as a node of its parent."""


@dataclass(eq=False)
class IndexedArray:
    """A flat array in a kernel's memory, an argument or scratch, accessed at computed offsets."""

    size: int
    dtype: np.dtype
    argument: int | None = None
    """Its place among the kernel's arrays. Without one, each run has a copy of its own."""


def _operator(op: str, *, swapped: bool = False) -> Callable[["Node", Any], "Node"]:
    """Make a binary operator method for `Node`, with its operands swapped if asked."""
    if swapped:
        return lambda self, other: apply(op, other, self)
    return lambda self, other: apply(op, self, other)


class Node:
    """One scalar operation in the graph, and the number that it computes.

    `op` names the operation, `args` are its operands, and `detail` is anything else that defines
    it, such as a constant's value. Its operators build new nodes with the machine's semantics:
    integers wrap, and `//` truncates.
    """

    __slots__ = ("args", "axes", "detail", "dtype", "free", "loop", "nest", "number", "op")
    __array_ufunc__ = None  # so that NumPy's scalars leave the arithmetic to these operators

    def __init__(self, op: str, dtype: np.dtype, args: tuple["Node", ...], detail: Any) -> None:
        graph = current()
        graph.size += 1
        if graph.size > _MOST_NODES:
            raise Unsupported(f"a program of over {_MOST_NODES:,} operations")
        self.op, self.dtype, self.args, self.detail = op, dtype, args, detail
        self.number = graph.size  # every node is numbered after those that it waits for
        loop, axes = graph.root, tuple[Axis, ...]()
        for arg in args:
            loop = arg.loop if arg.loop.depth > loop.depth else loop
            if arg.axes and arg.axes != axes:
                axes = nested((*axes, *arg.axes))
        self.loop: Loop = loop  # the innermost whose turns change it
        self.axes: tuple[Axis, ...] = axes  # those that its value varies along
        self.nest = axes  # those that it is computed along, which for a reduction are more
        # Constants and offsets cost less to compute wherever they are used than to keep.
        self.free: bool = op in ("constant", "index", "add", "mul") and all(a.free for a in args)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __mod__ = _operator("div"), _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)

    def __neg__(self) -> "Node":
        return apply("neg", self) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Node":
        return self ^ ~self.dtype.type(0)

    def __abs__(self) -> "Node":
        return apply("abs", self) if self.dtype.kind == "f" else apply("max", self, -self)

    def __bool__(self) -> bool:
        raise TypeError("A node has no value until the kernel runs. Use `where`.")


@dataclass
class Graph:
    """The state of a graph under construction: its open loops, and the nodes made so far."""

    root: Loop
    innermost: Loop
    platform: str
    """JAX's name for what will run it: "cpu" or "cuda"."""
    size: int = 0
    slow: bool = False
    """Whether it has work for which XLA has a far better method."""
    known: dict[Any, Any] = field(default_factory=dict)


_graph: ContextVar[Graph] = ContextVar("graph")
current = _graph.get


@contextmanager
def building(platform: str) -> Iterator[Graph]:
    """Start a new graph, to which all the nodes made within this context belong."""
    root = Loop()
    token = _graph.set(graph := Graph(root, root, platform))
    try:
        with np.errstate(all="ignore"):
            yield graph
    finally:
        _graph.reset(token)


def nested(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """Sort array axes into the order in which their loops nest, longest and outermost first.

    Duplicates are dropped. This order keeps small the arrays that pass between the inner loops.
    """
    return tuple(sorted(set(axes), reverse=True))


def node(op: str, dtype: np.dtype, *args: Node, detail: Any = None) -> Node:
    """Return the graph node for `op` on these operands, reusing an identical one if it exists."""
    known, key = current().known, (op, dtype, args, detail)
    if (found := known.get(key)) is None:
        found = known[key] = Node(op, dtype, args, detail)
    return found


def constant(value: Any, dtype: np.dtype) -> Node:
    """Return the graph node for a constant of this dtype, reusing an identical one if it exists."""
    number = dtype.type(value)
    known, key = current().known, (dtype, number.tobytes())  # by its bits: 0 == -0, and NaN != NaN
    if (found := known.get(key)) is None:
        found = known[key] = Node("constant", dtype, (), number)
    return found


def _unset(dtype: np.dtype) -> Node:
    """Return the special float constant 0 that results from converting False to `dtype`.

    It is a different node from an ordinary 0, so that multiplying NaN by a false mask can give 0,
    as it does on XLA.
    """
    known, key = current().known, (dtype, "unset")
    if (found := known.get(key)) is None:
        found = known[key] = Node("constant", dtype, (), dtype.type(0))
    return found


def index_along(axis: Axis) -> Node:
    """Return the node for the loop index along an axis."""
    found = node("index", INDEX, detail=axis)
    found.axes = found.nest = (axis,)
    return found


def as_nodes(*values: Any) -> list[Node]:
    """Turn the Python numbers among some operands into constant graph nodes.

    They take the dtype of the first operand that is a node already, or else int32.
    """
    dtype = next((x.dtype for x in values if type(x) is Node), INDEX)
    return [x if type(x) is Node else constant(x, dtype) for x in values]


def as_node(value: Any) -> Node:
    """Turn a plain number into an int32 constant. A node is returned as it is."""
    return as_nodes(value)[0]


def _divide(x: Any, y: Any) -> Any:
    """Divide two constants as the machine would, so that integers truncate toward zero."""
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


_FOLD: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide, "rem": np.fmod},
    **{"neg": np.negative, "abs": np.abs, "min": np.minimum, "max": np.maximum, "sqrt": np.sqrt},
    **{"floor": np.floor, "ceil": np.ceil, "rint": np.rint, "copysign": np.copysign},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"shift_left": np.left_shift, "shift_right": np.right_shift},
    **{"lt": np.less, "le": np.less_equal, "eq": np.equal},
}
_COMMUTATIVE = {"add", "mul", "min", "max", "and", "or", "xor", "eq"}
_UNCHANGED_BY = {
    **dict.fromkeys(["add", "sub", "or", "xor", "shift_left", "shift_right"], 0),
    **dict.fromkeys(["mul", "div"], 1),
}


def apply(op: str, *values: Any) -> Node:
    """Build the node for an operation on operands of one dtype, simplifying where possible.

    No simplification here can hide a NaN or an infinity.
    """
    args = as_nodes(*values)
    dtype = BOOL if op in ("lt", "le", "eq") else args[0].dtype
    if op in _COMMUTATIVE:
        args.sort(key=lambda arg: (arg.op == "constant", arg.number))
    x, y = args[0], args[-1]
    if y.op == "constant":
        if x.op == "constant" and op in _FOLD:
            return constant(_FOLD[op](*(arg.detail for arg in args)), dtype)
        if y.detail == _UNCHANGED_BY.get(op):
            return x
        if op in ("and", "mul") and dtype.kind != "f" and y.detail == 0:
            return y
        if op in ("and", "or") and dtype == BOOL:
            return x if op == "and" else y
    return node(op, dtype, *args)


def equal(x: Any, y: Any) -> Node:
    """Build the comparison x == y. A node's own `==` tests identity, so that it can be hashed."""
    return apply("eq", x, y)


def is_nan(x: Node) -> Node:
    """Build the test of whether a value is NaN."""
    return ~equal(x, x)


def clip(x: Any, low: Any, high: Any) -> Node:
    """Build min(max(x, low), high)."""
    return apply("min", apply("max", x, low), high)


def where(condition: Node, yes: Any, no: Any) -> Node:
    """Build a select, which gives `yes` where the condition holds and `no` elsewhere."""
    yes, no = as_nodes(yes, no)
    if condition.op == "constant" or yes is no:
        return yes if condition.op != "constant" or condition.detail else no
    if yes.op == no.op in ("lt", "le", "select") and _as_often(yes, condition):
        # Choosing between the operands instead leaves one operation of the two.
        pairs = list(zip(yes.args, no.args, strict=True))
        if sum(x is not y for x, y in pairs) == 1 and (yes.op != "select" or _same_arms(yes, no)):
            return node(yes.op, yes.dtype, *(where(condition, x, y) for x, y in pairs))
    return node("select", yes.dtype, condition, yes, no)


def _as_often(x: Node, y: Node) -> bool:
    """Tell whether two nodes are computed equally often: in the same loop, along the same axes."""
    return x.loop is y.loop and x.axes == y.axes


def _same_arms(x: Node, y: Node) -> bool:
    """Tell whether two nodes are `where(p, a, b)` and `where(q, a, b)`, for constant a and b."""
    return x.args[1:] == y.args[1:] and all(arm.op == "constant" for arm in x.args[1:])


def convert(x: Node, to: Any) -> Node:
    """Convert a value to another dtype. A float must lie within a target integer's range."""
    dtype = np.dtype(to)
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return ~equal(x, 0)
    if x.dtype == BOOL:
        return where(x, constant(1, dtype), _unset(dtype) if dtype.kind == "f" else 0)
    if x.op == "constant":
        return constant(x.detail.astype(dtype), dtype)
    return node("convert", dtype, x)


def flag_of(x: Node) -> Node | None:
    """Return the boolean node b if `x` is b converted to a float 0 or 1, and otherwise None."""
    if x is _unset(x.dtype):
        return constant(False, BOOL)
    is_mask = x.op == "select" and x.args[1:] == (constant(1, x.dtype), _unset(x.dtype))
    return x.args[0] if is_mask else None


def bitcast(x: Node, to: Any) -> Node:
    """Reinterpret a value's bits as another dtype of the same size."""
    dtype = np.dtype(to)
    if x.op == "constant":
        return constant(x.detail.view(dtype), dtype)
    return x if x.dtype == dtype else node("bitcast", dtype, x)


def identity(op: str, dtype: np.dtype) -> Node:
    """Return the identity element of `op`, from which a reduction starts."""
    if op not in ("min", "max"):
        return constant(~dtype.type(0) if op == "and" else op == "mul", dtype)
    if dtype.kind == "f":
        return constant(np.inf if op == "min" else -np.inf, dtype)
    return constant(np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min, dtype)


def reduce_along(op: str, x: Node, axes: Iterable[Axis]) -> Node:
    """Build the reduction of a value by `op`, over every index along these axes."""
    axes = nested(axes)
    if not axes or x is identity(op, x.dtype):
        return x
    total = node("reduce", x.dtype, x, identity(op, x.dtype), detail=(op, axes))
    total.nest = nested((*x.axes, *axes))
    total.axes = tuple(axis for axis in x.axes if axis not in axes)
    return total


def load(memory: IndexedArray, offset: Any) -> Node:
    """Build a read of one entry of `memory`, at a computed offset."""
    return node("load", memory.dtype, as_node(offset), detail=memory)


def write(memory: IndexedArray, offset: Any, x: Node, axes: Iterable[Axis], op: str = "") -> Node:
    """Build the node for `memory[offset] = x`, repeated in loops over `axes`.

    A scatter gives an `op`, such as "add", that combines `x` with the entry already there.
    """
    written = Node("write", memory.dtype, (as_node(offset), x), (memory, op))
    written.nest, written.axes = nested(axes), ()
    return written


def after(value: Any, earlier: Iterable[Node]) -> Node:
    """Return a node that equals `value`, but cannot be computed until the `earlier` nodes are.

    The graph has no order but its dependencies. So a load is made to follow some writes by passing
    its offset through this.
    """
    x = as_node(value)
    return node("after", x.dtype, x, *earlier)

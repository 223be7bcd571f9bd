"""`Tensor`: an array of the jaxpr, represented as a function from an index to a graph node.

The rules in `primitives` take and return these. Short dimensions are *written out*, with a node for
each index, so moving their entries is free. A long one is an `Axis`, and one node stands for all
its entries. To read such a node at any other index, the array is put in memory.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, lru_cache
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from jaxstop.fused import graph
from jaxstop.fused.graph import Axis, IndexedArray, Node, Unsupported

SHORT = 8
"""The longest dimension that is written out."""
_MOST_WRITTEN_OUT = 128

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[Any, ...]
"""A number or a node for each dimension, within its bounds."""


class Tensor:
    """A lazy array in the fused compiler: a function from an index to that entry's graph node.

    Nodes are made on demand, so reading a slice computes none of the other entries.
    """

    def __init__(self, shape: Iterable[int], dtype: np.dtype, at: Callable[[Index], Node]) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), dtype
        self._make, self._made = at, dict[Index, Node]()
        self.size = math.prod(self.shape)
        self.is_carried = False
        """Whether a loop carries it in memory, and so copies all of it on every turn."""
        if self.size >= 2**31:
            raise Unsupported(f"an array of shape {self.shape}, which has 2³¹ entries or more")

    def at(self, index: Index) -> Node:
        """Return the node for one entry, making it on first use."""
        if (entry := self._made.get(index)) is None:
            entry = self._made[index] = self._make(index)
        return entry

    def view(self, shape: Iterable[int], source: Callable[[Index], Iterable[Any]]) -> "Tensor":
        """Return an array whose entry at each index is this one's at `source(index)`."""
        return Tensor(shape, self.dtype, lambda index: self.at(tuple(map(plain, source(index)))))

    def row(self, number: Any) -> "Tensor":
        return self.view(self.shape[1:], lambda index: (number, *index))

    @property
    def is_long(self) -> bool:
        """Whether any of its dimensions is looped over, and not written out."""
        return any(long_axes(self.shape))

    @property
    def only(self) -> Node:
        """The value of a scalar."""
        return self.at(())


def plain(position: Any) -> Any:
    """Return an index as a Python integer if it is a constant, or else as its graph node."""
    if type(position) is Node:
        return int(position.detail) if position.op == "constant" else position
    return int(position)


@lru_cache(1024)
def long_axes(shape: Shape) -> tuple[Axis | None, ...]:
    """Decide which dimensions of a shape are looped over, giving an `Axis`, and which are unrolled.

    An unrolled one gives None. Dimensions of up to 8 are unrolled, shortest first, while the
    product of their sizes is at most 128.
    """
    axes: list[Axis | None] = [None] * len(shape)
    written_out = 1
    for dimension, size in sorted(enumerate(shape), key=lambda pair: pair[::-1]):
        if size <= SHORT and written_out * size <= _MOST_WRITTEN_OUT:
            written_out *= size
        else:
            axes[dimension] = Axis(size, -sum(each.size == size for each in axes if each))
    return tuple(axes)


def indices(shape: Shape) -> list[Index]:
    """List symbolic indices that together cover every entry of a shape.

    A short dimension is enumerated, and a long one is a loop variable. So (2, 100) gives [(0, i),
    (1, i)], where the node i runs from 0 to 99.
    """
    pairs = zip(shape, long_axes(shape), strict=True)
    return list(product(*([graph.index_along(a)] if a else range(size) for size, a in pairs)))


def axes_of(index: Iterable[Any]) -> list[Axis]:
    """Return the `Axis` of each loop variable in a symbolic index, such as that of i in (0, i)."""
    return [position.detail for position in index if type(position) is Node]


def offset(index: Index, shape: Sequence[int]) -> Any:
    """Compute an index's row-major offset in an array of this shape.

    The index may mix graph nodes and Python integers. The integers are added last, so that
    neighbouring entries share the rest of the sum as a common subexpression.
    """
    terms = [position * math.prod(shape[d + 1 :]) for d, position in enumerate(index)]
    return sum(sorted(terms, key=lambda term: type(term) is not Node))


def filled(shape: Iterable[int], value: Node) -> Tensor:
    """Return a tensor whose every entry is the same node."""
    return Tensor(shape, value.dtype, lambda _: value)


def tabulate(shape: Iterable[int], entry: Callable[[Index], Node]) -> Tensor:
    """Build a tensor eagerly from `entry(index)`, so that no later read computes an entry again."""
    shape = tuple(map(int, shape))
    return from_entries(shape, {index: entry(index) for index in indices(shape)})


def settled(tensor: Tensor) -> Tensor:
    """Make all the entries of a small lazy tensor now, so that a dynamic index selects among them.

    A tensor that is empty, or has a dimension too long to unroll, is returned as it is.
    """
    return tensor if tensor.is_long or not tensor.size else tabulate(tensor.shape, tensor.at)


def from_entries(shape: Shape, entries: dict[Index, Node]) -> Tensor:
    """Build a tensor from a dict of its graph nodes, keyed by the indices in `indices(shape)`."""
    return Tensor(shape, next(iter(entries.values())).dtype, _Entries(shape, entries).at)


class _Entries:
    """The graph nodes already made for a tensor's entries, with a method to read any index.

    An index known only at run time becomes a chain of selects if there are few entries to choose
    from. Otherwise the tensor is stored in memory, and the entry is loaded.
    """

    def __init__(self, shape: Shape, entries: dict[Index, Node]) -> None:
        self._shape, self._entries = shape, entries

    def at(self, index: Index) -> Node:
        if (found := self._entries.get(index)) is not None:
            return found
        used = {axis for entry in self._entries.values() for axis in entry.axes}
        own, unknown = list(next(iter(self._entries))), []
        for dimension, position in enumerate(index):
            if type(own[dimension]) is Node:
                if position is not own[dimension] and own[dimension].detail in used:
                    return self._in_memory.at(index)
            elif type(position) is not Node:
                own[dimension] = position
            elif position.free:
                return self._in_memory.at(index)
            else:
                unknown.append(dimension)
        return self._choose(own, index, unknown)

    def _choose(self, own: list[Any], index: Index, unknown: list[int]) -> Node:
        """Select among the entries along the `unknown` dimensions, which beats a gather."""
        if not unknown:
            return self._entries[tuple(own)]
        dimension, *rest = unknown
        for position in range(self._shape[dimension]):
            own[dimension] = position
            entry = self._choose(own, index, rest)
            if position == 0:
                chosen = entry
            chosen = graph.where(graph.equal(index[dimension], position), entry, chosen)
        return chosen

    @cached_property
    def _in_memory(self) -> Tensor:
        """The same tensor, written to memory so that it can be read at any offset."""
        dtype = next(iter(self._entries.values())).dtype
        flags: dict[Index, Any] = {index: graph.flag_of(x) for index, x in self._entries.items()}
        if None not in flags.values():  # a mask must still be one when it is read
            stored = _Entries(self._shape, flags)._in_memory
            return Tensor(self._shape, dtype, lambda i: graph.convert(stored.at(i), dtype))
        memory = IndexedArray(math.prod(self._shape), dtype)
        writes = [
            graph.write(memory, offset(index, self._shape), entry, axes_of(index))
            for index, entry in self._entries.items()
        ]
        return read(memory, graph.after(0, writes), self._shape)


def read(memory: IndexedArray, start: Any, shape: Shape) -> Tensor:
    """Return the tensor that lies in `memory` in row-major order, from the offset `start`."""
    return Tensor(shape, memory.dtype, lambda i: graph.load(memory, start + offset(i, shape)))


def store(
    memory: IndexedArray, start: Any, tensor: Tensor, within: Shape | None = None
) -> list[Node]:
    """Return the graph nodes that write a tensor to the flat array `memory`, from offset `start`.

    With `within`, it is stored as a block of a larger array of that shape.
    """
    return [
        graph.write(memory, start + offset(i, within or tensor.shape), tensor.at(i), axes_of(i))
        for i in (indices(tensor.shape) if tensor.size else ())
    ]


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors along an existing axis.

    Reading the result at a constant index on that axis reads the right part directly. Only a
    variable index makes the parts be copied to memory.
    """
    ends = np.cumsum([part.shape[axis] for part in parts]).tolist()
    starts = [0, *ends[:-1]]
    shape = replaced(parts[0].shape, axis, ends[-1])

    @cache
    def in_memory() -> Tensor:
        memory, stride = (
            IndexedArray(math.prod(shape), parts[0].dtype),
            math.prod(shape[axis + 1 :]),
        )
        blocks = zip(parts, starts, strict=True)
        writes = [w for part, start in blocks for w in store(memory, start * stride, part, shape)]
        return read(memory, graph.after(0, writes), shape)

    def entry(index: Index) -> Node:
        if type(position := index[axis]) is Node:
            return in_memory().at(index)
        which = next(number for number, end in enumerate(ends) if position < end)
        return parts[which].at(replaced(index, axis, position - starts[which]))

    return settled(Tensor(shape, parts[0].dtype, entry))


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors of one shape along a new axis."""
    shape = inserted(parts[0].shape, axis, 1)
    return concatenate([x.view(shape, lambda i: without(i, [axis])) for x in parts], axis)


def replaced(values: Sequence[Any], place: int, value: Any) -> tuple[Any, ...]:
    """Return the values as a tuple, with the one at `place` replaced."""
    return (*values[:place], value, *values[place + 1 :])


def inserted(values: Sequence[Any], place: int, value: Any) -> tuple[Any, ...]:
    """Return the values as a tuple, with another inserted at `place`."""
    return (*values[:place], value, *values[place:])


def without(values: Iterable[Any], places: Sequence[int]) -> tuple[Any, ...]:
    """Return the values as a tuple, less those at these places."""
    return tuple(value for place, value in enumerate(values) if place not in places)

"""Rules for reading and updating arrays at computed indices: dynamic slices, gathers, scatters.

Every index is clamped or dropped, so none, however wild, reaches outside its array.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from jaxstop.fused import graph
from jaxstop.fused.graph import BOOL, INDEX, IndexedArray, Node, Unsupported, constant, equal, where
from jaxstop.fused.loops import this_turn
from jaxstop.fused.primitives.elementwise import combine, on_type
from jaxstop.fused.tensor import (
    Index,
    Shape,
    Tensor,
    axes_of,
    indices,
    long_axes,
    offset,
    plain,
    read,
    store,
    tabulate,
    without,
)

_MOST_COPIED_AN_UPDATE = 512


class _Window:
    """The block of an array that a dynamic slice, update, gather or scatter reads or writes.

    Its `starts` are known only at run time, and are clamped so that the whole block lies within the
    array. `unmoved` is a boolean node that is true if no start needed clamping.
    """

    def __init__(self, shape: Shape, sizes: Sequence[int], starts: dict[int, Node]) -> None:
        self._shape, self._sizes = shape, sizes
        self._starts: list[Any] = [0] * len(shape)
        self.unmoved = constant(True, BOOL)
        for d, start in starts.items():
            nearest = graph.clip(start, 0, min(shape[d] - sizes[d], np.iinfo(start.dtype).max))
            self.unmoved &= equal(nearest, start)
            if sizes[d] < shape[d]:
                self._starts[d] = plain(graph.convert(nearest, INDEX))

    def in_array(self, index: Sequence[Any]) -> Index:
        """Convert an index within the window to the index in the whole array."""
        return tuple(plain(start + i) for start, i in zip(self._starts, index, strict=True))

    def in_window(self, index: Index) -> tuple[Node, Index]:
        """Return whether an entry of the array is in the window, and its nearest index there."""
        covered, within = constant(True, BOOL), list(index)
        for d, (start, size) in enumerate(zip(self._starts, self._sizes, strict=True)):
            if size < self._shape[d]:
                within[d] = plain(graph.clip(index[d] - start, 0, size - 1)) if size > 1 else 0
                covered &= equal(within[d] + start, index[d])
        return covered, tuple(within)


def _spread(values: Sequence[Any], dimensions: Sequence[int], rank: int, rest: Any) -> list[Any]:
    """Return a list of `rank` entries, with `values` at `dimensions` and `rest` elsewhere."""
    given = dict(zip(dimensions, values, strict=True))
    return [given.get(d, rest) for d in range(rank)]


def _starts(vectors: Tensor, which: Sequence[Any], dimensions: Sequence[int]) -> dict[int, Node]:
    """Read `vectors[which]`, an index vector of a gather or scatter, as {dimension: start}."""
    return {d: vectors.at((*which, place)) for place, d in enumerate(dimensions)}


def _dynamic_slice(x: Tensor, *starts: Tensor, slice_sizes: Shape) -> Tensor:
    """Take a slice of fixed size at computed starts, which are clamped to fit."""
    window = _Window(x.shape, slice_sizes, dict(enumerate(start.only for start in starts)))
    return x.view(slice_sizes, window.in_array)


def _note_update(x: Tensor, update: Tensor) -> None:
    """Note that XLA would be faster if `update` is a small part of `x`, a large loop-carried array.

    XLA updates such an array in place, where a fused kernel copies all of it in every iteration.
    The note is the `slow` flag of the graph being built.
    """
    graph.current().slow |= x.is_carried and x.size > _MOST_COPIED_AN_UPDATE * update.size


def _dynamic_update_slice(x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    """Return a tensor with one block replaced, at computed starts that are clamped to fit."""
    _note_update(x, update)
    window = _Window(x.shape, update.shape, dict(enumerate(start.only for start in starts)))

    def entry(index: Index) -> Node:
        covered, within = window.in_window(index)
        return where(covered, update.at(within), x.at(index))

    return tabulate(x.shape, entry) if update.size else x


def _gather(
    x: Tensor,
    vectors: Tensor,
    *,
    dimension_numbers: Any,
    slice_sizes: Shape,
    mode: GatherScatterMode,
    fill_value: Any,
) -> Tensor:
    """Translate `jax.lax.gather`, which takes slices of `x` at the start indices in `vectors`.

    A slice that is out of bounds is moved within them, or filled with `fill_value`, as `mode` says.
    """
    offset_dims, collapsed, indexed, batching, vectors_batching = dimension_numbers
    kept = without(range(len(x.shape)), [*collapsed, *batching])
    shape = list(vectors.shape[:-1])
    for place, d in zip(offset_dims, kept, strict=True):
        shape.insert(place, slice_sizes[d])

    def entry(index: Index) -> Node:
        which = without(index, offset_dims)
        window = _Window(x.shape, slice_sizes, _starts(vectors, which, indexed))
        given = [*(index[d] for d in offset_dims), *(which[d] for d in vectors_batching)]
        found = x.at(window.in_array(_spread(given, [*kept, *batching], len(x.shape), 0)))
        if mode != GatherScatterMode.FILL_OR_DROP:
            return found
        if not isinstance(fill_value, int | float | np.number | np.bool_):
            raise Unsupported(f"a lookup that fills with {fill_value!r}")
        return where(window.unmoved, found, fill_value)

    return Tensor(shape, x.dtype, entry)


def _scatter(
    op: str,
    x: Tensor,
    vectors: Tensor,
    updates: Tensor,
    *,
    dimension_numbers: Any,
    mode: GatherScatterMode,
    update_jaxpr: Any,
) -> Tensor:
    """Translate a `jax.lax` scatter, which applies `updates` to `x` at the indices in `vectors`.

    `op` is "set", or an operation such as "add". A few updates become a chain of selects for each
    entry of `x`. Many become writes to a copy of `x` in memory.
    """
    if op == "set" and update_jaxpr is not None:
        raise Unsupported("`.at[...].apply`")
    if not updates.size:
        return x
    _note_update(x, updates)
    window_dims, collapsed, indexed, batching, vectors_batching = dimension_numbers
    rank, kept = len(x.shape), without(range(len(x.shape)), [*collapsed, *batching])
    sizes = _spread([updates.shape[d] for d in window_dims], kept, rank, 1)
    sizes = [x.shape[d] if d in batching else size for d, size in enumerate(sizes)]
    windows = without(range(len(vectors.shape) - 1), vectors_batching)

    def window_at(which: Sequence[Any]) -> tuple[_Window, Node]:
        window = _Window(x.shape, sizes, _starts(vectors, which, indexed))
        return window, window.unmoved | (mode == GatherScatterMode.CLIP)

    def by_selects(index: Index) -> Node:
        entry, batch = x.at(index), [index[d] for d in batching]
        for each in indices(tuple(vectors.shape[d] for d in windows)):
            places = [*windows, *vectors_batching]
            which = _spread([*each, *batch], places, len(places), None)
            window, applies = window_at(which)
            covered, within = window.in_window(index)
            for place, d in zip(window_dims, kept, strict=True):
                which.insert(place, within[d])
            update = updates.at(tuple(which))
            updated = update if op == "set" else combine(op, entry, update)
            entry = where(covered & applies, updated, entry)
        return entry

    def by_writes() -> Tensor:
        memory = IndexedArray(x.size + 1, x.dtype)  # the spare entry takes what is dropped
        start, writes = graph.after(0, store(memory, this_turn(), x)), []
        for index in indices(updates.shape):
            which = without(index, window_dims)
            window, applies = window_at(which)
            given = [*(index[d] for d in window_dims), *(which[d] for d in vectors_batching)]
            target = offset(window.in_array(_spread(given, [*kept, *batching], rank, 0)), x.shape)
            target = start + where(applies, target, x.size)
            update, how = updates.at(index), on_type(op, x.dtype)
            writes.append(graph.write(memory, target, update, axes_of(index), how))
        return read(memory, graph.after(0, writes), x.shape)

    many = any(long_axes(tuple(vectors.shape[d] for d in windows)))
    return by_writes() if many else tabulate(x.shape, by_selects)


RULES: dict[str, Callable[..., Tensor]] = {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": partial(_scatter, "set"),
    **{f"scatter-{op}": partial(_scatter, op) for op in ("add", "sub", "mul", "min", "max")},
}

"""Rules for the primitives that only move entries, such as slices, transposes and reshapes.

Each is a map between the indices of two tensors, and so costs nothing itself.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxstop.fused.graph import as_node, clip, constant, convert, equal, where
from jaxstop.fused.tensor import (
    Index,
    Shape,
    Tensor,
    concatenate,
    filled,
    inserted,
    offset,
    plain,
    replaced,
    stack,
    tabulate,
    without,
)


def _broadcast_in_dim(x: Tensor, *, shape: Shape, broadcast_dimensions: Shape) -> Tensor:
    """Broadcast a tensor to `shape`, with its own dimensions at `broadcast_dimensions`."""
    pairs = list(zip(broadcast_dimensions, x.shape, strict=True))
    return x.view(shape, lambda i: (i[d] if size > 1 else 0 for d, size in pairs))


def transpose(x: Tensor, *, permutation: Sequence[int]) -> Tensor:
    """Permute a tensor's dimensions."""
    places = np.argsort(permutation).tolist()
    return x.view((x.shape[d] for d in permutation), lambda i: (i[place] for place in places))


def _reshape(x: Tensor, *, new_sizes: Shape, dimensions: Shape | None = None) -> Tensor:
    """Reshape a tensor, after any transposition by `dimensions`.

    Only the dimensions that are split or merged need arithmetic. The rest keep their index.
    """
    x = x if dimensions is None else transpose(x, permutation=dimensions)

    def source(index: Index) -> Iterator[Any]:
        new = [(i, size) for i, size in zip(index, new_sizes, strict=True) if size > 1]
        old = list(x.shape)
        while old:
            group, merged = [old.pop(0)], list[tuple[Any, int]]()
            while (gap := math.prod(group) - math.prod(size for _, size in merged)) != 0:
                if gap > 0:
                    merged.append(new.pop(0))
                else:
                    group.append(old.pop(0))
            flat = offset(tuple(i for i, _ in merged), [size for _, size in merged])
            for d, size in enumerate(group):
                quotient = flat // math.prod(group[d + 1 :])
                yield 0 if size == 1 else quotient % size if d else quotient

    return x.view(new_sizes, source)


def _squeeze(x: Tensor, *, dimensions: Shape) -> Tensor:
    """Remove dimensions of size 1 from a tensor."""
    return _reshape(x, new_sizes=without(x.shape, dimensions))


def _slice(x: Tensor, *, start_indices: Shape, limit_indices: Shape, strides: Any) -> Tensor:
    """Take a slice with fixed bounds and strides."""
    ranges = list(map(range, start_indices, limit_indices, strides or [1] * len(x.shape)))
    return x.view(
        map(len, ranges), lambda i: (i[d] * each.step + each.start for d, each in enumerate(ranges))
    )


def flip(x: Tensor, *, dimensions: Sequence[int]) -> Tensor:
    """Reverse a tensor along these dimensions."""
    last = [size - 1 for size in x.shape]
    return x.view(
        x.shape, lambda i: (p * -1 + last[d] if d in dimensions else p for d, p in enumerate(i))
    )


def _pad(x: Tensor, padding: Tensor, *, padding_config: Sequence[Shape]) -> Tensor:
    """Pad a tensor with a scalar, by the (low, high, interior) amounts for each dimension."""
    edges = [(size, *map(int, each)) for size, each in zip(x.shape, padding_config, strict=True)]
    shape = [low + high + size + max(size - 1, 0) * gap for size, low, high, gap in edges]
    if not x.size:
        return filled(shape, padding.only)

    def entry(index: Index) -> Any:
        inside, source = constant(True, np.dtype(bool)), []
        for position, (size, low, high, gap) in zip(index, edges, strict=True):
            if low or high or gap:
                nearest = clip((position - low) // (gap + 1), 0, size - 1)
                inside &= equal(nearest * (gap + 1) + low, position)
                position = plain(nearest)
            source.append(position)
        return where(inside, x.at(tuple(source)), padding.only)

    return tabulate(shape, entry)


def _split(x: Tensor, *, sizes: Shape, axis: int) -> list[Tensor]:
    """Split a tensor along an axis, into consecutive parts of these sizes."""

    def part(start: int, size: int) -> Tensor:
        return x.view(replaced(x.shape, axis, size), lambda i: replaced(i, axis, i[axis] + start))

    return [part(int(sum(sizes[:number])), size) for number, size in enumerate(sizes)]


def _unstack(x: Tensor, *, axis: int) -> list[Tensor]:
    """Split a tensor into its slices along an axis, which they then lack."""

    def part(position: int) -> Tensor:
        return x.view(without(x.shape, [axis]), lambda i: inserted(i, axis, position))

    return [part(position) for position in range(x.shape[axis])]


def _tile(x: Tensor, *, reps: Shape) -> Tensor:
    """Repeat a whole tensor `reps` times along each dimension."""
    return x.view(
        np.multiply(x.shape, reps),
        lambda i: (p % x.shape[d] if reps[d] > 1 else p for d, p in enumerate(i)),
    )


def iota(*, dtype: np.dtype, shape: Shape, dimension: int) -> Tensor:
    """Return a tensor whose entries are their own index along one dimension."""
    return Tensor(shape, dtype, lambda i: convert(as_node(i[dimension]), dtype))


_UNCHANGED = "copy stop_gradient optimization_barrier name device_put stage"

RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_UNCHANGED.split(), lambda *operands: operands),
    "broadcast_in_dim": _broadcast_in_dim,
    "transpose": transpose,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "slice": _slice,
    "rev": flip,
    "pad": _pad,
    "split": _split,
    "unstack": _unstack,
    "tile": _tile,
    "iota": iota,
    "empty": lambda shape, dtype: filled(shape, constant(0, dtype)),
    "empty2": lambda dtype, memory_space: filled((), constant(0, dtype)),
    "concatenate": lambda *parts, dimension: concatenate(parts, dimension),
    "stack": lambda *parts, axis: stack(parts, axis),
}

"""Rules for the primitives that combine entries along a dimension: sums, products and sorts.

Short dimensions are combined entry by entry. Long ones become reductions in the graph, or loops
from `loops`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from jaxstop.fused import graph
from jaxstop.fused.graph import Node, Unsupported, as_node, convert, equal, is_nan, where
from jaxstop.fused.loops import Tensors, scan
from jaxstop.fused.primitives.elementwise import combine, each, on_type, total_order
from jaxstop.fused.primitives.layout import flip, iota, transpose
from jaxstop.fused.tensor import (
    SHORT,
    Index,
    Tensor,
    axes_of,
    filled,
    from_entries,
    indices,
    inserted,
    plain,
    replaced,
    stack,
    tabulate,
    without,
)

LONGEST_SUM_OF_SINGLES = 256
"""A longer sum is taken in float64. It does not drift, and its order does not show in float32."""
_LARGEST_PRODUCT = 2**18
_LONGEST_FOR_TOP_K = 4096  # which sorts it all


def _reduce(op: str, x: Tensor, *, axes: Sequence[int]) -> Tensor:
    """Reduce a tensor over `axes` by `op`. A long sum of floats is accumulated in float64."""
    op, shape = on_type(op, x.dtype), without(x.shape, axes)
    if not x.size:
        return filled(shape, graph.identity(op, x.dtype))
    groups, covering = defaultdict(list), indices(x.shape)
    for index in covering:
        groups[without(index, axes)].append(x.at(index))
    looped = axes_of(covering[0][d] for d in axes)
    drifts = op == "add" and math.prod(axis.size for axis in looped) > LONGEST_SUM_OF_SINGLES
    dtype = np.float64 if drifts and x.dtype.kind == "f" else x.dtype

    def total(entries: list[Node]) -> Node:
        partial_total = convert(reduce(partial(graph.apply, op), entries), dtype)
        return convert(graph.reduce_along(op, partial_total, looped), x.dtype)

    return from_entries(shape, {index: total(entries) for index, entries in groups.items()})


def _arg_best(op: str, x: Tensor, *, axes: Sequence[int], index_dtype: np.dtype) -> Tensor:
    """Compute argmin or argmax: the first index of the best entry, or of a NaN."""
    (axis,), best = axes, _reduce(op, x, axes=axes)

    def place(index: Index) -> Node:
        wins = equal(x.at(index), best.at(without(index, axes))) | is_nan(x.at(index))
        return where(wins, index[axis], x.shape[axis] - 1)

    first = _reduce("min", tabulate(x.shape, place), axes=axes)
    return each(lambda position: convert(position, index_dtype), first)


def _dot_general(
    x: Tensor, y: Tensor, *, dimension_numbers: Any, preferred_element_type: Any
) -> Tensor:
    """Translate `jax.lax.dot_general`, the general matrix product, as sums of products of entries.

    XLA has a far better method for large matrices, so those set the graph's `slow` flag.
    """
    dtype = np.dtype(preferred_element_type or x.dtype)
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_own = without(range(len(x.shape)), [*x_summed, *x_batch])
    y_own = without(range(len(y.shape)), [*y_summed, *y_batch])
    x = transpose(x, permutation=[*x_batch, *x_own, *x_summed])
    y = transpose(y, permutation=[*y_batch, *y_own, *y_summed])
    first, second = len(x_batch), len(x_batch) + len(x_own)
    third, shape = second + len(y_own), (*x.shape[:second], *y.shape[first:])
    sides = [math.prod(part) for part in (shape[first:second], shape[second:third], shape[third:])]
    graph.current().slow |= min(sides) > SHORT and math.prod(sides) > _LARGEST_PRODUCT

    def term(index: Index) -> Node:
        left, right = x.at(index[:second] + index[third:]), y.at(index[:first] + index[second:])
        return combine("mul", convert(left, dtype), convert(right, dtype))

    return _reduce("add", Tensor(shape, dtype, term), axes=range(third, len(shape)))


def _cumulative(op: str, x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    """Compute a running sum, product, minimum or maximum along an axis."""
    facing = partial(flip, dimensions=[axis] if reverse else [])
    if op == "add" and x.dtype == np.float32 and x.shape[axis] > LONGEST_SUM_OF_SINGLES:
        doubles = each(partial(convert, to=np.float64), x)
        exact = _cumulative(op, doubles, axis=axis, reverse=reverse)
        return each(partial(convert, to=x.dtype), exact)
    others = without(range(len(x.shape)), [axis])
    rows = transpose(facing(x), permutation=[axis, *others])

    def step(totals: Tensors, turn: Any) -> tuple[Tensors, Tensors]:
        total = each(partial(combine, op), totals[0], rows.row(turn))
        return [total], [total]

    totals = [filled(rows.shape[1:], graph.identity(on_type(op, x.dtype), x.dtype))]
    if x.shape[axis] <= SHORT:
        for turn in range(x.shape[axis]):
            totals += step(totals[-1:], turn)[0]
        return facing(stack(totals[1:], axis))
    (stacked,) = scan(step, totals, x.shape[axis], innermost=True)[1]
    return facing(transpose(stacked, permutation=inserted(range(1, len(x.shape)), axis, 0)))


def _cholesky(x: Tensor) -> Tensor:
    """Compute the Cholesky factors of small matrices. One not positive definite gives NaN."""
    *batch, size, _ = x.shape
    if x.is_long:
        raise Unsupported("the primitive `cholesky` on large matrices")
    factor: dict[Index, Node] = {}
    for which in indices(tuple(batch)):
        lower: dict[Index, Node] = {}
        for row, column in zip(*map(np.ndarray.tolist, np.tril_indices(size)), strict=True):
            known = sum(lower[row, k] * lower[column, k] for k in range(column))
            rest = x.at((*which, row, column)) - known
            root = graph.apply("sqrt", where(rest > 0, rest, np.nan))
            lower[row, column] = root if row == column else rest / lower[column, column]
        failed = is_nan(lower[size - 1, size - 1])
        for place in indices((size, size)):
            entry = lower.get(place, graph.constant(0, x.dtype))
            factor[(*which, *place)] = where(failed, np.nan, entry)
    return from_entries(x.shape, factor)


def _sort_order(keys: Tensors, axis: int) -> Tensor:
    """Compute the stable argsort of integer keys, by a bitonic network, which has no branches.

    With several keys, the order is lexicographic.
    """
    shape, size = keys[0].shape, keys[0].shape[axis]
    levels = (size - 1).bit_length()

    def compare(held: Tensors, turn: Any) -> tuple[Tensors, Tensors]:
        # A level first pairs entries across its blocks' middles, and then at halving distances.
        level, phase, *arrays = held
        distance = as_node(1) << (level.only - phase.only)
        flipped = where(equal(phase.only, 0), 2 * distance - 1, distance)

        def kept(array: Tensor, index: Index) -> Node:
            partner = flipped ^ index[axis]
            other = replaced(index, axis, plain(where(partner < size, partner, index[axis])))
            precedes = arrays[-1].at(other) < arrays[-1].at(index)
            for key in arrays[-2::-1]:
                theirs, ours = key.at(other), key.at(index)
                precedes = (theirs < ours) | equal(theirs, ours) & precedes
            return where(precedes ^ (partner < index[axis]), array.at(other), array.at(index))

        ends = equal(phase.only, level.only)
        counters = where(ends, level.only + 1, level.only), where(ends, 0, phase.only + 1)
        exchanged = [tabulate(shape, partial(kept, array)) for array in arrays]
        return [*(filled((), counter) for counter in counters), *exchanged], []

    zero, places = filled((), as_node(0)), iota(dtype=graph.INDEX, shape=shape, dimension=axis)
    turns = levels * (levels + 1) // 2
    return scan(compare, [zero, zero, *keys, places], turns, innermost=False)[0][-1]


def _in_order(x: Tensor, order: Tensor, axis: int) -> Tensor:
    """Take a tensor's entries along an axis at the indices in `order`."""
    return tabulate(order.shape, lambda i: x.at(replaced(i, axis, plain(order.at(i)))))


def _sort(*operands: Tensor, dimension: int, num_keys: int) -> list[Tensor]:
    """Sort tensors together along a dimension, stably, by the first `num_keys` of them."""

    def key(x: Node) -> Node:
        """Zeros are equal whatever their sign, and NaN is last."""
        if x.dtype.kind == "f":
            x = where(is_nan(x), np.nan, where(equal(x, 0), 0, x))
        return total_order(x)

    order = _sort_order([each(key, x) for x in operands[:num_keys]], dimension)
    return [_in_order(x, order, dimension) for x in operands]


def _top_k(x: Tensor, *, k: int, axis: int = -1) -> list[Tensor]:
    """Return the `k` largest entries along an axis and their indices, by sorting them all."""
    axis %= len(x.shape)
    graph.current().slow |= x.shape[axis] > _LONGEST_FOR_TOP_K
    order = _sort_order([each(lambda entry: ~total_order(entry), x)], axis)
    first = order.view(replaced(x.shape, axis, k), lambda index: index)
    return [_in_order(x, first, axis), first]


_NAMES = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}

RULES: dict[str, Callable[..., Any]] = {
    **{f"reduce_{name}": partial(_reduce, op) for name, op in _NAMES.items()},
    **{f"reduce_{op}": partial(_reduce, op) for op in ("and", "or", "xor")},
    **{f"cum{name}": partial(_cumulative, op) for name, op in _NAMES.items()},
    **{f"arg{op}": partial(_arg_best, op) for op in ("min", "max")},
    "dot_general": _dot_general,
    "cholesky": _cholesky,
    "sort": _sort,
    "top_k": _top_k,
}

"""Finding reads of neighbouring entries of an input, such as a run's parameters.

The CPU's printer lets each lane load such a *row* in one piece, which is several times faster than
a gather for each entry.
"""

from collections import defaultdict
from typing import NamedTuple

from jaxstop.fused.graph import BOOL, Node

_FEWEST_IN_A_ROW = 3


class RowPosition(NamedTuple):
    """Where one load lies in a span of neighbouring array entries that is read in one piece."""

    row: Node
    """The load of the row's first entry."""
    length: int
    """The number of entries in the row."""
    place: int


def columns(nodes: list[Node], longest: int) -> dict[Node, RowPosition]:
    """Group loads of neighbouring entries, such as x[i], x[i + 1] and x[i + 2], into rows.

    A row spans at most `longest` entries, and can be read in one piece instead of by gathers. The
    result maps each grouped load to its row and its position there.
    """
    by_start: dict[object, dict[Node, int]] = defaultdict(dict)
    for load in nodes:
        if load.op == "load" and load.detail.argument is not None and load.dtype != BOOL:
            terms = _terms(load.args[0])
            varying = sorted(each.number for each in terms if each.op != "constant")
            fixed = sum(int(each.detail) for each in terms if each.op == "constant")
            by_start[load.detail, *varying, fixed // longest][load] = fixed
    found = {}
    for places in by_start.values():
        if len(places) >= _FEWEST_IN_A_ROW:
            first, last = min(places, key=places.__getitem__), max(places.values())
            for load, place in places.items():
                found[load] = RowPosition(first, last - places[first] + 1, place - places[first])
    return found


def _terms(offset: Node) -> list[Node]:
    """List the terms of an array offset that is a nested sum, so (a + b) + 2 gives [a, b, 2]."""
    return [x for arg in offset.args for x in _terms(arg)] if offset.op == "add" else [offset]

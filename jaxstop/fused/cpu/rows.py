"""Reads of neighbouring entries of an input, such as a run's parameters or a stage's features.

Each lane can load its own row in one piece, which is several times faster than a gather an entry.
"""

from collections import defaultdict
from typing import NamedTuple

from jaxstop.fused.graph import BOOL, Node

_FEWEST_IN_A_ROW = 3


class Column(NamedTuple):
    row: Node
    """The load of the row's first entry."""
    length: int
    """Of the row."""
    place: int


def columns(nodes: list[Node], longest: int) -> dict[Node, Column]:
    """The loads that lie in rows of at most that length."""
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
                found[load] = Column(first, last - places[first] + 1, place - places[first])
    return found


def _terms(offset: Node) -> list[Node]:
    return [x for arg in offset.args for x in _terms(arg)] if offset.op == "add" else [offset]

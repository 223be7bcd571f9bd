"""What a vector's lanes are: usually runs, but with few runs, the entries of their long arrays."""

import math
from collections import defaultdict
from typing import NamedTuple

from jaxstop._util.cores import cores
from jaxstop.fused.graph import Axis, Memory, Node
from jaxstop.fused.primitives.reductions import LONGEST_SUM_OF_SINGLES

FEWEST_RUNS_THAT_AGREE = 8
"""Kernels that are laid out for this many runs or more all give the same bits."""
_GAIN_TO_SPREAD = 1.2
_SHORTEST_SPREAD = 16


class Lanes(NamedTuple):
    width: int
    axes: frozenset[Axis] = frozenset()
    """Those that are spread over the lanes. Without any, the runs are."""

    @property
    def runs(self) -> int:
        """How many go through the kernel at once."""
        return 1 if self.axes else self.width

    def turns(self, axis: Axis) -> int:
        return -(-axis.size // self.width) if axis in self.axes else axis.size


def choose_lanes(nodes: list[Node], runs: int, width: int) -> Lanes:
    """Whichever takes fewer instructions on the busiest core.

    Spreading a shorter axis changes how its sums are rounded. Only a handful of runs do that,
    since they would otherwise leave most lanes idle.
    """
    runs_a_core = max(1, -(-runs // cores()))
    by_run = Lanes(min(width, 1 << (runs_a_core - 1).bit_length()))
    shortest = _SHORTEST_SPREAD if runs < FEWEST_RUNS_THAT_AGREE else LONGEST_SUM_OF_SINGLES + 1
    by_entry = Lanes(width, frozenset(a for a in _spreadable(nodes) if a.size >= shortest))
    times = [-(-runs_a_core // x.runs) * _instructions(nodes, x) for x in (by_run, by_entry)]
    return by_entry if by_entry.axes and _GAIN_TO_SPREAD * times[1] < times[0] else by_run


def _spreadable(nodes: list[Node]) -> set[Axis]:
    """Axes that are always outermost, and along which no scatter's updates could collide."""
    outermost = {each.nest[0] for each in nodes if each.nest}
    inner = {axis for each in nodes for axis in each.nest[1:]}
    scattered = {axis for x in nodes if x.op == "write" and x.detail[1] for axis in x.nest}
    return outermost - inner - scattered


def _instructions(nodes: list[Node], lanes: Lanes) -> int:
    def count(node: Node) -> int:
        by_lane = node.op in ("load", "write", "libm")
        turns = (axis.size if by_lane else lanes.turns(axis) for axis in node.nest)
        return node.loop.turns * math.prod(turns)

    return sum(map(count, nodes))


def differing_by_run(nodes: list[Node]) -> set[Node | Memory]:
    """All that the run's number flows into, through arithmetic, carries and memory."""
    flows: dict[Node | Memory, list[Node | Memory]] = defaultdict(list)
    for each in nodes:
        for arg in each.args[:1] if each.op in ("after", "result") else each.args:
            flows[arg].append(each)
        if each.op == "write":
            flows[each].append(each.detail[0])
        elif each.op == "load":
            flows[each.detail].append(each)
    waiting: list[Node | Memory] = [each for each in nodes if each.op == "run"]
    differing = set(waiting)
    while waiting:
        reached = set(flows[waiting.pop()]) - differing
        differing |= reached
        waiting += reached
    return differing

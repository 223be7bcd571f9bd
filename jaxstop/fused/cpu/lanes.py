"""Choosing what a vector's lanes hold: usually runs, but with few runs, their arrays' entries.

An axis whose entries go in the lanes is said to be *spread*. `CpuKernel` makes this choice before
it prints.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from jaxstop._util.cores import cores
from jaxstop.fused.graph import Axis, IndexedArray, Node
from jaxstop.fused.primitives.reductions import LONGEST_SUM_OF_SINGLES

FEWEST_RUNS_THAT_AGREE = 8
"""Kernels that are laid out for this many runs or more all give the same bits."""
_GAIN_TO_SPREAD = 1.2
_SHORTEST_SPREAD = 16


class Lanes(NamedTuple):
    """How a CPU kernel uses SIMD: the number of lanes, and what they hold.

    Each lane holds either a different run, or a different entry of one run's arrays.
    """

    width: int
    axes: frozenset[Axis] = frozenset()
    """The axes that are spread over the lanes. Without any, the runs are."""

    @property
    def runs(self) -> int:
        """The number of runs that go through the kernel at once."""
        return 1 if self.axes else self.width

    def turns(self, axis: Axis) -> int:
        """Count the turns of a loop along an axis, which are fewer if it is spread."""
        return -(-axis.size // self.width) if axis in self.axes else axis.size


def choose_lanes(nodes: list[Node], runs: int, width: int) -> Lanes:
    """Choose whether a CPU kernel is vectorised across runs, or along axes of each run's arrays.

    It compares the instructions that each way would take on the busiest core. Vectorising a short
    axis changes how sums along it are rounded. That is therefore allowed only for a handful of
    runs, which would otherwise leave most lanes idle.
    """
    runs_a_core = max(1, -(-runs // cores()))
    by_run = Lanes(min(width, 1 << (runs_a_core - 1).bit_length()))
    shortest = _SHORTEST_SPREAD if runs < FEWEST_RUNS_THAT_AGREE else LONGEST_SUM_OF_SINGLES + 1
    by_entry = Lanes(width, frozenset(a for a in _spreadable(nodes) if a.size >= shortest))
    times = [-(-runs_a_core // x.runs) * _instructions(nodes, x) for x in (by_run, by_entry)]
    return by_entry if by_entry.axes and _GAIN_TO_SPREAD * times[1] < times[0] else by_run


def _spreadable(nodes: list[Node]) -> set[Axis]:
    """Find the array axes whose loops can be vectorised.

    Such a loop is never nested in another axis's loop, and holds no scatter, whose lanes could
    write to the same entry.
    """
    outermost = {each.nest[0] for each in nodes if each.nest}
    inner = {axis for each in nodes for axis in each.nest[1:]}
    scattered = {axis for x in nodes if x.op == "write" and x.detail[1] for axis in x.nest}
    return outermost - inner - scattered


def _instructions(nodes: list[Node], lanes: Lanes) -> int:
    """Estimate the instructions in one pass through a CPU kernel, vectorised as `lanes` says."""

    def count(node: Node) -> int:
        by_lane = node.op in ("load", "write", "libm")
        turns = (axis.size if by_lane else lanes.turns(axis) for axis in node.nest)
        return node.loop.turns * math.prod(turns)

    return sum(map(count, nodes))


def differing_by_run(nodes: list[Node]) -> set[Node | IndexedArray]:
    """Find the graph's nodes and arrays that can differ between runs, and so must be SIMD vectors.

    Dependence on the run's number is followed through arithmetic, loop-carried values and memory.
    """
    flows: dict[Node | IndexedArray, list[Node | IndexedArray]] = defaultdict(list)
    for each in nodes:
        for arg in each.args[:1] if each.op in ("after", "result") else each.args:
            flows[arg].append(each)
        if each.op == "write":
            flows[each].append(each.detail[0])
        elif each.op == "load":
            flows[each.detail].append(each)
    waiting: list[Node | IndexedArray] = [each for each in nodes if each.op == "run"]
    differing = set(waiting)
    while waiting:
        reached = set(flows[waiting.pop()]) - differing
        differing |= reached
        waiting += reached
    return differing

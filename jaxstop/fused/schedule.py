"""Scheduling a graph: which nodes are needed, and which loops compute them in what order.

The printers follow the result. Each node goes in a nest of loops over exactly its own axes, in the
outermost `Loop` that it can. So whatever does not change is computed once, in front, and one loop
does all the work that it can.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from heapq import heappop, heappush
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from jaxstop.fused.graph import Axis, Loop, Node

# A value that a later loop needs is either kept or computed again, whichever costs less.
_COST_IN_CACHE, _COST_IN_MEMORY = 2, 30  # of keeping one, in operations
_COST_OF_A_CALL = 12


class Nest(NamedTuple):
    """A generated loop over one array axis. Its body is a list of graph nodes and inner loops."""

    axis: Axis
    steps: list["Step"]
    totals: list[Node]
    """The reductions that start in front of it and are complete behind it."""


Step: TypeAlias = Node | Nest


class Schedule(NamedTuple):
    """The order in which a kernel computes its graph's nodes, as steps for each loop body."""

    bodies: dict[Loop, list[Step]]
    """The steps of one turn of each loop."""

    @property
    def outermost(self) -> list[Step]:
        """The steps of a whole run."""
        return next((steps for loop, steps in self.bodies.items() if loop.parent is None), [])


def needed(writes: Iterable[Node]) -> list[Node]:
    """List the graph nodes that a kernel's output `writes` depend on, in order of creation.

    Constants and simple index arithmetic are left out, as they are recomputed wherever they are
    used.
    """
    found = set(waiting := list(writes))
    while waiting:
        for arg in waiting.pop().args:
            if arg not in found and not arg.free:
                found.add(arg)
                waiting.append(arg)
    return _in_order(found)


def schedule(nodes: list[Node], most_cached: int) -> Schedule:
    """Order a graph's nodes for code generation, and group them into nested loops over array axes.

    The body of each scan, while or cond is arranged separately. `most_cached` is how many of a
    run's values fit in fast memory, which guides whether a value is stored or computed again.
    """
    order, by_loop = _Order(nodes, most_cached), defaultdict(list)
    for each in nodes:
        by_loop[each.loop].append(each)
    return Schedule({loop: order.arrange(members, 0) for loop, members in by_loop.items()})


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    """Sort graph nodes by their order of creation, which is a topological order."""
    return sorted(nodes, key=attrgetter("number"))


class _Order:
    """The dependencies between nodes, with the methods that group the nodes into loops."""

    def __init__(self, nodes: list[Node], most_cached: int) -> None:
        self._most_cached = most_cached
        # Between nodes of one loop. An inner loop stands for everything inside it.
        self._needs: dict[Node, set[Node]] = defaultdict(set)
        self._users: dict[Node, set[Node]] = defaultdict(set)
        for each in nodes:
            for arg in each.args:
                user = each
                while user.loop.depth > arg.loop.depth:
                    user = user.loop.node
                if not arg.free and user.loop is arg.loop:
                    self._users[arg].add(user)
                    if user.op != "carry":  # which waits for the turn before
                        self._needs[user].add(arg)

    def arrange(self, nodes: list[Node], depth: int) -> list[Step]:
        """Order into steps the nodes that share their first `depth` axes, whose loops are open."""
        axis = {each: each.nest[depth] if len(each.nest) > depth else None for each in nodes}
        if not any(axis.values()):
            return list(nodes)
        phases: dict[int, dict[Axis | None, list[Node]]] = defaultdict(lambda: {None: []})
        phase = self._phases(axis)
        for each in nodes:
            phases[phase[each]].setdefault(axis[each], []).append(each)
        steps: list[Step] = []
        for number in sorted(phases):
            for along, group in phases[number].items():
                if along is None:
                    steps += group
                    continue
                group = _in_order([*group, *self._computed_again(group, axis, depth)])
                kept = (each for each in group if each.axes[:depth] == each.nest[:depth])
                totals = [each for each in kept if each.op == "reduce" and along not in each.axes]
                steps.append(Nest(along, self.arrange(group, depth + 1), totals))
        return steps

    def _phases(self, axis: dict[Node, Axis | None]) -> dict[Node, int]:
        """Assign each node a phase, so that a loop's results are used only in later phases.

        A phase is its plain nodes, and then one loop for each axis.
        """

        def waits(arg: Node, user: Node) -> bool:
            return axis[arg] is not None and not _in_step(arg, user, axis)

        phase: dict[Node, int] = {}
        for each in axis:
            needs = (arg for arg in self._needs[each] if arg in axis)
            phase[each] = max((phase[arg] + waits(arg, each) for arg in needs), default=0)
        # A value that only its own loop reads moves to the first loop that does read it.
        for each in reversed(axis):
            users = self._users[each]
            if axis[each] and users and all(_in_step(each, user, axis) for user in users):
                phase[each] = min(phase[user] for user in users)
        return phase

    def _computed_again(
        self, group: list[Node], axis: dict[Node, Axis | None], depth: int
    ) -> list[Node]:
        """Choose which values from earlier loops on its axis this loop should compute again.

        It walks back through them, and stops where that and keeping the rest cost least. So a few
        random words are kept, and the many cheap values that follow from them are not.
        """
        kept: list[tuple[int, Node]] = []  # a heap, with the latest node first
        again: list[Node] = []
        seen, users = set(group), group
        entries = operations = 0  # of what is kept, and of what is computed again
        least_cost, best_count = math.inf, 0
        while True:
            for x in {x for y in users for x in self._needs[y] if _in_step(x, y, axis)} - seen:
                seen.add(x)
                heappush(kept, (-x.number, x))
                entries += _size(x.axes[depth:])
            keeping = _COST_IN_CACHE if entries <= self._most_cached else _COST_IN_MEMORY
            if (cost := operations + keeping * entries) < least_cost:
                least_cost, best_count = cost, len(again)
            if not kept or operations >= least_cost:
                return again[:best_count]
            again.append(last := heappop(kept)[1])
            users = [last]
            entries -= _size(last.axes[depth:])
            operations += _size(last.nest[depth:]) * (_COST_OF_A_CALL if last.op == "libm" else 1)


def _size(axes: Iterable[Axis]) -> int:
    """Count the entries of an array over these axes."""
    return math.prod(each.size for each in axes)


def _in_step(arg: Node, user: Node, axis: dict[Node, Axis | None]) -> bool:
    """Tell whether the node `arg` can be passed to `user` within one iteration of a shared loop.

    `axis` gives the array axis that each node is looped over. It must be the same for both, and
    `arg` must have a value at each index along it, which a sum over that axis does not.
    """
    return axis.get(arg) in arg.axes and axis.get(user) == axis[arg]

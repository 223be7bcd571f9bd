"""`Router`: a fitted policy that chooses which stages to run, and whose answer to give.

It is a tree of decision nodes, its `forks`, with one for each sequence of stages that it may have
run. `route_run` and `route_batch` walk that tree live, and this file replays it on a log.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop._util.advice import keywords
from jaxstop.errors import InputError, require_count
from jaxstop.runtime.batch_columns import Features
from jaxstop.runtime.deployed import Deployed, Kind, Seen
from jaxstop.runtime.evidence import Evidence
from jaxstop.runtime.forks import Fork, Reading, Route, follow
from jaxstop.runtime.route_batch import RouteBatch
from jaxstop.runtime.route_run import RouteRun
from jaxstop.runtime.route_table import RouteTable, require_every_stage
from jaxstop.traces.audits import complete_instances
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

MOST_ROUTED_STAGES = 32
_FEWEST_RUNS = 30  # a stage that runs less often gives too few values to profile its features


@dataclass(frozen=True, eq=False)
class Router(Deployed):
    """A fitted policy that chooses which stages to run, and whose answer to return.

    Unlike a `FittedPolicy`, it may skip stages, or return an earlier stage's answer. Get one from
    `fit(traces, route=True)` or `load_policy`, and call `start` once for each instance. Threads may
    share it.

    Args:
        forks: The decision node after each route, that is, each sequence of stages that may run.
        stages: The number of stages to choose among.
        goal: What it was trained for.
        evidence: What was measured of it.
        categories: The labels of each feature that is a category.

    Examples:
        >>> forks = {
        ...     (): Fork((1,)),
        ...     (1,): Fork((2, -1), (Reading(1, "sure"),), weights=(1.0,), bias=(-0.9,)),
        ...     (1, 2): Fork((-2,)),
        ... }
        >>> run = Router(forks, stages=2).start()
        >>> run.observe({"sure": 0.95, "answer": "cat"}, cost=1.0)
        >>> run.next_stage, run.best_stage, run.answer
        (None, 1, 'cat')
    """

    forks: Mapping[Route, Fork] = field(repr=False)
    stages: int
    goal: Mapping[str, Any] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence, repr=False)
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    may_stop_early = True

    def __post_init__(self) -> None:
        require_count("stages", self.stages, most=MOST_ROUTED_STAGES)
        names = self.evidence.get("stage_names") or [""] * self.stages
        if not isinstance(names, list | tuple) or [*map(type, names)] != [str] * self.stages:
            raise InputError(f"The evidence's stage_names must be {self.stages} names.")
        self._check(())
        try:
            self.order  # noqa: B018
        except CycleError:
            raise InputError("Every route must take the stages in one order.") from None

    def start(
        self,
        before: Mapping[str, Any] | None = None,
        *,
        audit: float | None = None,
        rng: Any = None,
    ) -> RouteRun:
        """Begin one instance.

        Args:
            before: The features that are known before any stage.
            audit: The chance that it goes on to the stages that its route left out. With any number
                here, 0 too, the run keeps its `rows` for your log.
            rng: For that draw, such as a NumPy generator. By default it is the system's.

        Returns:
            A run, whose `next_stage` says where to start.
        """
        return RouteRun(self, before, audit, rng)

    def start_batch(
        self,
        size: int,
        before: Features | None = None,
        *,
        audit: float | None = None,
        rng: Any = None,
    ) -> RouteBatch:
        """Begin many instances that go through the stages together.

        Args:
            size: The number of instances.
            before: The features that are known before any stage, for all or for each.
            audit: The chance that each goes on to the stages that its route left out. With any
                number here, 0 too, the batch keeps its `rows` for your log.
            rng: For those draws, such as a NumPy generator.

        Returns:
            A batch, whose `next_stage` and `running` say what to run first.
        """
        return RouteBatch(self, size, before, audit, rng)

    def act(self, route: Route, seen: Mapping[Any, float]) -> int:
        """Return the action after this `route`: s to run stage s, or −s to give its answer."""
        fork = self.forks[route]
        return fork.act([seen[reading] for reading in fork.readings])

    @cached_property
    def readings(self) -> list[Reading]:
        """Every input that any of its decision nodes reads, in sorted order."""
        return sorted({reading for fork in self.forks.values() for reading in fork.readings})

    @cached_property
    def needs(self) -> list[list[str]]:
        """The features that it must be given: first before any stage, and then for each stage."""
        needs: list[set[str]] = [set() for _ in range(self.stages + 1)]
        for stage, name, earlier in self.readings:
            for each in (stage, earlier) if earlier else (stage,):
                needs[each].add(name)
        return [sorted(names - {"cost"}) for names in needs]

    @property
    def before(self) -> tuple[str, ...]:
        """The names of the features that it reads before any stage."""
        return tuple(self.needs[0])

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features that it reads from at least one stage."""
        return tuple(sorted({name for names in self.needs[1:] for name in names}))

    @property
    def adapts(self) -> bool:
        return bool(self.readings)

    @property
    def kind(self) -> Kind:
        return "route"

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in (*self.before, *self.features) if name != "answer")

    @cached_property
    def order(self) -> list[int]:
        """An order of the stages that every route follows, so that a batch runs each once."""
        sorter: TopologicalSorter[int] = TopologicalSorter()
        for route in self.forks:
            for earlier, later in pairwise((0, *route)):
                sorter.add(later, earlier)
        return list(sorter.static_order())[1:]

    def in_words(self) -> str:
        """Describe what it does, in a sentence or a few."""
        if any(fork.basis is not None for fork in self.forks.values()):
            firsts = " or ".join(map(self.name_of, sorted(self.forks[()].actions)))
            return (
                f"Start with {firsts}. After each stage, run the one or give the answer that a "
                "regression predicts is worth most."
            )
        route, sentences = self.forks[()].actions[:1], []
        while (fork := self.forks[route]).readings:
            side = "above" if fork.weights[0] > 0 else "below"
            sentences.append(
                f"Unless {fork.readings[0].name!r} is {side} "
                f"{-fork.bias[0] / fork.weights[0]:.7g}, go on to {self.name_of(fork.actions[0])}."
            )
            route = (*route, fork.actions[0])
        return " ".join(
            [f"Run {self.name_of(route[0])}{'' if sentences else ' alone'}.", *sentences]
        )

    def reference_in_words(self) -> str:
        return f"{self.name_of(self.evidence['against']['stage'])} alone"

    def usage(self) -> str:
        before, features = (
            ", ".join(f"{name!r}: ..." for name in names) for names in (self.before, self.features)
        )
        return (
            f"run = start({{{before}}})\nwhile run.next_stage is not None:\n"
            f"    run.observe({{{features}}}, cost=...)\nrun.best_stage"
        )

    def replayable(self, traces: Traces) -> Traces:
        require_every_stage(complete := complete_instances(traces), self.stages)
        return complete

    def replay(self, traces: Traces) -> Outcomes:
        return Outcomes.routed(traces, *self.routes_taken(traces))

    def routes_taken(self, traces: Traces) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
        """Give a mask of [instances, stages] that are run, and the stage that answers for each."""
        require_every_stage(traces, self.stages)
        names = self.evidence.get("stage_names", ())
        own, logged = ([name.casefold() for name in x] for x in (names, traces.stage_names))
        if own and logged and own != logged:
            raise InputError(
                f"The router numbers the stages otherwise. Give {keywords(stages=list(names))}"
            )
        table = RouteTable(traces, self.categories)
        return follow(self.forks, table, table.shape)

    def features_seen(self, traces: Traces) -> Iterator[Seen]:
        """Give each feature's values stage by stage, as a router's stages are unlike."""
        table, ran = RouteTable(traces, self.categories), self.routes_taken(traces)[0]
        for reading in self.readings:
            ran_it = np.flatnonzero(ran[:, reading.stage - 1] | (reading.stage == 0))
            if len(ran_it) >= _FEWEST_RUNS and not reading.earlier:
                place = f" at stage {reading.stage}" * bool(reading.stage)
                yield Seen(reading.name + place, table(reading)[ran_it], ran_it)

    def _check(self, route: Route) -> None:
        """Check that, from this `route` on, each action has a node and uses only stages run."""
        fork = self.forks[route]
        read = {stage for reading in fork.readings for stage in (reading.stage, reading.earlier)}
        answered = {-action for action in fork.actions if action < 0}
        if not (fork.actions and read <= {0, *route} and answered <= set(route)):
            raise InputError(f"After the stages {list(route)}, it uses one that has not run.")
        for action in fork.actions:
            if action >= 0:
                require_count("A stage", action, most=self.stages)
                self._check((*route, action))

"""`Search`: the loop of a search, a round at a time.

A batch of trials of one shape is proposed, and goes up the rungs. Then the contenders are raced on
more seeds, and the next batch is wider. What comes next depends only on the seed, the rounds so far
and the size of the machine.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxstop._util.backend import backend
from jaxstop.engine.devices import least_of_hosts
from jaxstop.sweep.runs.checkpoint import pack, unpack
from jaxstop.sweep.runs.one_run import CURVE_POINTS, Trained, curve_steps
from jaxstop.sweep.runs.runner import Runner
from jaxstop.sweep.search import halving, sampler, shapes
from jaxstop.sweep.search.journal import Position
from jaxstop.sweep.search.space import Points, Space
from jaxstop.sweep.search.trials import NO_RUNS, Numbers, Round, Trials, joined
from jaxstop.sweep.spec.records import Tune
from jaxstop.sweep.study import Study

_FEWEST_RUNS = 32
_TRIALS_BETWEEN_RACES = 16
_FINALISTS = 6


class Search:
    """A search's trials so far, and the training that extends them.

    Args:
        study: Its spec and data.
        most_trials: How many trials it may have in all.
        seed: The seed for the proposals.
        on_the_way: Called between stretches of training. It may raise, which abandons the round.
    """

    def __init__(
        self,
        study: Study,
        most_trials: int,
        seed: int,
        on_the_way: Callable[[], object] = lambda: None,
    ) -> None:
        self.study, self.space, self.on_the_way = study, Space(study.specs), on_the_way
        self.options: Tune = study.spec.part("tune", study.spec.fixed)
        self.trials, self.position = Trials(self.space, self.options.rungs), Position()
        self._most_trials, self._seed, self._seeds = most_trials, seed, np.array(study.spec.seeds)
        devices = jax.device_count() if backend().has_own_memory else jax.process_count()
        self._narrowest = devices * least_of_hosts(backend().narrowest_batch)
        self._widest = self._narrowest * self.options.factor ** min(self.options.rungs - 1, 2)

    def add(self, round: Round, position: Position) -> None:
        """Take in a round that was trained before."""
        self.trials.add(round)
        self.position = position

    def rounds(self) -> Iterator[tuple[Round, Position]]:
        """Train until the trials or the space are used up, or the target is reached.

        It yields each round as it ends, with the position after it.
        """
        while not len(self.trials.reaching(self.options.target)):
            self.on_the_way()
            if len(self.position.waiting):
                round = self._climb(self.trials.points[:0], np.zeros(0, bool))
            elif self.position.heats or self._is_race_due():
                round = self._race()
            elif proposed := self._propose():
                round = self._climb(*proposed)
            elif self.position.unraced:
                round = self._race()
            else:
                return
            yield round, self.position

    def finalists(self) -> Numbers:
        """Return the winner so far, and then its runners-up. One that met the target has none."""
        trials = self.trials
        if len(found := trials.reaching(self.options.target)):
            return found
        found = trials.finalists(_FINALISTS)
        return found if trials.is_complete[found].all() else found[:1]

    def further_seeds(self, places: np.ndarray) -> np.ndarray:
        """Return the seeds at these places in an endless list of those that the spec lacks."""
        taken = np.sort(self._seeds)
        return places + np.searchsorted(taken - np.arange(len(taken)), places, side="right")

    def train(
        self, points: Points, seeds: np.ndarray, first: int, last: int, states: Any = None
    ) -> Trained:
        """Train a run for each point and seed, all of one shape, from step `first` to `last`.

        A run with fewer steps of its own ends there.
        """
        runner, numbers = self._runner(points[0]), self.space.traced(points)
        steps = curve_steps(first, min(last, self._own_steps(points).max()))
        return runner(numbers, seeds, steps, states, on_the_way=lambda *_: self.on_the_way())

    def rung_ends(self, point: Points) -> list[int]:
        """List the steps at which the rungs of a point's shape end."""
        recipe = shapes.longest(self.study.recipe(self.space.configuration(point)))
        return halving.rung_ends(recipe.settings["optimizer.steps"], self.options)

    def _own_steps(self, points: Points) -> np.ndarray:
        """Count the steps that each of some points of one shape is given."""
        padded = self.space.traced(points).get("optimizer.steps")
        return np.full(len(points), self.rung_ends(points[0])[-1]) if padded is None else padded

    def by_shape(self, trials: Numbers) -> list[Numbers]:
        """Group trials by the compilation that they share."""
        groups = defaultdict(list)
        for trial in trials:
            groups[self.space.shape_of(self.trials.points[trial])].append(trial)
        return list(map(np.array, groups.values()))

    def _is_race_due(self) -> bool:
        """Tell whether enough trials are new since the last race, or the best of all is."""
        raced = self.trials.count - (unraced := self.position.unraced)
        return unraced >= _TRIALS_BETWEEN_RACES or bool(
            raced and (self.trials.best(1) >= raced).any()
        )

    def _runner(self, point: Points) -> Runner:
        """Return the runner of a point's shape, which is compiled on first use."""
        runner = self.study.runner(self.space.configuration(point))
        if runner.compiled is None:
            width = min(self._narrowest, max(self._most_trials * len(self._seeds), _FEWEST_RUNS))
            pause = self.rung_ends(point)[0]
            runner.compile(width, self.study.memory, available=self._widest, first_pause=pause)
        return runner

    def _propose(self) -> tuple[Points, np.ndarray] | None:
        """Propose the next batch as `sampler.propose` does, or None if the search has no more."""
        trials = self.trials
        if (left := self._most_trials - trials.count) <= 0:
            return None
        rng = np.random.default_rng([self._seed, trials.count])
        usual_trials = min(self._most_trials, Tune().trials)
        may_open = len(trials.shapes) < shapes.shapes_to_open(max(trials.count, usual_trials))
        for shape in shapes.shapes_in_order(self.study, trials, may_open, rng):
            count = min(self.options.batch or self._width(), left)
            if self.space.in_shape.any() and self.space.shape_of(shape) not in trials.shapes:
                count = min(count, math.ceil(math.sqrt(usual_trials)))  # leaving some for the rest
            points, is_uniform = sampler.propose(trials, shape, count, rng)
            if len(points):
                return points, is_uniform
        return None

    def _width(self) -> int:
        """Choose how many trials the next batch has: at first enough for the machine, then more.

        The first is at most a quarter of the search, or the sampler would have nothing to steer.
        """
        seeds = len(self._seeds)
        first = max(min(self._narrowest // seeds, self._most_trials // 4), _FEWEST_RUNS // seeds, 4)
        widest = max(self._widest // seeds, self.options.factor ** (self.options.rungs - 1), first)
        return min(max(first, self.trials.count // 2 // first * first), widest)

    def _climb(self, new: Points, is_uniform: np.ndarray) -> Round:
        """Train new trials, or else those that are waiting, to the end of their next rung."""
        trials, seeds = self.trials, len(self._seeds)
        batch, rung, packed, unraced, _ = self.position
        points, states, curves = trials.points[batch], None, None
        if len(new):
            batch, rung, points = trials.count + np.arange(len(new)), 0, new
        else:
            blank = self._runner(points[0]).blank_states(runs := len(batch) * seeds)
            states, curves = unpack(packed, (blank, np.zeros((runs, CURVE_POINTS), np.float32)))
        points, seed = points.repeat(seeds, axis=0), np.tile(self._seeds, len(batch))
        first, last = [0, *self.rung_ends(points[0])][rung : rung + 2]
        trained = self.train(points, seed, first, last, states)

        steps = np.minimum(own_steps := self._own_steps(points), last)
        curves = _whole_curves(curves, first, trained.curve, steps)
        these = batch.repeat(seeds), seed, np.full(len(seed), rung), steps, steps == own_steps
        trials.add(round := Round(new, is_uniform, *these, *_results(trained, curves)))

        free = min(self._runner(points[0]).runs_at_once, self._most_trials * seeds // 8)
        lanes = max(free // seeds, 1)
        waiting = halving.promoted(trials, batch, rung, self.options.factor, lanes)
        goes_on = np.isin(batch, waiting).repeat(seeds)
        packed = pack(jax.tree.map(lambda leaf: leaf[goes_on], (trained.state, curves)))
        self.position = Position(waiting, rung + 1, packed, unraced + len(new))
        return round

    def _race(self) -> Round:
        """Run a race's next heat: train its trials from the start, on seeds that they lack."""
        trials, heats = self.trials, self.position.heats
        runs = max(min(self._narrowest, self._most_trials // 8), _FEWEST_RUNS)
        contenders, each = halving.heat(trials, heats, runs)
        parts = [NO_RUNS._replace(points=trials.points[:0])]
        for group in self.by_shape(contenders):
            places = trials.raced_seeds(group)[:, None] + np.arange(each)
            trial, seed = group.repeat(each), self.further_seeds(places.ravel())
            trained = self.train(
                trials.points[trial], seed, 0, (steps := trials.steps[trial]).max()
            )
            these = trial, seed, np.full(len(trial), self.options.rungs), steps, steps > 0
            results = _results(trained, _whole_curves(None, 0, trained.curve, steps))
            parts.append(Round(*parts[0][:2], *these, *results))
        position = self.position._replace(heats=heats + 1) if len(contenders) else Position()
        self.add(round := joined(parts), position)
        return round


def _results(
    trained: Trained, curves: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return a `Round`'s sizes, scores, curves and params."""
    sizes = np.full(len(curves), trained.params.shape[1])
    return sizes, trained.scores, curves, trained.params.ravel()


def _whole_curves(
    before: np.ndarray | None, first: int, since: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Join runs' learning curves from before and since step `first`, as curves to their `steps`.

    The values are taken as level within each old span, and are averaged over each new one.
    """
    edges, values = curve_steps(first, steps.max()), since
    if before is not None:
        edges, values = np.r_[curve_steps(0, first), edges[1:]], np.c_[before, since]
    values = np.nan_to_num(values)  # an empty span has none
    sums = np.pad((values * np.diff(edges)).cumsum(axis=1), [(0, 0), (1, 0)])
    wanted = curve_steps(0, steps).T
    span = (np.searchsorted(edges, wanted) - 1).clip(0)
    within = np.take_along_axis(values, span, 1) * (wanted - edges[span])
    totals, sizes = np.diff(np.take_along_axis(sums, span, 1) + within), np.diff(wanted)
    return (totals / np.where(sizes, sizes, np.nan)).astype(np.float32)

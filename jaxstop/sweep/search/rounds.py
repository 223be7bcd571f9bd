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
from jaxstop.sweep.runs.one_run import Trained, curve_steps
from jaxstop.sweep.runs.runner import Runner
from jaxstop.sweep.search import halving, sampler, shapes
from jaxstop.sweep.search.journal import Position
from jaxstop.sweep.search.space import Points, Space
from jaxstop.sweep.search.trials import Numbers, Round, Trials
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
        self.study, self.space, self.on_the_way = study, Space(study.spec), on_the_way
        self.options: Tune = study.spec.part("tune", study.spec.fixed)
        self.ends = halving.rung_ends(study.spec.ends("optimizer.steps")[1], self.options)
        self.trials, self.position = Trials(self.space, self.ends), Position()
        self._most_trials, self._seed, self._seeds = most_trials, seed, np.array(study.spec.seeds)
        devices = jax.device_count() if backend().has_own_memory else jax.process_count()
        self._narrowest = devices * least_of_hosts(backend().narrowest_batch)
        self._widest = self._narrowest * self.options.factor ** min(len(self.ends) - 1, 2)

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
        runner = self._runner(points[0])
        numbers = {key: self.space.numbers(key, points) for key in self.study.spec.traced}
        steps = curve_steps(first, min(last, self.space.numbers("optimizer.steps", points).max()))
        return runner(numbers, seeds, steps, states, on_the_way=lambda *_: self.on_the_way())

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
            runner.compile(
                width, self.study.memory, available=self._widest, first_pause=self.ends[0]
            )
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
        widest = max(self._widest // seeds, self.options.factor ** (len(self.ends) - 1), first)
        return min(max(first, self.trials.count // 2 // first * first), widest)

    def _climb(self, new: Points, is_uniform: np.ndarray) -> Round:
        """Train new trials, or else those that are waiting, to the end of their next rung."""
        trials, seeds = self.trials, len(self._seeds)
        batch, rung, packed, unraced, _ = self.position
        points, states = trials.points[batch], None
        if len(new):
            batch, rung, points = trials.count + np.arange(len(new)), 0, new
        else:
            states = unpack(packed, self._runner(points[0]).blank_states(len(batch) * seeds))
        points, seed = points.repeat(seeds, axis=0), np.tile(self._seeds, len(batch))
        trained = self.train(
            points, seed, self.ends[rung - 1] if rung else 0, self.ends[rung], states
        )

        own_steps = self.space.numbers("optimizer.steps", points)
        steps = np.minimum(own_steps, self.ends[rung])
        # Only a complete trial can win, or the best of a rung if the search ends there.
        means = trained.scores[:, 0].reshape(-1, seeds).mean(axis=1, dtype=np.float64)
        is_best = np.arange(len(batch)) == np.nan_to_num(means, nan=-np.inf).argmax()
        kept = (steps == own_steps) | is_best.repeat(seeds)
        runs = batch.repeat(seeds), seed, np.full(len(seed), rung), steps
        round = Round(new, is_uniform, *runs, *_results(trained, kept))
        trials.add(round)

        free = min(self._runner(points[0]).runs_at_once, self._most_trials * seeds // 8)
        lanes = max(free // seeds, 1)
        waiting = halving.promoted(trials, batch, rung, self.options.factor, lanes)
        goes_on = np.isin(batch, waiting).repeat(seeds)
        packed = pack(jax.tree.map(lambda leaf: leaf[goes_on], trained.state))
        self.position = Position(waiting, rung + 1, packed, unraced + len(new))
        return round

    def _race(self) -> Round:
        """Run a race's next heat: train its trials from the start, on seeds that they lack."""
        trials, heats = self.trials, self.position.heats
        runs = max(min(self._narrowest, self._most_trials // 8), _FEWEST_RUNS)
        contenders, each = halving.heat(trials, heats, runs)
        none = np.zeros(0, int)
        parts: list[Any] = [(*[none] * 5, np.zeros((0, 3), np.float32), np.zeros(0, np.float32))]
        for group in self.by_shape(contenders):
            seed = self.further_seeds(
                (trials.raced_seeds(group)[:, None] + np.arange(each)).ravel()
            )
            trial = group.repeat(each)
            trained = self.train(trials.points[trial], seed, 0, self.ends[-1])
            runs = trial, seed, np.full(len(trial), len(self.ends)), trials.steps[trial]
            parts.append((*runs, *_results(trained, np.ones(len(trial), bool))))
        columns = map(np.concatenate, zip(*parts, strict=True))
        position = self.position._replace(heats=heats + 1) if len(contenders) else Position()
        self.add(round := Round(trials.points[:0], np.zeros(0, bool), *columns), position)
        return round


def _results(trained: Trained, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a `Round`'s sizes, scores and params, with the parameters of the `kept` runs alone."""
    return kept * trained.params.shape[1], trained.scores, trained.params[kept].ravel()

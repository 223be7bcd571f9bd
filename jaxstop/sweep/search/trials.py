"""`Trials`: what a search knows of every trial, as arrays that each `Round` adds to."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.sweep.runs.one_run import CURVE_POINTS
from jaxstop.sweep.search.space import Points, Space
from jaxstop.sweep.spec.records import MOST_TRIALS

Numbers = NDArray[np.intp]
"""The numbers of some trials."""

TRUSTED_SEEDS = 12
"""With fewer, a trial's lead may be luck, and it cannot win against one that has more."""


class Round(NamedTuple):
    """The record of some training: the trials that began in it, and the results of its runs."""

    points: Points
    """[new trials, settings]"""
    is_uniform: NDArray[np.bool_]
    """[new trials]: whether each was drawn with no regard to the scores."""
    trial: Numbers
    """[runs], as are the next five."""
    seed: np.ndarray
    rung: np.ndarray
    """From 0. A race, on further seeds, counts as the rung after all the others."""
    steps: np.ndarray
    is_last: NDArray[np.bool_]
    """Whether each has had all its steps."""
    sizes: np.ndarray
    """How many of `params` are each run's. An older study kept none of a pruned trial."""
    scores: np.ndarray
    """[runs, 3]: the objective, the reward and the time."""
    curve: np.ndarray
    """[runs, points]: the learning curve, from the first step."""
    params: np.ndarray
    """The parameters, flattened and end to end."""


NO_RUNS = Round(
    points=np.zeros((0, 0)),
    is_uniform=np.zeros(0, bool),
    trial=np.zeros(0, np.intp),
    seed=np.zeros(0, np.intp),
    rung=np.zeros(0, np.intp),
    steps=np.zeros(0, np.intp),
    is_last=np.zeros(0, bool),
    sizes=np.zeros(0, np.intp),
    scores=np.zeros((0, 3), np.float32),
    curve=np.zeros((0, CURVE_POINTS), np.float32),
    params=np.zeros(0, np.float32),
)


def joined(rounds: Iterable[Round]) -> Round:
    """Put rounds together as one."""
    return Round(*map(np.concatenate, zip(*rounds, strict=True)))


class Trials:
    """The points and scores of a search's trials. Each array has room for the most there can be.

    A trial is *complete* once it has had all its steps. Its score is its mean over its seeds at the
    last rung that it reached, or NaN if any of them diverged.
    """

    def __init__(self, space: Space, rungs: int) -> None:
        """Begin with no trials, for a search of up to so many rungs."""
        self.space, self.count, self.runs = space, 0, 0
        self.points = np.zeros((MOST_TRIALS, len(space.keys)))
        self.is_uniform = np.zeros(MOST_TRIALS, bool)
        self.is_complete = np.zeros(MOST_TRIALS, bool)
        self.steps = np.zeros(MOST_TRIALS, int)
        self.score = np.zeros(MOST_TRIALS)
        self.seeds = np.zeros(MOST_TRIALS, int)
        """How many seeds each score is the mean of."""
        self.seen: set[bytes] = set()
        self.shapes: dict[bytes, Points] = {}
        """The first point of each shape, by its key."""
        self._steps_of_params = np.zeros(MOST_TRIALS, int)
        self._squares = np.zeros(MOST_TRIALS)
        self._totals = np.zeros((MOST_TRIALS, rungs + 1))
        self._counts, self._steps_at = np.zeros((2, MOST_TRIALS, rungs + 1), np.int32)

    def add(self, round: Round) -> None:
        """Take in a round's new trials and its scores."""
        new = slice(self.count, self.count + len(round.points))
        self.points[new], self.is_uniform[new] = round.points, round.is_uniform
        self.count, self.runs = new.stop, self.runs + len(round.trial)
        self.seen.update(point.tobytes() for point in round.points)
        for point in round.points if self.space.in_shape.any() else round.points[:1]:
            self.shapes.setdefault(self.space.shape_of(point), point)

        trial, objective = round.trial, round.scores[:, 0].astype(np.float64)
        np.add.at(self._totals, (trial, round.rung), objective)
        np.add.at(self._counts, (trial, round.rung), 1)
        np.maximum.at(self.steps, trial, round.steps)
        np.maximum.at(self._steps_of_params, trial, np.where(round.sizes, round.steps, 0))
        self._steps_at[trial, round.rung] = round.steps
        self.is_complete[trial[is_last := round.is_last]] = True
        squares = np.where(round.seed < 0, np.nan, objective**2)  # an older study has only means
        np.add.at(self._squares, trial[is_last], squares[is_last])

        these = np.unique(trial)
        rung = self._counts.shape[1] - 2 - (self._counts[these, -2::-1] > 0).argmax(axis=1)
        self.seeds[these] = self._counts[these, rung] + self._counts[these, -1]
        total = self._totals[these, rung] + self._totals[these, -1]
        self.score[these] = total / self.seeds[these]

    def at_rung(self, trials: Numbers, rung: int) -> np.ndarray:
        """Return the scores that trials had at a rung, or NaN for those that did not reach it."""
        counts = self._counts[trials, rung]
        return self._totals[trials, rung] / np.where(counts, counts, np.nan)

    def curves(self, trials: Numbers) -> Iterator[dict[int, float]]:
        """Yield each trial's scores by step, on the spec's own seeds, at the rungs it reached."""
        scores = self._totals[trials, :-1] / np.maximum(self._counts[trials, :-1], 1)
        for steps, row in zip(self._steps_at[trials, :-1].tolist(), scores.tolist(), strict=True):
            yield {step: score for step, score in zip(steps, row, strict=True) if step}

    def raced_seeds(self, trials: Numbers) -> np.ndarray:
        """Count the seeds that trials have had in races."""
        return self._counts[trials, -1]

    def complete(self) -> Numbers:
        """List the trials that have had all their steps, and have not diverged."""
        trials = np.flatnonzero(self.is_complete[: self.count])
        return trials[~np.isnan(self.score[trials])]

    def noise(self) -> float:
        """Estimate how much the seed sways a leading trial's score, as a standard deviation.

        It is the median over the best trials that have several seeds, and infinite if none has.
        """
        trials = self.complete()
        has_spread = (self.seeds[trials] > 1) & ~np.isnan(self._squares[trials])
        if not len(trials := self.by_score(trials[has_spread], 16)):
            return np.inf
        seeds, mean = self.seeds[trials], self.score[trials]
        variance = (self._squares[trials] - seeds * mean**2) / (seeds - 1)
        return float(np.sqrt(np.median(variance.clip(0))))

    def by_score(self, trials: Numbers, most: int) -> Numbers:
        """Return the `most` best of these trials, the best first, and the earliest of equals."""
        if len(trials) > most:
            least = np.partition(self.score[trials], -most)[-most]
            trials = trials[self.score[trials] >= least]
        return trials[np.argsort(-self.score[trials], kind="stable")[:most]]

    def best(self, most: int) -> Numbers:
        """Return the best trials: those that are complete, or else those that trained longest."""
        if not len(trials := self.complete()):
            trials = np.flatnonzero(~np.isnan(self.score[: self.count]))
            trials = trials[self.steps[trials] == self.steps[trials].max(initial=0)]
        return self.by_score(trials, most)

    def finalists(self, most: int) -> Numbers:
        """Return the trials with the best claims to win, in order: `best`, but with no lucky ones.

        Those with too few seeds to be trusted come after the rest.
        """
        trials = self.complete()
        if not len(trials := trials[self.has_params(trials)]):
            return (best := self.best(most))[self.has_params(best)]
        return self.by_claim(trials, most)

    def by_claim(self, trials: Numbers, most: int) -> Numbers:
        """Order some complete trials as `finalists` does."""
        enough = np.minimum(self.seeds[trials], TRUSTED_SEEDS)
        tiers = (self.by_score(trials[enough == x], most) for x in np.unique(enough)[::-1])
        return np.concatenate(list(tiers))[:most]

    def best_of_each_variant(self) -> list[tuple[str, str, int]]:
        """List each variant's section and name, and its best complete trial, if it has one."""
        trials, found = self.complete(), []
        for place, key in enumerate(self.space.variant_keys):
            for code, name in enumerate(self.space.grids[key]):
                if len(these := trials[self.points[trials, place] == code]):
                    found.append((key.partition(".")[0], name, int(self.by_claim(these, 1)[0])))
        return found

    def has_untested_variant(self, point: Points) -> bool:
        """Tell whether any of a point's variants has no complete trial."""
        variants = len(self.space.variant_keys)
        same = self.points[self.complete(), :variants] == point[:variants] if variants else [[]]
        return not np.any(same, axis=0).all()

    def reaching(self, target: float | None) -> Numbers:
        """Return the best trial whose score has reached `target`, as a list of one or none."""
        if target is None:
            return np.zeros(0, np.intp)
        trials = np.flatnonzero(self.score[: self.count] >= target)
        return self.by_score(trials[self.has_params(trials)], 1)

    def has_params(self, trials: Numbers) -> NDArray[np.bool_]:
        """Tell for each trial whether its parameters were kept at its latest step."""
        return self._steps_of_params[trials] == self.steps[trials]

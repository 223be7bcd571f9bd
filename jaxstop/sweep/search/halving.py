"""Which trials deserve more training: more steps by successive halving, or more seeds in a race.

Training is divided into *rungs*, each ending at `factor` times the steps of the last. A vector of
runs takes no longer than one run, so any spare lanes go to the trials that just missed.
"""

import math

import numpy as np

from jaxstop.sweep.search.trials import TRUSTED_SEEDS, Numbers, Trials
from jaxstop.sweep.spec.records import Tune

_RIVALS = 256
"""A small batch is ranked among this many of the latest trials."""
_LEADERS = 5
_ONE_SPARED_IN = 32
_MOST_SEEDS = 32
_ERRORS_APART = 2.0
_FIRST_SEEDS = 4


def rung_ends(steps: int, options: Tune) -> list[int]:
    """List the step at which each rung ends, for a shape whose longest trial has these steps."""
    return sorted({math.ceil(steps / options.factor**rung) for rung in range(options.rungs)})


def promoted(trials: Trials, batch: Numbers, rung: int, factor: int, lanes: int) -> Numbers:
    """Choose those of a batch that go on from a rung, in multiples of `lanes` trials if it can.

    They are the best 1/factor. Slow starters have two ways through: a few trials are spared
    whatever they score, and so is any that is not behind where one of the leaders was at this rung.
    Every variant gets a trial to the end, so that it can be compared.
    """
    batch = batch[~trials.is_complete[batch] & ~np.isnan(trials.score[batch])]
    if not len(batch):
        return batch
    latest = np.arange(min(batch[0], max(trials.count - _RIVALS, 0)), trials.count)
    rivals = np.sort((scores := trials.at_rung(latest, rung))[~np.isnan(scores)])[::-1]
    bar = rivals[min(max(math.ceil(len(rivals) / factor), lanes), len(rivals)) - 1]
    score = trials.score[batch]
    # Ties are common early on, and must not all get through.
    places = int(np.sum(score > bar)) + min(int(np.sum(score == bar)), lanes)
    leaders = trials.at_rung(trials.by_score(trials.complete(), _LEADERS), rung)
    places = max(places, int(np.sum(score >= np.fmin.reduce(leaders, initial=np.inf))))
    is_spared = batch % _ONE_SPARED_IN == _ONE_SPARED_IN - 1
    places = max(places, is_spared.sum() + trials.has_untested_variant(trials.points[batch[0]]))
    order = np.lexsort((-score, ~is_spared))
    return np.sort(batch[order[: places + -places % lanes]])


def heat(trials: Trials, number: int, runs: int) -> tuple[Numbers, int]:
    """Choose the trials for one heat of a race, and how many more seeds each gets.

    A race is successive halving over seeds. Its first heat, `number` 0, takes the leader and the
    best that may be as good, for about so many `runs`. Later heats take half as many of those for
    twice the seeds, until the best of them has enough to be trusted. No trials means that the race
    is over, or that the leader stands clear.
    """
    seeds = min(_FIRST_SEEDS << number, _MOST_SEEDS // 2)
    field, noise = trials.complete(), trials.noise()
    if len(field) < 2:
        return field[:0], seeds
    leader = trials.finalists(1)
    if number:
        field = field[trials.raced_seeds(field) > 0]
        if (trials.seeds[trials.by_score(field, 1)] >= TRUSTED_SEEDS).all():
            return field[:0], seeds
    others = field[(trials.seeds[field] < _MOST_SEEDS) & (field != leader)]
    error = noise * np.sqrt(1 / trials.seeds[others] + 1 / trials.seeds[leader])
    close = others[trials.score[others] + _ERRORS_APART * error > trials.score[leader]]
    if not len(close):
        return close, seeds
    leader = leader[trials.seeds[leader] < _MOST_SEEDS]
    close = trials.by_score(close, max(runs // seeds, 2) - len(leader))
    return np.sort(np.concatenate([leader, close])), seeds

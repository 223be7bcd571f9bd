"""The mode for a majority vote whose samples are asked for in waves.

Each request pays for its prompt again, so the schedule of waves matters as much as the stopping
rule. A family here is a stopping family with one schedule, so one selection chooses both.
"""

from collections.abc import Iterator

import numpy as np

from jaxstop.errors import InputError
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.families.fixed import FIXED
from jaxstop.fitting.families.per_stage import PER_STAGE
from jaxstop.fitting.families.threshold import THRESHOLD
from jaxstop.fitting.families.waves import (
    ONE_REQUEST,
    InWaves,
    WaveCandidate,
    Waves,
    in_words,
    request_sizes,
    wave_sizes,
)
from jaxstop.fitting.modes.base import ModeOptions
from jaxstop.fitting.modes.stop import StopMode
from jaxstop.runtime import FittedPolicy
from jaxstop.traces.table import Traces
from jaxstop.traces.waves import in_waves, request_cost_of, waves_of

_FIRST_WAVES = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_MOST_FIRST_WAVES = 6
_MOST_WAVES = 40


class VoteMode(StopMode):
    """Fits a `FittedPolicy` with `waves`, which is measured against one request for all samples."""

    def __init__(self, log: Traces, options: ModeOptions) -> None:
        super().__init__(log, options)
        table, adaptive = self.complete, [each for each in self.families if each is not FIXED]
        if table.second_cost is not None:
            raise InputError(
                f"{table.source}: the second cost of other waves than these is not known. Leave "
                "out `second_cost`. To bound the wait, give `round_trips`."
            )
        usual, schedules = self.schedules(options.round_trips)
        is_choosing = table.wave_sizes is None or len(schedules) > 1
        if is_choosing and options.families is None and not options.history:
            adaptive = [THRESHOLD, PER_STAGE]  # as each is trained for every schedule

        def scheduled(family: Family, waves: Waves) -> Family:
            short, words = self.schedule_in_words(waves)
            name = family.name if waves == usual else f"{family.name} {short}"
            return InWaves(family, waves, name, f"{family.words}, {words}")

        in_several = [scheduled(x, waves) for waves in schedules if waves[1:] for x in adaptive]
        self.families = (ONE_REQUEST, *in_several)
        self.pilot = self.tuned = scheduled(THRESHOLD, usual)
        self.baselines = ONE_REQUEST, self.tuned
        self.fallback = WaveCandidate.one_request(request_sizes(table)[-1])

    def schedules(self, round_trips: int | None) -> tuple[Waves, list[Waves]]:
        """Give the schedule that one would choose by hand, and all that are to be tried."""
        request_cost_of(self.complete)
        return _schedules_to_try(self.complete, round_trips)

    def schedule_in_words(self, waves: Waves) -> tuple[str, str]:
        """Write a schedule for a family's name, and for a report."""
        return in_words(waves), f"in waves of {in_words(waves)}"

    @staticmethod
    def applies(log: Traces, options: ModeOptions) -> bool:
        return log.has_waves

    def as_run(self, fitted: FittedPolicy, table: Traces) -> Traces:
        return in_waves(table, fitted.waves)


def _schedules_to_try(table: Traces, round_trips: int | None) -> tuple[Waves, list[Waves]]:
    """List the ways to divide a vote's samples into waves that `fit` should try.

    It returns the schedule that one would choose by hand, and the list of all, with the fewest
    waves first. A table that was logged in waves gets only those. `round_trips` is the most waves.
    """
    if table.wave_sizes is not None:
        logged = waves_of(table)
        usual = _limited(np.cumsum(logged), round_trips or len(logged))
        return usual, [usual]
    samples, most = int(table.samples.max()), round_trips or _MOST_WAVES
    usual = _limited(_even(max(round(samples**0.5), 1), samples), most)
    return usual, sorted({usual, *_schedules(samples, most)}, key=lambda x: (len(x), x))


def _schedules(samples: int, most: int) -> Iterator[Waves]:
    """Yield ways to divide so many `samples` into at most `most` waves, as tuples of sizes.

    For each size of first wave, the rest come at once, in growing waves, or in equal ones. The last
    schedule follows its first wave with one sample at a time.
    """
    firsts = [first for first in _FIRST_WAVES if 2 * first <= samples] or [min(2, samples)]
    for first in firsts[:_MOST_FIRST_WAVES]:
        for count in (2, 3, 5):
            yield _limited(np.geomspace(first, samples, count).round(), most)
        yield _limited(_even(first, samples), most)
    yield _limited(np.arange(firsts[0], samples + 1), most)


def _even(size: int, samples: int) -> np.ndarray:
    """Return the running totals of samples in waves of one `size`. The last may be smaller."""
    return np.r_[size:samples:size, samples]


def _limited(ends: np.ndarray, most: int) -> Waves:
    """Turn running totals of samples into at most `most` waves. The last takes all the rest."""
    ends = np.unique(ends)
    return wave_sizes(np.r_[ends[:-1][: most - 1], ends[-1]])

"""Training a batch of runs on the fused engine, in stretches of a bounded time.

A *stretch* is some consecutive steps. Between stretches the host can report progress, save a
checkpoint, or see that a search's time is up.
"""

import time
from collections.abc import Callable

import numpy as np

from jaxstop.engine.devices import least_of_hosts
from jaxstop.engine.fused_runs import FusedRuns
from jaxstop.sweep.runs.one_run import RunArguments, Shared, Trained

SECONDS_A_STRETCH = 0.3
"""Far longer than a launch takes, and far shorter than a desktop's watchdog allows."""
_MOST_GROWTH = 8


class FusedBatch:
    """A trainer of a batch of runs on the fused engine, a stretch of steps per kernel launch.

    It adapts the stretches' length so that a launch takes about 0.3 s, which changes no result.
    """

    def __init__(self, fused: FusedRuns) -> None:
        self.fused, self._length, self._timed_runs = fused, 1, 1

    def __call__(
        self,
        shared: Shared,
        runs: RunArguments,
        first: int,
        on_the_way: Callable[[int, RunArguments], object],
    ) -> Trained:
        """Train on from step `first`. `on_the_way` sees the end of each stretch but the last."""
        if (count := len(runs.seed)) > self._timed_runs:
            self._length = max(1, self._length * self._timed_runs // count)
        self._timed_runs = count
        while True:
            began, last = time.perf_counter(), min(first + self._length, int(shared.steps[-1]))
            span = np.array([first, last], np.int32)
            (state, totals), trained = self.fused((shared, span), runs)
            if last == shared.steps[-1]:
                return trained._replace(state=state)
            growth = min(SECONDS_A_STRETCH / (time.perf_counter() - began), _MOST_GROWTH)
            self._length = least_of_hosts(max(1, int(growth * self._length)))
            on_the_way(first := last, runs := runs._replace(state=state, totals=totals))

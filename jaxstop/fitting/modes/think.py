"""The mode for a model's thinking, which is stopped now and then to ask for the answer so far.

Each such probe costs tokens, so when to probe matters as much as when to stop. That is the choice
of a vote's waves, with tokens for samples, and its single request is a cap on tokens.
"""

from collections.abc import Iterator

import numpy as np

from jaxstop.fitting.families.waves import Waves, request_sizes, wave_sizes
from jaxstop.fitting.modes.base import ModeOptions
from jaxstop.fitting.modes.vote import VoteMode
from jaxstop.runtime.stopping import probes_in_words
from jaxstop.traces.table import Traces
from jaxstop.traces.thinking import TO_THE_END

_STRIDES = (1, 2, 3, 4, 6, 8, 12, 16)
_GROWTHS = (1.5, 2.0)
_MOST_PROBES = 200
_FEWEST_CHAINS = 0.01  # of all: where fewer are still thinking, nothing can be learned


class ThinkMode(VoteMode):
    """Fits a `FittedPolicy` whose `waves` are tokens, against one plain request."""

    @staticmethod
    def applies(log: Traces, options: ModeOptions) -> bool:
        return log.thinking is not None

    def schedules(self, round_trips: int | None) -> tuple[Waves, list[Waves]]:
        """Give the schedule that probes wherever the log did, and others that skip some probes."""
        lengths = self.complete.samples[self.complete.ends]
        logged = np.array(request_sizes(self.complete)[:-1], int)
        logged = logged[logged < np.quantile(lengths, 1 - _FEWEST_CHAINS, method="higher")]
        # A probe takes one request, and going on after it takes another.
        most = _MOST_PROBES if round_trips is None else (round_trips - 1) // 2
        found = [
            wave_sizes(np.r_[ends[:most], TO_THE_END])
            for ends in _probes(logged, np.median(lengths))
        ]
        return found[0], sorted(set(found), key=lambda waves: (len(waves), waves))

    def schedule_in_words(self, waves: Waves) -> tuple[str, str]:
        return (words := probes_in_words(np.cumsum(waves)[:-1].tolist())), f"probing {words}"


def _probes(logged: np.ndarray, usual_length: float) -> Iterator[np.ndarray]:
    """Yield choices among the `logged` probes, with all of them first.

    They are evenly spaced, from the start or from part way; ever further apart; or very few.
    """
    yield logged
    usual = int(logged.searchsorted(usual_length))
    for stride in (stride for stride in _STRIDES if 2 * stride <= usual):
        yield logged[stride - 1 :: stride]
        yield logged[max(usual // 4, stride - 1) :: stride]
    for growth in _GROWTHS if len(logged) else ():
        places = np.unique(np.round(growth ** np.arange(30))).astype(int) - 1
        yield logged[places[places < len(logged)]]
    for shares in ([1 / 4], [1 / 2], [1 / 3, 2 / 3]) if usual else ():
        yield logged[np.unique(np.multiply(shares, usual).astype(int))]

"""What the requests of a vote, or of a chain of thinking, hold and cost.

Each request pays for its prompt again. So a log's cost depends on how its samples were asked for,
and its rival is one request for them all.
"""

import numpy as np
from numpy.typing import NDArray

from jaxstop.traces.table import Traces


def prices_requests(traces: Traces) -> bool:
    """Tell whether a log says what its stages would have cost as one request."""
    return traces.request_cost is not None or traces.thinking is not None


def spent_at_once(traces: Traces) -> NDArray[np.float64]:
    """Give each row's cost so far, had those samples, or tokens, been asked for in one wave."""
    total = traces.running_total
    if traces.thinking is not None:
        request, probe, catch_up, probed, _ = traces.thinking.T
        closing = probed * (probe + total(catch_up))
        return total(traces.cost - probe - request * (traces.stage > 0)) + closing
    if traces.request_cost is None:
        return traces.spent
    sizes = traces.wave_sizes
    made = traces.stage + 1 if sizes is None else total(requests_for(traces, sizes))
    spared = made - requests_for(traces, traces.samples)
    return traces.spent - spared * np.repeat(traces.request_cost, traces.lengths)


def requests_for(traces: Traces, samples: np.ndarray) -> np.ndarray:
    """Count the requests that waves of these sizes take: one each, unless there is a cap."""
    cap = traces.voting and traces.voting.request_cap
    return np.ceil(samples / cap) if cap else np.ones(len(samples))


def samples_before(traces: Traces) -> NDArray[np.intp]:
    """Count the samples, or tokens, before each row's stage."""
    return np.where(traces.stage > 0, np.roll(traces.samples, 1), 0)


def samples_undivided(traces: Traces) -> NDArray[np.intp]:
    """Give, for each row, the count before which no wave can end within its stage.

    That is the stage's end, less any tokens that only finish the answer to a chain of thinking.
    """
    answering = 0 if traces.thinking is None else traces.thinking[:, 4].astype(np.intp)
    return traces.samples - answering

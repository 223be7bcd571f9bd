"""Detect label leakage: features that give the reward away.

`warnings` reports them, as a policy that reads one looks better than it will be in service.
"""

import numpy as np
from numpy.typing import NDArray

from jaxstop.traces.table import Traces

_MOST_ROWS = 50_000
_FEWEST_PAIRS = 20
_UNEXPLAINED = 0.25


def giveaways(traces: Traces) -> list[str]:
    """Name the features that leak the reward: that of their own stage, or of the last one.

    A feature leaks if, within a stage, rows with neighbouring values of it have nearly the same
    reward, while two rows taken at random do not. This catches any function of the label, even with
    some noise.
    """
    early = np.delete(np.arange(len(traces.cost)), traces.ends)
    rows = np.random.default_rng(0).permutation(early)[:_MOST_ROWS]
    stage, group = traces.stage[rows], np.repeat(traces.groups, traces.lengths)[rows]
    last = np.repeat(traces.reward[traces.ends], traces.lengths)
    rewards = np.array([traces.reward[rows], last[rows]])

    def disagreement(order: NDArray[np.intp]) -> NDArray[np.float64]:
        """Repeats of one question agree for a better reason, so those pairs are left out."""
        pairs = (np.diff(stage[order]) == 0) & (np.diff(group[order]) != 0)
        steps = np.diff(rewards[:, order])[:, pairs]
        return (steps**2).mean(axis=1) if pairs.sum() >= _FEWEST_PAIRS else np.full(2, np.nan)

    def differing(values: NDArray[np.float64]) -> bool:
        return int(np.count_nonzero(np.diff(values))) >= _FEWEST_PAIRS / 2

    by_stage = np.argsort(stage, kind="stable")
    # With only a few odd rewards, they could be neighbours by chance.
    limits = _UNEXPLAINED * disagreement(by_stage) * [differing(r[by_stage]) for r in rewards]
    return [
        name
        for name, values in zip(traces.feature_names, traces.features[rows].T, strict=True)
        if (disagreement(np.lexsort((values, stage))) < limits).any()
    ]

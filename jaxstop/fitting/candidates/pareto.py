"""`ParetoFront`: the candidates of a trained family that no other beats in reward and cost.

Training a family gives one. A criterion only picks from it, so every goal and every point of a
report's frontier share one training.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.rules import Candidate

_TIE = 1e-12  # of the whole range: sums taken in different orders differ by less


class ParetoFront(NamedTuple):
    """Candidates in order of their mean training cost, each with more reward than the last."""

    reward: NDArray[np.float64]
    cost: NDArray[np.float64]
    candidates: Sequence[Candidate]


def undominated(
    reward: NDArray[np.float64], cost: NDArray[np.float64], rule: Callable[[int], Candidate]
) -> ParetoFront:
    """Keep the candidates that earn more than every cheaper one, as a `ParetoFront`.

    `rule(index)` builds a candidate, and is called only for those kept. Of equals, the first stays.
    """
    rounded_reward, rounded_cost = (
        np.round((x - x.min()) / (np.ptp(x) * _TIE or 1)) for x in (reward, cost)
    )
    order = np.argsort(rounded_cost, kind="stable")
    record = np.maximum.accumulate(rounded_reward[order])
    kept = order[np.diff(record, prepend=-1) > 0]
    kept = kept[np.diff(rounded_cost[kept], append=np.inf) > 0]
    return ParetoFront(reward[kept], cost[kept], [rule(index) for index in kept])


def merge(parts: Sequence[ParetoFront]) -> ParetoFront:
    """Return the Pareto front of all the candidates of several fronts."""
    rewards, costs, rules = zip(*parts, strict=True)
    flat = [rule for some in rules for rule in some]
    return undominated(np.concatenate(rewards), np.concatenate(costs), flat.__getitem__)

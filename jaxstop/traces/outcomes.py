"""What became of each instance under a policy, whether it stopped or routed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.traces.table import Traces


class Outcomes(NamedTuple):
    """Each is [instances]. The second cost is zero if the traces have none."""

    reward: NDArray[np.float64]
    cost: NDArray[np.float64]
    stages: NDArray[np.float64]
    second_cost: NDArray[np.float64]

    @classmethod
    def stopping(cls, traces: Traces, rows: NDArray[np.intp]) -> "Outcomes":
        second = traces.second_spent[rows]
        return cls(
            traces.reward[rows],
            traces.spent[rows],
            np.add(traces.stage[rows], 1, dtype=float),
            second,
        )

    @classmethod
    def routed(
        cls, traces: Traces, ran: NDArray[np.bool_], answering: NDArray[np.intp]
    ) -> "Outcomes":
        """`ran` is [instances, stages], and the `answering` stages are counted from 1."""
        cost, second = (
            np.zeros(len(ran)) if x is None else np.einsum("ij,ij->i", x.reshape(ran.shape), ran)
            for x in (traces.cost, traces.second_cost)
        )
        return cls(
            traces.reward[traces.starts + answering - 1], cost, ran.sum(axis=1, dtype=float), second
        )

    @classmethod
    def reference(cls, traces: Traces, stage: int | None = None) -> "Outcomes":
        """Of this stage alone, counted from 1, or else of every stage: a vote's in one request."""
        if stage is None and traces.request_cost is not None:
            rows, ones = traces.ends, np.ones(len(traces.lengths))
            return cls(traces.reward[rows], traces.spent_at_once[rows], ones, 0 * ones)
        if stage is None:
            return cls.stopping(traces, traces.ends)
        rows = traces.starts + stage - 1
        second = np.zeros(len(rows)) if traces.second_cost is None else traces.second_cost[rows]
        return cls(traces.reward[rows], traces.cost[rows], np.ones(len(rows)), second)

    def take(self, instances: np.ndarray) -> "Outcomes":
        return Outcomes(*(each[instances] for each in self))

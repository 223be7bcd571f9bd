"""`Outcomes`: each instance's reward and costs under a policy, whether it stops or routes.

Replays produce them. Selection, certificates and evidence read them in place of the policy, and so
serve every kind of decision.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.traces.requests import prices_requests, spent_at_once
from jaxstop.traces.table import Traces


class Outcomes(NamedTuple):
    """The reward, cost, number of stages, second cost and answer of each instance under a policy.

    Each is an array of [instances]. If the traces have none, the second cost is zero, and the
    answer's code is NaN.
    """

    reward: NDArray[np.float64]
    cost: NDArray[np.float64]
    stages: NDArray[np.float64]
    second_cost: NDArray[np.float64]
    answer: NDArray[np.float64]

    @classmethod
    def stopping(cls, traces: Traces, rows: NDArray[np.intp]) -> "Outcomes":
        """Return the outcomes of stopping each instance at its entry of `rows`."""
        second = traces.second_spent[rows]
        return cls(
            traces.reward[rows],
            traces.spent[rows],
            np.add(traces.stage[rows], 1, dtype=float),
            second,
            traces.answers_at(rows),
        )

    @classmethod
    def routed(
        cls, traces: Traces, ran: NDArray[np.bool_], answering: NDArray[np.intp]
    ) -> "Outcomes":
        """Return the outcomes of running some stages, and giving the answer of one.

        `ran` is a mask of [instances, stages], and the `answering` stages are counted from 1.
        """
        cost, second = (
            np.zeros(len(ran)) if x is None else np.einsum("ij,ij->i", x.reshape(ran.shape), ran)
            for x in (traces.cost, traces.second_cost)
        )
        rows, stages = traces.starts + answering - 1, ran.sum(axis=1, dtype=float)
        return cls(traces.reward[rows], cost, stages, second, traces.answers_at(rows))

    @classmethod
    def reference(cls, traces: Traces, stage: int | None = None) -> "Outcomes":
        """Return the outcomes of the reference policy, from which savings are measured.

        It runs this `stage` alone, counted from 1, or else every stage. For a vote, it asks for all
        the samples in one request, and for thinking it is one plain request.
        """
        if stage is None and prices_requests(traces):
            rows, ones = traces.ends, np.ones(len(traces.lengths))
            cost = spent_at_once(traces)[rows]
            return cls(traces.reward[rows], cost, ones, 0 * ones, traces.answers_at(rows))
        if stage is None:
            return cls.stopping(traces, traces.ends)
        rows = traces.starts + stage - 1
        second = np.zeros(len(rows)) if traces.second_cost is None else traces.second_cost[rows]
        ones = np.ones(len(rows))
        return cls(traces.reward[rows], traces.cost[rows], ones, second, traces.answers_at(rows))

    def take(self, instances: np.ndarray) -> "Outcomes":
        """Return the outcomes of these instances alone."""
        return Outcomes(*(each[instances] for each in self))

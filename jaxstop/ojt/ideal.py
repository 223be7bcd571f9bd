"""The ideal agent (Holt, section 5.1): ExpectedWrong, by dynamic programming on tiny tasks.

It plans for every situation in advance, so it shows the best that any agent can expect under the
model.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from jaxstop.errors import InputError
from jaxstop.ojt.agents import Agent, View
from jaxstop.ojt.metrics import Metric
from jaxstop.ojt.neighbours import NONE, NearestNeighbours
from jaxstop.ojt.task import Task
from jaxstop.policies.base import Array

MOST_SITUATIONS = 4_000_000


@dataclass(frozen=True)
class Ideal(Agent):
    """The optimal agent for one tiny task, whose queries may come in any order.

    Make one with `Ideal.solve`. It holds a table of the best question in every situation.

    Args:
        plan: That table.
        queries: The task's queries, sorted.
        expected_cost: The cost that a whole run is expected to have, under the model.
    """

    plan: Array
    """The best question, by the labels known, the set of queries to come, and this query."""
    queries: Array
    """The task's queries, sorted."""
    expected_cost: Array
    """A whole run's, under the model. For the budget metric it is the number of wrong answers."""

    @classmethod
    def solve(cls, task: Task, metric: Metric, *, intervention: bool = True) -> Self:
        """Plan from a task's points and its set of queries, but not their order or any label.

        The paper lets it ask about queries that have yet to come. For that, put them in the pool.

        Args:
            task: Of at most about 9 points with 5 queries, none repeated, and with no `trainer`.
            metric: What questions and wrong answers cost.
            intervention: Whether a round's fact comes before its answer.

        Returns:
            The agent, with its `expected_cost`.
        """
        queries, count, base = np.sort(task.queries), len(task.labels), task.classes + 1
        _check_tiny(task, queries)
        metric.check_sizes(len(queries), count)
        model = NearestNeighbours.of(np.asarray(task.points, float), task.classes, task.in_pool)
        place, classes = base ** np.arange(count), np.arange(task.classes)
        labels = np.arange(base**count)[:, None] // place % base - 1
        known = (labels != NONE).sum(axis=1)
        states = np.flatnonzero(known <= min(int(metric.questions), len(queries)))
        beliefs = [model.belief(each) for each in labels[states]]
        uncertainty = np.array([model.uncertainty(belief) for belief in beliefs])
        chance = np.array([model.probability(belief, classes[:, None]) for belief in beliefs])

        # By state, label and point: where that fact leads, which is the paper's implicit Add(Q).
        added = states[:, None, None] + (classes[:, None] + 1) * place
        after = np.minimum(states.searchsorted(added), len(states) - 1)
        may_ask = (labels[states] == NONE) & (known[states, None] < int(metric.questions))

        plan = np.full((base**count, 2 ** len(queries), len(queries)), NONE, np.int8)
        to_come = np.zeros((2 ** len(queries), len(states)))
        for size in range(1, len(queries) + 1):
            asking, erring = metric.costs(np.array(len(queries) - size), np.zeros(count))
            for remaining in combinations(range(len(queries)), size):
                bits = sum(1 << each for each in remaining)
                for each in remaining:
                    later, query = bits - (1 << each), queries[each]
                    seen = np.array(task.in_pool)
                    seen[queries[later >> np.arange(len(queries)) & 1 == 0]] = True
                    now = erring[query] * uncertainty[:, query]
                    answer = now[after] if intervention else now[:, None, None]
                    ask = asking + (chance * (answer + to_come[later][after])).sum(axis=1)
                    options = np.c_[now + to_come[later], np.where(may_ask & seen, ask, np.inf)]
                    plan[states, later, each] = options.argmin(axis=1) - 1
                    to_come[bits] += options.min(axis=1) / size
        return cls(plan, queries, to_come[-1, 0])

    def question(self, view: View) -> Array:
        xp, labels = view.in_pool.__array_namespace__(), view.belief.labels
        base = view.model.classes + 1
        if base ** len(labels) != len(self.plan):
            raise InputError("This ideal agent was solved for another task.")
        state = (labels + 1) @ base ** xp.arange(len(labels))
        later = ~view.arrived[self.queries] * 1 @ 2 ** xp.arange(len(self.queries))
        return xp.asarray(self.plan)[state, later, (self.queries == view.query).argmax()]


def _check_tiny(task: Task, queries: Array) -> None:
    """Raise an `InputError` unless the ideal agent can plan this task by dynamic programming.

    Labels must come as soon as they are asked for, no point may be queried twice, and the states
    must be few enough to list.
    """
    if task.trainer is not None or queries[0] == NONE or len(set(queries)) < len(queries):
        raise InputError("The ideal agent needs a synchronous task, with no query repeated.")
    if (task.classes + 1) ** len(task.labels) * 2 ** len(queries) * len(queries) > MOST_SITUATIONS:
        raise InputError(
            f"{len(task.labels)} points with {len(queries)} queries pass the ideal agent's limit "
            f"of {MOST_SITUATIONS:,} situations, which is about 9 points with 5 queries. Use "
            "Learned or Lookahead."
        )

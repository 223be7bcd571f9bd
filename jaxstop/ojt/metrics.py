"""The metrics by which an agent is judged (Holt, section 3).

`budget` limits the questions, and `utility` prices them. `run` charges an agent by its metric, and
the agent is told the metric too.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxstop._util.node import Node
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.policies.base import Array

UNLIMITED = 2**30


@dataclass(frozen=True)
class Metric(Node):
    """How an agent is judged: a limit on questions, and the costs of them and of wrong answers.

    Make one with `budget` or `utility`. Both costs broadcast to [rounds, points].

    Args:
        questions: The most that may be asked.
        queries: How many the agent is told to expect, or None for those of the task.
        question_cost: The cost of asking about a point.
        wrong_cost: The cost of answering it wrongly.
    """

    questions: Any
    queries: Any
    """How many the agent is told to expect. None stands for those of the task."""
    question_cost: Array
    wrong_cost: Array

    def costs(self, round: Array, like: Array) -> tuple[Array, Array]:
        """Look up what asking about each point, and answering it wrongly, cost in one round.

        Args:
            round: Counted from 0. Past the costs' last row, that row holds.
            like: An array of [points], whose shape and library the results take.

        Returns:
            The cost of a question and that of a wrong answer, each by point.
        """
        xp = like.__array_namespace__()
        asking, erring = (
            xp.broadcast_to(xp.asarray(cost)[xp.minimum(round, len(cost) - 1)], like.shape)
            for cost in (self.question_cost, self.wrong_cost)
        )
        return asking, erring

    def later_wrong_cost(self, round: Array, like: Array) -> Array:
        """Compute, by point, the mean cost of a wrong answer over the rounds after this one."""
        xp, rounds = like.__array_namespace__(), len(self.wrong_cost)
        later = xp.arange(rounds) >= xp.minimum(round + 1, rounds - 1)
        total = xp.where(later[:, None], self.wrong_cost, 0).sum(axis=0)
        return xp.broadcast_to(total / later.sum(), like.shape)

    def check_sizes(self, rounds: int, points: int) -> None:
        """Raise an `InputError` unless both costs broadcast to [rounds, points]."""
        for name in ("question_cost", "wrong_cost"):
            shape = getattr(self, name).shape
            if shape[0] not in (1, rounds) or shape[1] not in (1, points):
                raise InputError(
                    f"{name} has shape {shape}. Give a number, or an array of shape "
                    f"[{points}] by point, [{rounds}, 1] by round, or [{rounds}, {points}]."
                )


def budget(questions: Any, *, queries: Any = None) -> Metric:
    """Make the metric that counts wrong answers, where questions are free but limited.

    Args:
        questions: The most that may be asked.
        queries: How many to expect.

    Returns:
        The metric.
    """
    return utility(0.0, questions=questions, queries=queries)


def utility(
    question_cost: Any, wrong_cost: Any = 1.0, *, questions: Any = UNLIMITED, queries: Any = None
) -> Metric:
    """Make the metric that adds up the costs of questions and of wrong answers.

    A cost is a number, or an array by point [points], by round [rounds, 1], or by both.

    Args:
        question_cost: The cost of asking one question.
        wrong_cost: The cost of one wrong answer.
        questions: The most that may be asked.
        queries: How many to expect.

    Returns:
        The metric.
    """
    for name, count in {"questions": questions, "queries": queries}.items():
        if count is not None and (np.isscalar(count) or not hasattr(count, "shape")):
            require_count(name, count, least=0, most=UNLIMITED)
        elif count is not None:
            require_number(name, count, most=UNLIMITED)
    costs = _as_table("question_cost", question_cost), _as_table("wrong_cost", wrong_cost)
    return Metric(questions, queries, *costs)


def _as_table(name: str, cost: Any) -> Array:
    """Check a metric's cost, and return it as a 2-D array that broadcasts to [rounds, points]."""
    cost = cost if hasattr(cost, "shape") else np.asarray(cost)
    require_number(name, cost)
    if cost.ndim > 2 or cost.size == 0:
        raise InputError(f"{name} has shape {cost.shape}. Give at most [rounds, points].")
    return cost.__array_namespace__().atleast_2d(cost) * 1.0

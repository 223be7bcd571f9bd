"""What an agent sees, and the three practical agents of the paper (Holt, sections 5.2 and 5.3).

An agent is a pure function from a `View` to a question, so the same code runs in the JAX simulation
of `protocol` and in a live `Apprentice`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxstop._util.node import STATIC, Node
from jaxstop.errors import InputError
from jaxstop.ojt.metrics import Metric
from jaxstop.ojt.neighbours import NONE, Belief, Model
from jaxstop.policies.base import Array


class View(NamedTuple):
    """All that an agent knows when it may ask a question.

    An agent's `question` is given one in each round. Masks have an entry for each point.

    Args:
        model: The nearest-neighbour model.
        belief: What the facts so far say about each point.
        metric: How the agent is judged.
        round: Counted from 0.
        query: This round's point, or `NONE`.
        intervention: Whether a fact can come before the answer to `query`.
        in_pool: A mask of the points that the agent has from the start.
        arrived: A mask of the queries so far.
        askable: A mask of the points that it may ask about.
        questions_left: How many more it may ask.
        queries_left: How many are expected after this round.
    """

    model: Model
    belief: Belief
    metric: Metric
    round: Array
    query: Array
    """This round's point, or `NONE`."""
    intervention: Array
    """Whether a fact can come before the answer to `query`."""
    in_pool: Array
    """The points that the agent has from the start: the paper's S."""
    arrived: Array
    """The paper's V: the queries so far, this one included."""
    askable: Array
    """The points of S ∪ V that are neither labelled nor waiting for a label."""
    questions_left: Array
    queries_left: Array
    """How many queries are expected after this round."""

    def mean(self, values: Array, among: Array | None = None) -> Array:
        """Average a value for each point over some of the points.

        Args:
            values: With the points on the last axis.
            among: A mask of the points to count. By default they are the pool and the queries so
                far.

        Returns:
            The mean over the last axis, or 0 if no point counts.
        """
        xp = values.__array_namespace__()
        among = self.in_pool | self.arrived if among is None else among
        return xp.where(among, values * 1.0, 0).sum(axis=-1) / xp.maximum(among.sum(), 1)


class Agent(Node, ABC):
    """The base class of agents, which choose what to ask the trainer in each round.

    A subclass defines `question`, as a pure function that works on NumPy and on JAX arrays.
    """

    @abstractmethod
    def question(self, view: View) -> Array:
        """Return the point to ask about, or `NONE`. One that is not askable counts as `NONE`."""


@dataclass(frozen=True)
class AlwaysAsk(Agent):
    """An agent that passes each query on to the trainer, while questions last."""

    def question(self, view: View) -> Array:
        return view.query


@dataclass(frozen=True)
class ActiveLearner(Agent):
    """An agent that asks the question which leaves the least mean uncertainty.

    Args:
        sees_queries: Whether queries join its pool as they come. If not, it is a traditional active
            learner.
    """

    sees_queries: bool = field(default=True, metadata=STATIC)

    def question(self, view: View) -> Array:
        among = view.in_pool | (view.arrived & self.sees_queries)
        after = view.model.uncertainty_given(view.belief)
        return _least(among * 1.0 @ after, view.askable & among)


@dataclass(frozen=True)
class Lookahead(Agent):
    """The paper's OJT agent, which weighs this query's answer against those still to come.

    It asks the Q that minimises Unc(q|Q) + (q_rem − Q_rem) × the mean of Unc(·|Q). Here q is the
    query, q_rem and Q_rem are the queries and questions left, and Unc(x|Q) is the expected chance
    of answering x wrongly once Q is labelled.
    """

    def question(self, view: View) -> Array:
        xp, seen = view.in_pool.__array_namespace__(), view.in_pool | view.arrived
        unaided = xp.maximum(view.queries_left + 1 - view.questions_left, 0)
        is_query = (xp.arange(len(seen)) == view.query) & view.intervention
        # With nothing else at stake, the mean still breaks the tie.
        weights = is_query + seen * xp.maximum(unaided, 1e-3) / xp.maximum(seen.sum(), 1)
        after = view.model.uncertainty_given(view.belief)
        return _least(weights @ after, view.askable)


def check_roles(agent: object, metric: object) -> None:
    """Raise an `InputError` unless these are an `Agent` and a `Metric`."""
    if not isinstance(agent, Agent):
        raise InputError(f"The agent must be an Agent, such as Learned(), not {agent!r}.")
    if not isinstance(metric, Metric):
        raise InputError(f"The metric must be budget(...) or utility(...), not {metric!r}.")


def _least(penalty: Array, allowed: Array) -> Array:
    """Return the index of the least `penalty` in the mask `allowed`, or `NONE` if that is empty."""
    xp = penalty.__array_namespace__()
    return xp.where(allowed.any(), xp.where(allowed, penalty, xp.inf).argmin(), NONE)

"""What an agent sees, and the three practical agents of the paper (Holt, sections 5.2 and 5.3)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxstop._util.node import STATIC, Node
from jaxstop.errors import InputError
from jaxstop.ojt.metrics import Metric
from jaxstop.ojt.neighbours import NONE, Belief, Model
from jaxstop.policies.base import Array


class View(NamedTuple):
    """All that an agent knows when it may ask. Masks are by point."""

    model: Model
    belief: Belief
    metric: Metric
    round: Array
    query: Array
    """This round's point, or `NONE`."""
    intervention: Array
    """Whether a fact can come before the answer to `query`."""
    in_pool: Array
    """The paper's S."""
    arrived: Array
    """The paper's V: the queries so far, this one included."""
    askable: Array
    """The points of S ∪ V that are neither labelled nor waiting for a label."""
    questions_left: Array
    queries_left: Array
    """After this round."""

    def mean(self, values: Array, among: Array | None = None) -> Array:
        """Over the last axis, within the mask `among`, which is S ∪ V by default."""
        xp = values.__array_namespace__()
        among = self.in_pool | self.arrived if among is None else among
        return xp.where(among, values * 1.0, 0).sum(axis=-1) / xp.maximum(among.sum(), 1)


class Agent(Node, ABC):
    """A choice of question, as a pure function on NumPy or JAX arrays."""

    @abstractmethod
    def question(self, view: View) -> Array:
        """The point to ask about, or `NONE`. One that is not askable counts as `NONE`."""


@dataclass(frozen=True)
class AlwaysAsk(Agent):
    """Pass each query on to the trainer, while questions last."""

    def question(self, view: View) -> Array:
        return view.query


@dataclass(frozen=True)
class ActiveLearner(Agent):
    """Ask what leaves the least mean uncertainty.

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
    """The paper's OJT agent: minimise Unc(q|Q) + (q_rem − Q_rem) × the mean of Unc(·|Q)."""

    def question(self, view: View) -> Array:
        xp, seen = view.in_pool.__array_namespace__(), view.in_pool | view.arrived
        unaided = xp.maximum(view.queries_left + 1 - view.questions_left, 0)
        is_query = (xp.arange(len(seen)) == view.query) & view.intervention
        # With nothing else at stake, the mean still breaks the tie.
        weights = is_query + seen * xp.maximum(unaided, 1e-3) / xp.maximum(seen.sum(), 1)
        after = view.model.uncertainty_given(view.belief)
        return _least(weights @ after, view.askable)


def check_roles(agent: object, metric: object) -> None:
    if not isinstance(agent, Agent):
        raise InputError(f"The agent must be an Agent, such as Learned(), not {agent!r}.")
    if not isinstance(metric, Metric):
        raise InputError(f"The metric must be budget(...) or utility(...), not {metric!r}.")


def _least(penalty: Array, allowed: Array) -> Array:
    xp = penalty.__array_namespace__()
    return xp.where(allowed.any(), xp.where(allowed, penalty, xp.inf).argmin(), NONE)

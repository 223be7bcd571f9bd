"""`Learned`: the agent that has learned when not to ask.

A stopping policy judges each question that it could put, from the features in `signals`. To stop is
to answer now. The policy's first stage judges the query, and its second judges other points. The
default parameters are in `learned.json`.
"""

from dataclasses import dataclass, field
from functools import cache
from importlib.resources import as_file, files
from typing import Annotated, Any, Self

from msgspec import Meta, Struct

from jaxstop._util.node import STATIC
from jaxstop.errors import InputError, require_count
from jaxstop.ojt.agents import Agent, View
from jaxstop.ojt.neighbours import NONE
from jaxstop.ojt.signals import SIGNALS, shortlist, signals
from jaxstop.policies import Logistic, Params
from jaxstop.policies.base import Array
from jaxstop.storage.documents import DocumentFormat
from jaxstop.storage.files import PathLike, write_atomically
from jaxstop.storage.records import as_record
from jaxstop.storage.trees import read_arrays

POLICY = Logistic(len(SIGNALS), stages=2)
RULES = ("budget", "utility")

_MOST_CANDIDATES = 1000
_FORMAT = DocumentFormat("jaxstop-agent", 1, "a learned agent", "Learned.save", most_bytes=10**6)


class _AgentFile(Struct):
    """The fields of a learned agent's file, with the types that they must have."""

    signals: tuple[str, ...]
    candidates: Annotated[int, Meta(ge=1, le=_MOST_CANDIDATES)]
    budget: dict[str, Any]
    utility: dict[str, Any]


@cache
def _shipped() -> "Learned":
    """Load the trained agent that comes with the package, once."""
    with as_file(files(__package__) / "learned.json") as path:
        return Learned.load(path)


@dataclass(frozen=True)
class Learned(Agent):
    """An agent that asks about the most promising point, unless a learned policy says to stop.

    Where questions are both scarce and costly, one must pass both rules. The default parameters
    were trained on generated tasks alone.

    Args:
        budget: The parameters of the rule for when questions are scarce.
        utility: Those of the rule for when they cost something.
        candidates: How many points it weighs besides the query.
    """

    budget: Params = field(default_factory=lambda: _shipped().budget)
    utility: Params = field(default_factory=lambda: _shipped().utility)
    candidates: int = field(default=7, metadata=STATIC)

    def __post_init__(self) -> None:
        require_count("candidates", self.candidates, most=_MOST_CANDIDATES)

    @classmethod
    def untrained(cls) -> Self:
        """Make the agent that training starts from: ask if the expected saving beats the price."""
        rule = POLICY.prior().mean
        rule["weights"][:, [SIGNALS.index("price"), SIGNALS.index("saving")]] = 1, -1
        return cls(rule, rule)

    def question(self, view: View) -> Array:
        xp = view.in_pool.__array_namespace__()
        points = xp.concatenate([xp.reshape(view.query, (1,)), shortlist(view, self.candidates)])
        is_query = (xp.arange(len(points)) == 0) & view.intervention
        under_budget, under_utility = signals(view, points, is_query)

        def stop_logit(params: Params, features: Array, first: Array) -> Array:
            as_query, as_other = (POLICY.stop_logit(params, stage, features) for stage in (0, 1))
            return xp.where(first, as_query, as_other)

        asking, erring = view.metric.costs(view.round, view.in_pool)
        later = view.metric.later_wrong_cost(view.round, view.in_pool)
        # Whatever the policy makes of a price that it never met, no question saves more than this.
        at_stake = erring[points] * is_query + view.queries_left * later.max()
        allowed = view.askable[points] & (points != NONE) & (asking[points] <= at_stake)
        costly = asking[points] > 0
        scarce = view.questions_left <= view.queries_left
        by_budget = stop_logit(self.budget, under_budget, is_query)
        # The second stage learned to wait for a query, which is no use without intervention.
        by_utility = stop_logit(
            self.utility, under_utility, is_query | ~xp.asarray(view.intervention)
        )
        by_utility = xp.where(costly, by_utility, -xp.inf)
        # A question is saved for a later query, which it cannot help without intervention.
        worth_asking = (by_utility <= 0) & ((by_budget <= 0) | ~(scarce & view.intervention))
        rank = xp.where(costly & ~scarce, by_utility, by_budget)
        rank = xp.where(is_query & ~costly & ~scarce, -xp.inf, rank)
        best = xp.where(allowed & worth_asking, rank, xp.inf).argmin()
        return xp.where((allowed & worth_asking)[best], points[best], NONE)

    def save(self, path: PathLike) -> None:
        """Write the agent's parameters to a JSON file, atomically."""
        fields = {"signals": SIGNALS, "candidates": self.candidates}
        rules = {name: getattr(self, name) for name in RULES}
        write_atomically(path, _FORMAT.encode(fields | rules, indent=1))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read an agent from a file that `save` wrote."""

        def parse(document: dict[str, Any]) -> tuple[Any, ...]:
            stored = as_record(document, _AgentFile)
            if stored.signals != SIGNALS:
                raise InputError(f"its signals must be {', '.join(SIGNALS)}")
            rules = (read_arrays(x, getattr(stored, x), POLICY.prior().mean) for x in RULES)
            return *rules, stored.candidates

        return cls(*_FORMAT.read(path, parse))

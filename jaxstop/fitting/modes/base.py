"""`Mode`: all that differs between the kinds of decision that `fit` can learn.

Selection, certificates and evidence see only each instance's reward and costs. They ask a mode
which families to train, what to compare them with, and how to turn the winner into a policy.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxstop.errors import InputError, require_count
from jaxstop.fitting.candidates.rules import Candidate
from jaxstop.fitting.criteria import Criterion
from jaxstop.fitting.families import choose_families
from jaxstop.fitting.families.base import Family
from jaxstop.runtime.evidence import Evidence
from jaxstop.traces.audits import complete_instances
from jaxstop.traces.censoring import censoring_in_words
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces


class ModeOptions(NamedTuple):
    """The arguments of `fit` that choose its families and its kind of decision, such as routing."""

    families: Sequence[Any] | None = None
    history: bool = False
    route: bool = False
    before: Sequence[str] = ()
    against: int | str | None = None
    round_trips: int | None = None
    natural_ends: bool = False

    def check(self) -> None:
        """Refuse arguments that contradict each other, before any table is read."""
        if self.route and self.history:
            raise InputError("A router reads every stage that it ran, so leave out `history`.")
        if not self.route and (len(self.before) or self.against is not None):
            raise InputError("`before` and `against` belong to `route`. Give that too.")
        if not self.route:
            choose_families(self.families, self.history)
        if self.round_trips is not None:
            require_count("`round_trips`", self.round_trips)


class Mode(ABC):
    """A kind of decision that `fit` can learn, such as stopping or routing, set up for one log.

    It says which families to train, what to compare them with, and how to deploy the winner.
    """

    families: tuple[Family, ...]
    """Those that may be chosen, from the simplest."""
    baselines: tuple[Family, ...]
    """From the plainest. Every fit is compared with these, whether or not it may choose them."""
    pilot: Family
    """A quick family, whose frontier tells the price of cost near which the others should train."""
    tuned: Family
    """The baseline that people would tune by hand. A report draws its frontier."""
    fallback: Candidate
    """What savings and losses are measured from, and what is saved if nothing is certified."""
    against: int | None = None
    """The one stage that the `fallback` runs, or None if it runs them all."""
    references: tuple[int | None, ...] = (None,)
    """The same, for each reference policy that a certificate must hold against."""
    first_stages: Sequence[int] = (0,)
    """Where a policy may start, counted from 0."""

    def __init__(self, log: Traces, options: ModeOptions) -> None:
        self.log = log
        """As it was given, with any instances that an earlier policy stopped."""
        self.censoring = censoring_in_words(log, options.natural_ends)
        """A sentence that says what has cut its traces short, if anything has."""
        self.complete = complete_instances(log)
        """The instances that ran every stage, weighted to stand for them all."""

    @staticmethod
    @abstractmethod
    def applies(log: Traces, options: ModeOptions) -> bool:
        """Tell whether this is the kind of decision that the user means."""

    @abstractmethod
    def deploy(self, candidate: Candidate, table: Traces) -> Any:
        """Turn a trained candidate into the `Deployed` policy that decides as it does."""

    @abstractmethod
    def least_cost(self, table: Traces) -> float:
        """Give the mean cost of the cheapest policy, at which the frontier starts."""

    @abstractmethod
    def reference_curves(self, table: Traces) -> dict[str, Any]:
        """Give the curves of the frontier that need no training, such as that of hindsight."""

    def as_run(self, fitted: Any, table: Traces) -> Traces:
        """Give the table with the stages that this policy would run."""
        return table

    def evidence(self, fitted: Any, table: Traces) -> Evidence:
        """Measure what only this kind of policy has."""
        return {}

    def warnings(self, table: Traces, criterion: Criterion, held_out: Outcomes) -> Iterator[str]:
        """Give advice that only this kind of policy needs, from its held-out outcomes."""
        return iter(())

"""`Goal`: what the user asks of `fit`, and how a policy is chosen for it.

Each goal subclasses it in a file of its own. `fit` calls `on`, `check` and `choose`, and `measure`
calls `warnings` and `conclude`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, NamedTuple

from jaxstop._util.floats import held_as_float
from jaxstop.errors import LARGEST, require_number
from jaxstop.fitting.candidates.rules import Candidate
from jaxstop.fitting.criteria import Criterion
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.selection.trainer import CrossValidation, FamilyTrainer
from jaxstop.runtime.evidence import Evidence
from jaxstop.traces.limits import read_limits
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces


class Chosen(NamedTuple):
    """The candidate that a goal chose, with the held-out results from which to measure it."""

    candidate: Candidate
    family: Family
    comparison: CrossValidation
    tested: Traces
    """The instances that the held-out figures are from."""
    held_out: Outcomes
    """The outcomes of each of those instances, under a choice that was made without its group."""
    is_out_of_sample: bool = False
    """Whether the candidate itself was trained without them, so that its own results are fair."""
    evidence: Evidence = {}  # noqa: RUF012
    """Whatever else the goal measured."""


@dataclass(frozen=True, kw_only=True)
class Goal(ABC):
    """What a policy is fitted for. Its fields are the keys of the policy's `goal`.

    A subclass needs a `name`, `words` that describe it in a report, a field for each of its
    numbers, and a `criterion` that ranks candidates. If it has a constraint that all candidates
    might break, its `conclude` should raise for a policy that does.
    """

    name: ClassVar[str]
    """Its `objective` in the policy file."""
    words: ClassVar[str] = ""
    """How a report describes it, with its fields in braces. Reports know the built-in goals."""
    to_think_more: ClassVar[str] = ""
    """Advice for a user whose policy always stops at the first stage."""
    to_think_less: ClassVar[str] = ""
    """Advice for one whose policy never stops early."""

    overhead: float = 0.0
    """The time that every instance takes besides its stages."""
    limits: Mapping[str, float] = field(default_factory=dict)
    """Upper limits on the second cost, by statistic."""

    def __post_init__(self) -> None:
        self._require_amount("overhead")
        vars(self)["limits"] = dict(read_limits(self.limits))

    @abstractmethod
    def criterion(self) -> Criterion:
        """Give the way in which it ranks policies, by their mean reward and mean cost."""

    def on(self, log: Traces) -> tuple["Goal", Traces]:
        """Fill in any setting that follows from a log, and give that log as it is to be fitted."""
        log.require_graded()
        return self, log

    def check(self, trainer: FamilyTrainer) -> None:  # noqa: B027
        """Raise `InputError` if it cannot be met on this log, before anything is trained."""

    def choose(self, trainer: FamilyTrainer) -> Chosen:
        """Choose a family by cross-validation, and take its best candidate on the whole table."""
        comparison = trainer.cross_validate(criterion := self.criterion())
        family = trainer.selection.best_family(criterion)
        front = comparison.trained[family]
        candidate = front.candidates[criterion.choose(front)]
        return Chosen(candidate, family, comparison, trainer.table, comparison.held_out.outcomes)

    def conclude(self, evidence: Evidence) -> Evidence:
        """Add to the finished evidence, or raise `InputError` if that shows the goal is missed."""
        return evidence

    def warnings(self, evidence: Evidence) -> Iterator[str]:
        """Say so if the policy has nothing to decide, and name the argument to change."""
        stages = evidence["in_sample"]["stages"]
        if "thinking" in evidence:
            if evidence["in_sample"]["cost"] == evidence["all_stages"]["cost"]:
                yield f"Neither probes nor a cap pay for this goal. {self.to_think_less}".strip()
        elif "samples" in evidence.get("vote", ()):
            if stages == 1:
                yield "Waves do not pay for this goal, so the policy is one request."
        elif "against" in evidence:
            pass  # a router's one stage is an answer in itself
        elif stages == 1:
            yield f"This policy always stops at the first stage. {self.to_think_more}".strip()
        elif stages == evidence["all_stages"]["stages"]:
            yield f"This policy never stops early. {self.to_think_less}".strip()

    def as_dict(self) -> dict[str, Any]:
        """Give the `goal` that a policy file holds."""
        numbers = {name: value for name, value in asdict(self).items() if value not in ({}, None)}
        words = {"words": self.words.format(**numbers)} if self.words else {}
        return {"objective": self.name, **numbers, **words}

    def _require_amount(self, name: str) -> None:
        """Refuse a field that is no number from 0 up, and hold it as a plain float."""
        require_number(f"`{name}`", value := held_as_float(getattr(self, name)), most=LARGEST)
        vars(self)[name] = float(value)

"""`Certified`: what the goals share that ask for the least cost at which some promises hold.

They choose their policy through `certificate/`. A subclass says what it promises, and why that
could not be certified.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxstop.errors import LARGEST, InputError, require_number
from jaxstop.fitting.candidates.rules import try_candidates
from jaxstop.fitting.certificate.guarantee import Guarantee
from jaxstop.fitting.certificate.learn_then_test import certify, sets_to_train, uncertified
from jaxstop.fitting.certificate.promises import Drop, Promise
from jaxstop.fitting.criteria import Criterion, WithinBudget, best_rate
from jaxstop.fitting.goals.base import Chosen, Goal
from jaxstop.fitting.selection.trainer import FamilyTrainer
from jaxstop.runtime.evidence import Evidence, is_in_waves
from jaxstop.traces.table import Traces

_NO_SAVING = 0.005


@dataclass(frozen=True, kw_only=True)
class Certified(Goal):
    """Minimise E[cost], and certify some promises, which may include a bound on the drop."""

    max_drop: float | None = None
    confidence: float = 0.9
    """The chance that the certificate holds."""
    reward_range: Any = (0, 1)
    """The least and the most that a reward can ever be."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("`confidence`", self.confidence, most=1, strict=True)
        if np.shape(ends := self.reward_range) != (2,):
            raise InputError(
                f"`reward_range` takes the lowest and the highest reward, not {ends!r}."
            )
        require_number("The low end of `reward_range`", ends[0], -LARGEST, LARGEST)
        require_number("The high end of `reward_range`", ends[1], ends[0], LARGEST, strict=True)
        vars(self).update(confidence=float(self.confidence), reward_range=list(map(float, ends)))
        if self.max_drop is None:
            return
        self._require_amount("max_drop")
        if self.max_drop >= ends[1] - ends[0]:
            raise InputError(
                f"`max_drop` {self.max_drop:g} allows any policy, as rewards run from {ends[0]:g} "
                f"to {ends[1]:g}. One point of accuracy is 0.01. For other rewards, give "
                "`reward_range`."
            )

    def promises(self, log: Traces) -> list[Promise]:
        """List what is to be certified of a policy for this log."""
        return [] if self.max_drop is None else [Drop(self.max_drop, tuple(self.reward_range))]

    @abstractmethod
    def why_not_certified(self, evidence: Evidence) -> list[str]:
        """Say in some sentences what failed, what the policy does instead, and what may help."""

    def criterion(self) -> Criterion:
        """Any will do, as the certificate's own training replaces it."""
        return best_rate(self.overhead)

    def check(self, trainer: FamilyTrainer) -> None:
        traces, (low, high) = trainer.mode.complete, self.reward_range
        traces.refuse(
            ((traces.reward < low) | (traces.reward > high)) & (self.max_drop is not None),
            f"the reward is outside {low:g} to {high:g}, which the certificate assumes. Give the "
            "least and the most that a reward can ever be, as `reward_range`",
        )

    def choose(self, trainer: FamilyTrainer) -> Chosen:
        """Certify by Learn-then-Test, and compare the other families at the cost that it gives."""
        mode, table = trainer.mode, trainer.table
        trainer.sets_to_train += sets_to_train(mode.log)
        if mode.censoring:
            result = uncertified(table, mode)
        else:
            guarantee = Guarantee(self.promises(mode.log), self.confidence)
            result = certify(mode.log, guarantee, trainer.training(self.criterion()))
        candidate, family = result.contender
        cost = table.mean(try_candidates([candidate], table)[0].cost)
        return Chosen(
            candidate,
            family,
            trainer.cross_validate(WithinBudget(cost)),
            result.tested,
            result.held_out,
            is_out_of_sample=True,
            evidence={"certified": result.certified, "certificate": result.facts},
        )

    def warnings(self, evidence: Evidence) -> Iterator[str]:
        if not evidence["certified"]:
            if not evidence["cut_short"]:  # which is the reason, and has its own warning
                yield " ".join([*self.why_not_certified(evidence), *self._hindrances(evidence)])
        elif evidence["saving"]["value"] < _NO_SAVING and not is_in_waves(evidence):
            yield f"This certifies no saving, or next to none. {self.to_think_less}"
        else:
            yield from super().warnings(evidence)

    def _hindrances(self, evidence: Evidence) -> Iterator[str]:
        """Name whatever else made the tests harder to pass."""
        facts = evidence["certificate"]
        if weakest := facts.get("weakest_segment"):
            yield (
                f"The hardest segment to certify is where {weakest['column']!r} is "
                f"{weakest['label']!r}: log more of it, or merge it with another."
            )
        if stage := facts.get("hardest_stage"):
            yield (
                f"It was tested against every stage, and stage {stage} was the hardest to match. "
                "To promise no more than to match one, name that with `against`."
            )
        if self.limits:
            yield "Only policies within `limits` were tested."
        usual = evidence["instances"] / evidence["groups"]
        if facts["more_groups"] and (largest := facts["largest_group"]) > 3 * usual:
            yield (
                f"The largest group has {largest:,} instances and the mean is {usual:.3g}, which "
                "weakens the test. Keeping fewer of the largest groups' instances would help."
            )


def why_the_drop_failed(evidence: Evidence) -> str:
    """Say how many more groups a bound on the drop would take, or that more would not help."""
    if (more := evidence["certificate"]["more_groups"]) is None:
        return (
            "No cheaper policy seems to lose so little, however many groups you log: try a larger "
            "`max_drop`, or better features."
        )
    return (
        f"It would take about {roughly(more)} more groups than these {evidence['groups']:,}. Or "
        "try a lower `confidence` or a larger `max_drop`."
    )


def roughly(count: float) -> str:
    """Format an estimated count to two significant digits."""
    return f"{float(f'{count:.2g}'):,.0f}"

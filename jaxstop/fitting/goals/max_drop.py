"""The goal of a user whose quality must hold: the least cost whose loss can be certified.

`fit(max_drop=...)` selects it. It chooses its policy through `certificate/`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxstop.errors import LARGEST, InputError, require_number
from jaxstop.fitting.candidates.rules import try_candidates
from jaxstop.fitting.certificate.guarantee import Guarantee
from jaxstop.fitting.certificate.ladder import LADDER_SETS
from jaxstop.fitting.certificate.learn_then_test import certify, uncertified
from jaxstop.fitting.criteria import Criterion, WithinBudget, best_rate
from jaxstop.fitting.goals.base import Chosen, Goal
from jaxstop.fitting.selection.trainer import FamilyTrainer
from jaxstop.runtime.evidence import Evidence, is_in_waves

_NO_SAVING = 0.005


@dataclass(frozen=True, kw_only=True)
class MaxDrop(Goal):
    """Minimise E[cost], and certify that E[reward] is at most `max_drop` below the reference's."""

    name = "max_drop"
    to_think_more = "To think more, try a smaller `max_drop`."
    to_think_less = "To think less, try a larger `max_drop`."

    max_drop: float
    confidence: float = 0.9
    """The chance that the certificate holds."""
    reward_range: Any = (0, 1)
    """The least and the most that a reward can ever be."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_amount("max_drop")
        require_number("`confidence`", self.confidence, most=1, strict=True)
        if np.shape(ends := self.reward_range) != (2,):
            raise InputError(
                f"`reward_range` takes the lowest and the highest reward, not {ends!r}."
            )
        require_number("The low end of `reward_range`", ends[0], -LARGEST, LARGEST)
        require_number("The high end of `reward_range`", ends[1], ends[0], LARGEST, strict=True)
        if self.max_drop >= ends[1] - ends[0]:
            raise InputError(
                f"`max_drop` {self.max_drop:g} allows any policy, as rewards run from {ends[0]:g} "
                f"to {ends[1]:g}. One point of accuracy is 0.01. For other rewards, give "
                "`reward_range`."
            )
        vars(self).update(confidence=float(self.confidence), reward_range=list(map(float, ends)))

    def criterion(self) -> Criterion:
        """Any will do, as the certificate's own training replaces it."""
        return best_rate(self.overhead)

    def check(self, trainer: FamilyTrainer) -> None:
        traces, (low, high) = trainer.mode.complete, self.reward_range
        traces.refuse(
            (traces.reward < low) | (traces.reward > high),
            f"the reward is outside {low:g} to {high:g}, which the certificate assumes. Give the "
            "least and the most that a reward can ever be, as `reward_range`",
        )

    def choose(self, trainer: FamilyTrainer) -> Chosen:
        """Certify by Learn-then-Test, and compare the other families at the cost that it gives."""
        mode, table = trainer.mode, trainer.table
        trainer.sets_to_train += LADDER_SETS
        if mode.censoring:
            result = uncertified(table, mode)
        else:
            guarantee = Guarantee(self.max_drop, self.confidence, self.reward_range)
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
                yield _why_not_certified(self, evidence)
        elif evidence["saving"]["value"] < _NO_SAVING and not is_in_waves(evidence):
            yield f"This certifies no saving, or next to none. {self.to_think_less}"
        else:
            yield from super().warnings(evidence)


def _why_not_certified(goal: MaxDrop, evidence: Evidence) -> str:
    """Word the warning for a failed certificate: what the policy does, and what may help."""
    more, largest = evidence["certificate"]["more_groups"], evidence["certificate"]["largest_group"]
    sentences = [
        f"A drop of at most {goal.max_drop:g} could not be certified, so this policy runs "
        + (
            f"stage {evidence['against']['stage']} alone."
            if "against" in evidence
            else "every sample, in one request."
            if "samples" in evidence.get("vote", ())
            else "one plain request."
            if "thinking" in evidence
            else "every stage."
        ),
        "No cheaper policy seems to lose so little, however many groups you log: try a larger "
        "`max_drop`, or better features."
        if more is None
        else f"It would take about {float(f'{more:.2g}'):,.0f} more groups than these "
        f"{evidence['groups']:,}. Or try a lower `confidence` or a larger `max_drop`.",
    ]
    if weakest := evidence["certificate"].get("weakest_segment"):
        sentences.append(
            f"The hardest segment to certify is where {weakest['column']!r} is "
            f"{weakest['label']!r}: log more of it, or merge it with another."
        )
    if stage := evidence["certificate"].get("hardest_stage"):
        sentences.append(
            f"It was tested against every stage, and stage {stage} was the hardest to match. To "
            "promise no more than to match one, name that with `against`."
        )
    if goal.limits:
        sentences.append("Only policies within `limits` were tested.")
    if more and largest > 3 * (usual := evidence["instances"] / evidence["groups"]):
        sentences.append(
            f"The largest group has {largest:,} instances and the mean is {usual:.3g}, which "
            "weakens the test. Keeping fewer of the largest groups' instances would help."
        )
    return " ".join(sentences)

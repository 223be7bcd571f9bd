"""The goal of a user whose quality must hold: the least cost whose loss can be certified.

`fit(max_drop=...)` selects it.
"""

from dataclasses import dataclass, field

from jaxstop.fitting.goals.certified import Certified, why_the_drop_failed
from jaxstop.runtime.evidence import Evidence


@dataclass(frozen=True, kw_only=True)
class MaxDrop(Certified):
    """Minimise E[cost], and certify that E[reward] is at most `max_drop` below the reference's."""

    name = "max_drop"
    to_think_more = "To think more, try a smaller `max_drop`."
    to_think_less = "To think less, try a larger `max_drop`."

    max_drop: float = field()

    def why_not_certified(self, evidence: Evidence) -> list[str]:
        fallback = "every stage"
        if "against" in evidence:
            fallback = f"stage {evidence['against']['stage']} alone"
        elif "samples" in evidence.get("vote", ()):
            fallback = "every sample, in one request"
        elif "thinking" in evidence:
            fallback = "one plain request"
        return [
            f"A drop of at most {self.max_drop:g} could not be certified, so this policy runs "
            f"{fallback}.",
            why_the_drop_failed(evidence),
        ]

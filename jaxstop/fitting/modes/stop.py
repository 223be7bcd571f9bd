"""The mode that learns when to stop: stages run in order, and the last one that ran answers.

`make_mode` uses it when no other mode applies, and `VoteMode` extends it.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from jaxstop.fitting.candidates.rules import Candidate, fixed_stage
from jaxstop.fitting.criteria import Criterion
from jaxstop.fitting.families import choose_families
from jaxstop.fitting.families.fixed import FIXED
from jaxstop.fitting.families.threshold import THRESHOLD
from jaxstop.fitting.frontier import reference_curves
from jaxstop.fitting.modes.base import Mode, ModeOptions
from jaxstop.fitting.modes.route_evidence import when_to_route
from jaxstop.runtime import FittedPolicy
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.requests import spent_at_once
from jaxstop.traces.table import MOST_STAGES, Traces


class StopMode(Mode):
    """Fits a `FittedPolicy`, which is measured against running every stage."""

    def __init__(self, log: Traces, options: ModeOptions) -> None:
        super().__init__(log, options)
        self.families = choose_families(options.families, options.history)
        self.baselines, self.pilot, self.tuned = (FIXED, THRESHOLD), THRESHOLD, THRESHOLD
        self.fallback = fixed_stage(MOST_STAGES)

    @staticmethod
    def applies(log: Traces, options: ModeOptions) -> bool:
        return True

    def deploy(self, candidate: Candidate, table: Traces) -> FittedPolicy:
        fitted = candidate.deploy(table)
        return fitted if table.voting is None else replace(fitted, compare=table.voting.compare)

    def least_cost(self, table: Traces) -> float:
        return table.mean(spent_at_once(table)[table.starts])

    def reference_curves(self, table: Traces) -> dict[str, Any]:
        return reference_curves(table)

    def warnings(self, table: Traces, criterion: Criterion, held_out: Outcomes) -> Iterator[str]:
        return when_to_route(table, criterion, held_out)

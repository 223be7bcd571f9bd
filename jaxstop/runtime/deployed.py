"""What every kind of fitted policy provides, so that no caller need ask which kind it has.

`FittedPolicy` decides when to stop, and `Router` which stages to run. Evaluation, drift checks,
reports and commands work on either through this base class.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.features.labels import codes_of
from jaxstop.runtime.evidence import Evidence
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

Kind = Literal["stop", "vote", "think", "route"]


class Seen(NamedTuple):
    """Every value of one feature that a policy reads when it is replayed on a log."""

    name: str
    values: NDArray[np.float64]
    instances: NDArray[np.intp]
    """The instance that each value is from."""


class Deployed(ABC):
    """A fitted policy of any kind. Running one changes nothing in it, so threads may share it."""

    stages: int
    goal: Mapping[str, Any]
    evidence: Evidence
    categories: Mapping[str, tuple[str, ...]]

    @cached_property
    def codes(self) -> dict[str, dict[str, int]]:
        """For each feature that is a category, the number that stands for each of its labels."""
        return codes_of(self.categories)

    @property
    def against(self) -> int | None:
        """The one stage that its saving and loss are measured from, or None for every stage."""
        return self.evidence["against"]["stage"] if "against" in self.evidence else None

    def name_of(self, stage: int) -> str:
        """Name a stage, counted from 1, as its log did."""
        names = self.evidence.get("stage_names")
        return repr(names[stage - 1]) if names else f"stage {stage}"

    @property
    @abstractmethod
    def kind(self) -> Kind:
        """What it decides: when to stop, a vote's samples, how long a model thinks, or a route."""

    @property
    @abstractmethod
    def adapts(self) -> bool:
        """Whether it reads anything of an instance, and so may treat two of them differently."""

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The features that a log must have for this policy to be replayed on it."""

    @abstractmethod
    def in_words(self) -> str:
        """Describe what it does, in a sentence or a few."""

    @abstractmethod
    def reference_in_words(self) -> str:
        """Name what its saving and loss are measured from, such as "every stage"."""

    @abstractmethod
    def usage(self) -> str:
        """Give the few lines of Python that run an exported copy of it on one instance."""

    @abstractmethod
    def replayable(self, traces: Traces) -> Traces:
        """Give the most of a log on which its results are known, with fair weights."""

    @abstractmethod
    def replay(self, traces: Traces) -> Outcomes:
        """Give each instance's reward and costs, had this policy run it."""

    @abstractmethod
    def features_seen(self, traces: Traces) -> Iterator[Seen]:
        """Give the values that it would read on a log, for each feature."""

    def notes_on(self, traces: Traces, outcomes: Outcomes) -> Iterator[str]:
        """Give any sentence that a user should read beside these `outcomes` of a replay."""
        return iter(())

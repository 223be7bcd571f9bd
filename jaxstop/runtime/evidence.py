"""The types of what was measured of a policy: its `evidence`.

At run time these are plain dicts, exactly as the policy file holds them and as `docs/formats.md`
lists them. `fit` and a sweep write them, and reports and drift checks read them. Most keys are
optional, as they depend on the goal and the kind of decision, and older files lack some.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict


class Averages(TypedDict):
    """Means over instances. `rate` is reward over time, and None if no time passed."""

    reward: float
    cost: float
    stages: float
    rate: float | None


class IntervalEstimate(TypedDict):
    """A figure, with the low and the high end of its 95% confidence interval."""

    value: float
    interval: list[float]


class RecallAndPrecision(TypedDict):
    """Those of one class, with the 95% `interval` of each. A share of no instance is None."""

    recall: float | None
    precision: float | None
    interval: dict[str, list[float] | None]


class ClassFigures(RecallAndPrecision):
    """A class's figures under the policy, and `before` it if the reference's answers are known."""

    instances: int
    before: RecallAndPrecision | None


class SegmentFigures(TypedDict):
    """The policy's loss and saving on the instances that have one `label` in one `column`."""

    column: str
    label: str
    instances: int
    groups: int
    loss: IntervalEstimate
    saving: float
    positive: NotRequired[ClassFigures]
    """The figures of the class that the policy was fitted to find."""


class SecondCost(TypedDict):
    """Estimates of a second cost, such as latency: its "mean", "p95" and any limited statistic."""

    name: str
    statistics: dict[str, IntervalEstimate]


class VoteFacts(TypedDict):
    """How the votes were recorded. The optional keys are there for a vote in waves."""

    agreement: bool
    """Whether the reward is agreement with the full vote, and not accuracy."""
    samples: NotRequired[int]
    request_cost: NotRequired[float]
    request_cap: NotRequired[int]


class ReferenceStage(TypedDict):
    """The one stage that a router's saving and loss are measured from, and its own means."""

    stage: int
    reward: float
    cost: float


class Shortfall(TypedDict):
    """Why a recall or a precision could not be certified, in the segment that was furthest off."""

    promise: str
    positives: int
    positives_needed: int | None
    """None if more would not help, as even the last stage misses the goal."""
    last_stage: float | None
    best: dict[str, float]
    """The most recall and precision, up to those asked for, that this log can certify."""


class Certificate(TypedDict, total=False):
    """How a policy's certificate was tested, and what logging more groups would gain."""

    training_groups: int
    calibration_groups: int
    largest_group: int
    test: str
    weakest_segment: dict[str, str]
    hardest_stage: int | None
    more_groups: int | None
    drop: float
    all_stages: dict[str, float]
    against: dict[str, float]
    with_more: dict[str, float]
    shortfall: Shortfall
    ladder: dict[str, Any]


class Profile(TypedDict):
    """A feature's distribution at the time of the fit, saved for drift checks.

    `shares` holds the share of values that are missing, and then the share below each of the
    `cuts`. `errors` holds their standard errors.
    """

    cuts: list[float]
    shares: list[float]
    errors: list[float]


class Evidence(TypedDict, total=False):
    """Everything that was measured of a policy when it was fitted."""

    # The policy's own results.
    held_out: Averages
    in_sample: Averages
    standard_error: dict[str, float]
    interval: dict[str, list[float]]
    cost_interval: list[float]
    saving: IntervalEstimate
    loss: IntervalEstimate
    classes: dict[str, ClassFigures]
    classes_against: str
    segments: list[SegmentFigures]
    second_cost: SecondCost
    stops: dict[str, Any]
    profiles: dict[str, Profile]
    certified: bool
    certificate: Certificate

    # What it is compared with.
    first_stage: Averages
    all_stages: Averages
    family: str
    rivals: dict[str, dict[str, Any]]
    frontier: dict[str, dict[str, list[float]]]

    # The table, and how it was fitted.
    instances: int
    stopped_instances: int
    groups: int
    longest: int
    cut_short: bool
    class_columns: list[str]
    vote: VoteFacts
    thinking: dict[str, float]
    units: dict[str, str]
    folds: int
    seed: int
    warnings: list[str]

    # Of a router alone.
    against: ReferenceStage
    stage_names: list[str]
    by_stage: list[dict[str, float]]
    routes: list[dict[str, Any]]

    # Of a sweep's winner alone.
    test: dict[str, Any]
    tested: int
    tested_hard: bool


def is_in_waves(evidence: Mapping[str, Any]) -> bool:
    """Tell whether a policy chose its requests, and is measured against making just one."""
    return "samples" in evidence.get("vote", ()) or "thinking" in evidence

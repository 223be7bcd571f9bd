"""The section [problem]. Each kind has instances to train, score and test on."""

import copy
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from jaxstop._util.advice import reworded
from jaxstop.core.problem import Problem
from jaxstop.errors import InputError
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.normal_scores import normal_scores
from jaxstop.fitting.selection.splits import shuffled, split_before
from jaxstop.io.formats.columnar import folder_parts
from jaxstop.io.trace_table import read_traces
from jaxstop.opencv.cascade.detector import RIGHT_OR_WRONG, Detector
from jaxstop.opencv.cascade.problem import CascadeProblem
from jaxstop.opencv.cascade.responses import Responses, load_responses
from jaxstop.policies import Params, Policy
from jaxstop.problems.mail_sorter import MailSorter
from jaxstop.problems.table import Table, standing_for_all
from jaxstop.runtime import Curve, FittedPolicy
from jaxstop.runtime.scaling import rescale
from jaxstop.storage.files import read_bytes
from jaxstop.sweep.spec.parts.own import call, label, settings_of
from jaxstop.sweep.spec.records import Count, Kind, NonNegative, Number, Part
from jaxstop.traces.table import Traces
from jaxstop.traces.waves import waves_of

_SHARES = (0.6, 0.8)  # where the training instances end, and the scoring ones


class Source(NamedTuple):
    """Where a problem's file is, and how to read and split it."""

    folder: Path
    encoding: str | None
    seed: int
    split_in_units: bool


class Data(NamedTuple):
    """What is read from a problem's file, once for all the runs. A simulator has none."""

    splits: tuple[Any, Any, Any] = (None, None, None)
    """A finite problem each, for training, scoring and testing."""
    digest: str = ""
    scaling: tuple[Curve, ...] = ()
    test_traces: Traces | None = None
    test_responses: Responses | None = None
    audited: bool = False
    """Whether some instances of a log stand for the rest."""

    @property
    def finite(self) -> bool:
        return self.splits[0] is not None


class ProblemPart(Part, frozen=True):
    """A simulator of the user's own, and the base of the rest."""

    usual_policy: ClassVar = "logistic"
    choose_data: ClassVar[tuple[str, ...]] = ()
    """The settings that `load` reads, of those that can vary."""
    keep_the_task: ClassVar[tuple[str, ...]] = ()
    """The settings whose runs can be compared with each other."""

    def load(self, source: Source) -> Data:
        return Data()

    def problem(self, split: Any) -> Problem:
        problem = call(self, "a problem, such as a Simulator", lambda x: isinstance(x, Problem))
        if isinstance(problem, Table | CascadeProblem):
            raise InputError(
                f"{label(self.function)} gives logged instances, so none would be fresh. Use kind "
                '= "table" or "cascade", which hold some out.'
            )
        return problem

    def fitted(self, data: Data, policy: Policy, params: Params) -> FittedPolicy:
        return FittedPolicy.trained_on(self.problem(data.splits[0]), policy, params)

    def detector(self, data: Data, policy: Policy, params: Params) -> Detector | None:
        """If that is how a winner is saved."""
        return None


class Sorter(ProblemPart, frozen=True):
    overhead: NonNegative = 0.1
    gain: NonNegative = 0.1
    base_time: NonNegative = 0.002
    time_slope: NonNegative = 0.2495
    stages: Annotated[int, Meta(ge=1, le=1000)] = 5

    usual_policy = "grid"

    def problem(self, split: Any) -> Problem:
        return MailSorter(self.overhead, self.gain, self.base_time, self.time_slope, self.stages)


class _Logged(ProblemPart, frozen=True, kw_only=True):
    path: str
    overhead: NonNegative = 0.0

    def problem(self, split: Any) -> Problem:
        problem = copy.copy(split)
        vars(problem)["overhead"] = self.overhead
        return problem

    def _file(self, folder: Path) -> Path:
        return folder / os.path.expanduser(self.path)


class LoggedTable(_Logged, frozen=True):
    features: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    columns: dict[str, str] | None = None
    cumulative_cost: bool = False
    wide: bool = False
    stages: tuple[str | int, ...] | None = None
    costs: tuple[NonNegative, ...] | None = None
    encoding: str | None = None

    fixed = (
        "features",
        "ignore",
        "columns",
        "cumulative_cost",
        "wide",
        "stages",
        "costs",
        "encoding",
    )
    choose_data = ("path",)

    def load(self, source: Source) -> Data:
        path, reading = self._file(source.folder), {key: getattr(self, key) for key in self.fixed}
        reading["encoding"] = self.encoding or source.encoding
        try:
            traces = standing_for_all(log := read_traces(path, **reading))
        except InputError as error:
            advice = reworded(str(error), self.fixed, "[problem]'s {}".format, _as_section)
            raise type(error)(advice) from error.__cause__
        traces = shuffled(traces, source.seed, in_units=source.split_in_units)
        splits = split_before(traces, np.multiply(_SHARES, traces.groups.max() + 1))
        if len(splits) < 3:
            raise InputError(f"{path} needs at least 5 groups, to train, score and test on.")
        # A gap that training never saw reads as a typical value, here and in the saved policy.
        curves = normal_scores(DecisionRows(splits[0]))
        scaling = tuple(replace(curve, missing=curve.missing or 0.0) for curve in curves)
        tables = [each.with_stage_and_cost() for each in splits]
        train, score, test = (
            Table(replace(t, features=rescale(scaling, t.features))) for t in tables
        )
        audited = len(traces.lengths) < len(log.lengths) or np.ptp(traces.weights) > 0
        return Data((train, score, test), _digest(path), scaling, splits[2], audited=bool(audited))

    def fitted(self, data: Data, policy: Policy, params: Params) -> FittedPolicy:
        names, stages = data.splits[0].feature_names[:-2], data.splits[0].stages
        fitted = FittedPolicy(
            policy, params, names, stages, scaling=data.scaling, stage_and_cost=True
        )
        if (table := data.test_traces) is None or table.voting is None:
            return fitted
        waves = waves_of(table) if table.has_waves else ()
        waves += waves[-1:] * (stages - len(waves))
        return replace(fitted, waves=waves[:stages], compare=table.voting.compare)


class LoggedCascade(_Logged, frozen=True, kw_only=True):
    overhead: NonNegative = 40_000.0
    score: Literal["stage", "running_sum", "logistic"] = "stage"
    images: Count = 1000
    rewards: tuple[tuple[Number, Number], tuple[Number, Number]] = RIGHT_OR_WRONG

    usual_policy = "band"
    fixed = ("rewards",)
    choose_data = "path", "score", "images"
    keep_the_task = "score", "images"

    def load(self, source: Source) -> Data:
        """Each split has as many positives as negatives, in blocks: neighbours may be alike."""
        responses = load_responses(path := self._file(source.folder))
        classes = [np.flatnonzero(responses.label == label) for label in (1, 0)]
        count = min(map(len, classes))
        if count < 5:
            raise InputError(
                f"{path} needs at least 5 images of each class, to train, score and test on."
            )
        first = min(int(_SHARES[0] * count), self.images)
        images = np.array([each[:count] for each in classes])
        blocks = np.split(images, [first, (first + count) // 2], axis=1)
        problem = CascadeProblem(
            responses[blocks[0].ravel()], rewards=self.rewards, score=self.score
        )
        score, test = (problem.on(responses[block.ravel()]) for block in blocks[1:])
        return Data(
            (problem, score, test), _digest(path), test_responses=responses[blocks[2].ravel()]
        )

    def detector(self, data: Data, policy: Policy, params: Params) -> Detector | None:
        return None if policy.as_band(params) is None else data.splits[0].detector(policy, params)


_BUILT_IN = {"mail_sorter": Sorter, "table": LoggedTable, "cascade": LoggedCascade}


def names() -> list[str]:
    return list(_BUILT_IN)


def named(name: str, given: Mapping[str, Any]) -> Kind:
    return Kind(_BUILT_IN[name])


def own(target: Any, given: Mapping[str, Any]) -> Kind:
    """The kind for a problem, or for `function(**settings)`."""
    function = target if callable(target) else lambda: target
    return Kind(ProblemPart, function, settings_of(function, given))


def _as_section(settings: Mapping[str, Any]) -> str:
    def toml(value: Any) -> str:
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + " }"
        return json.dumps(value, ensure_ascii=False)

    return "[problem] with " + " and ".join(f"{key} = {toml(x)}" for key, x in settings.items())


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    for part in folder_parts(path) if path.is_dir() else [path]:
        digest.update(os.fsencode(part.relative_to(path)) if path.is_dir() else b"")
        digest.update(read_bytes(part, 2**32))
    return digest.hexdigest()

"""The kinds of a spec's [problem] section: the mail sorter, a table, a cascade, or a simulator.

Each kind has separate instances to train, score and test on. A logged one splits its file three
ways in `load`, and a simulator draws from three keys.
"""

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
from jaxstop.problems.table import Table, weighted_complete_instances
from jaxstop.runtime import Curve, FittedPolicy
from jaxstop.runtime.scaling import rescale
from jaxstop.storage.files import read_bytes
from jaxstop.sweep.spec.parts.own import call, label, settings_of
from jaxstop.sweep.spec.records import Count, Kind, NonNegative, Number, Part
from jaxstop.traces.table import Traces
from jaxstop.traces.waves import waves_of

_SHARES = (0.6, 0.8)  # where the training instances end, and the scoring ones


class DataFile(NamedTuple):
    """Where a problem's file is, and how to read and split it."""

    folder: Path
    encoding: str | None
    seed: int
    split_in_units: bool


class Data(NamedTuple):
    """The training, scoring and test splits of a problem's file, read once for all the runs.

    For a simulator, which has no file, the splits are None.
    """

    splits: tuple[Any, Any, Any] = (None, None, None)
    """Three finite problems: for training, for scoring and for testing."""
    digest: str = ""
    scaling: tuple[Curve, ...] = ()
    test_traces: Traces | None = None
    test_responses: Responses | None = None
    audited: bool = False
    """Whether the log was audited, so that its complete instances are weighted to represent all."""

    @property
    def finite(self) -> bool:
        """Whether the instances come from a file, and not from a simulator."""
        return self.splits[0] is not None


class ProblemPart(Part, frozen=True):
    """The settings of a spec's [problem] section, with the methods that load and build it.

    The built-in kinds of problem subclass it, and a user's own simulator uses it as it is.
    """

    usual_policy: ClassVar = "logistic"
    choose_data: ClassVar[tuple[str, ...]] = ()
    """The settings that `load` reads, of those that can vary."""
    keep_the_task: ClassVar[tuple[str, ...]] = ()
    """The settings that may differ between runs whose scores are compared with each other."""

    def load(self, source: DataFile) -> Data:
        """Read and split the problem's file, if it has one."""
        return Data()

    def problem(self, split: Any) -> Problem:
        """Build the problem for one of `Data.splits`, with this configuration's settings."""
        problem = call(self, "a problem, such as a Simulator", lambda x: isinstance(x, Problem))
        if isinstance(problem, Table | CascadeProblem):
            raise InputError(
                f"{label(self.function)} gives logged instances, so none would be fresh. Use kind "
                '= "table" or "cascade", which hold some out.'
            )
        return problem

    def fitted(self, data: Data, policy: Policy, params: Params) -> FittedPolicy:
        """Wrap trained parameters as a `FittedPolicy` that can be saved and deployed."""
        return FittedPolicy.trained_on(self.problem(data.splits[0]), policy, params)

    def detector(self, data: Data, policy: Policy, params: Params) -> Detector | None:
        """Return the trained policy as a `Detector`, or None if a winner is not saved as one."""
        return None


class Sorter(ProblemPart, frozen=True):
    """The settings of the problem "mail_sorter", which are those of `MailSorter`."""

    overhead: NonNegative = 0.1
    gain: NonNegative = 0.1
    base_time: NonNegative = 0.002
    time_slope: NonNegative = 0.2495
    stages: Annotated[int, Meta(ge=1, le=1000)] = 5

    usual_policy = "grid"

    def problem(self, split: Any) -> Problem:
        return MailSorter(self.overhead, self.gain, self.base_time, self.time_slope, self.stages)


class _Logged(ProblemPart, frozen=True, kw_only=True):
    """The base of the kinds of problem that are read from a file."""

    path: str
    overhead: NonNegative = 0.0

    def problem(self, split: Any) -> Problem:
        problem = copy.copy(split)
        vars(problem)["overhead"] = self.overhead
        return problem

    def _file(self, folder: Path) -> Path:
        return folder / os.path.expanduser(self.path)


class LoggedTable(_Logged, frozen=True):
    """The settings of the problem "table": a log of traces, and how `read_traces` reads it."""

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

    def load(self, source: DataFile) -> Data:
        """Read the log, split its groups 60/20/20, and scale the features by the training split."""
        path, reading = self._file(source.folder), {key: getattr(self, key) for key in self.fixed}
        reading["encoding"] = self.encoding or source.encoding
        try:
            traces = weighted_complete_instances(log := read_traces(path, **reading))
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
    """The settings of the problem "cascade": a file of a cascade's responses to labelled images."""

    overhead: NonNegative = 40_000.0
    score: Literal["stage", "running_sum", "logistic"] = "stage"
    images: Count = 1000
    rewards: tuple[tuple[Number, Number], tuple[Number, Number]] = RIGHT_OR_WRONG

    usual_policy = "band"
    fixed = ("rewards",)
    choose_data = "path", "score", "images"
    keep_the_task = "score", "images"

    def load(self, source: DataFile) -> Data:
        """Read the responses, and split them so that each part has equal positives and negatives.

        The parts are contiguous blocks, because neighbouring images may be alike.
        """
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


_BUILT_IN: dict[str, type[ProblemPart]] = {
    "mail_sorter": Sorter,
    "table": LoggedTable,
    "cascade": LoggedCascade,
}


def names() -> list[str]:
    """List the built-in values of `kind` in a spec's [problem] section, the default first."""
    return list(_BUILT_IN)


def named(name: str, given: Mapping[str, Any]) -> Kind:
    """Return the built-in `kind` with this name, for a spec's [problem] section."""
    return Kind(_BUILT_IN[name])


def own(target: Any, given: Mapping[str, Any]) -> Kind:
    """Describe a user's problem as a `kind` for a spec's [problem] section.

    `target` is a problem, or a `function(**settings)` that returns one.
    """
    function = target if callable(target) else lambda: target
    return Kind(ProblemPart, function, settings_of(function, given))


def changes_the_task(key: str, kind: str) -> bool:
    """Tell whether runs on this kind of problem that differ in a setting cannot be compared."""
    section, _, name = key.partition(".")
    if section == "problem":
        return name not in _BUILT_IN.get(kind, ProblemPart).keep_the_task
    return section == "objective"


def _as_section(settings: Mapping[str, Any]) -> str:
    """Format `read_traces` arguments for an error's advice, as '[problem] with key = value'."""

    def toml(value: Any) -> str:
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + " }"
        return json.dumps(value, ensure_ascii=False)

    return "[problem] with " + " and ".join(f"{key} = {toml(x)}" for key, x in settings.items())


def _digest(path: Path) -> str:
    """Hash a data file or, for a data set that is a folder of files, their names and contents."""
    digest = hashlib.sha256()
    for part in folder_parts(path) if path.is_dir() else [path]:
        digest.update(os.fsencode(part.relative_to(path)) if path.is_dir() else b"")
        digest.update(read_bytes(part, 2**32))
    return digest.hexdigest()

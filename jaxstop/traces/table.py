"""`Traces`: the logged stages of many instances, as flat NumPy arrays.

An *instance* is one input to a staged computation, and its *trace* has a row for each stage that
ran. Readers and adapters build this table, and `fit`, `evaluate` and `Table` read it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop._util.advice import keywords
from jaxstop._util.floats import as_array, as_floats
from jaxstop.errors import LARGEST, InputError
from jaxstop.features.inputs import InputLayout
from jaxstop.features.labels import code_of
from jaxstop.traces.classes import Classes, joined_classes
from jaxstop.traces.padded import padded_classes, require_shape, without_padding

MOST_SEGMENTS = 100
"""The most distinct labels that one column of segments may have."""
MOST_STAGES = 10_000
"""The most stages that `fit` accepts in one instance."""
COMPARISONS = ("text", "math", "function")
_BY_ROW = ("features", "cost", "reward", "second_cost", "answer_codes", "wave_sizes", "thinking")
_NUMBERS_BY_INSTANCE = ("audit_chance", "audit_share", "request_cost", "truth_codes")


class Voting(NamedTuple):
    """How a logged vote compared answers, what its reward is, and its server's cap on samples."""

    compare: str = "text"
    """One of `COMPARISONS`."""
    agreement: bool = False
    """Whether the reward is agreement with the full vote, for want of right answers."""
    request_cap: int | None = None
    """The most samples that the server gives in one request. More take more requests."""


@dataclass(frozen=True, eq=False)
class Traces:
    """A log of a staged computation, with a row for each stage of each instance.

    Rows go instance after instance, with stages in order. Nothing is padded, so one long trace
    costs only its own rows. Get one from `read_traces`, from an adapter or from `from_arrays`. The
    optional fields, for audits, classes and votes, are described on their attributes.

    Args:
        features: [rows, features], what is known after each stage.
        cost: [rows], each stage's own cost, in any unit.
        reward: [rows], what stopping after each stage would earn.
        lengths: [instances], the number of stages of each.
        groups: [instances], numbers that related instances share.
        feature_names: A name for each column of `features`.
        source: Where the traces came from, for messages.
        source_rows: [rows], the place of each in that source.
        stopped: [instances], whether a rule stopped each early.
        audit_chance: [instances], the chance that each had of running every stage.
        audit_share: [instances], the share that its system audited.
        segments: By name, a label for each instance.
        second_cost: [rows], a further cost, such as latency.
        second_cost_name: What reports call that cost.
        categories: The labels of each categorical feature.
        answer_codes: [rows], a number for each distinct answer.
        truth_codes: [instances], the right answer of each, numbered likewise.
        classes: The labels that those numbers stand for.
        stage_names: A name for each stage, if they have names.
        voting: How a table of votes was made.
        request_cost: [instances], the part of a stage's cost that is paid for its request.
        wave_sizes: [rows], the number of samples in each stage of a vote, or of tokens of thinking.
        thinking: [rows, 5], for a chain of thinking, the parts of each stage's cost.

    Examples:
        >>> traces = Traces.from_arrays(
        ...     features=[[0.6, 0.9], [0.8, 0.7]], cost=[1, 4], reward=[[0, 1], [1, 1]]
        ... )
        >>> traces.lengths.tolist(), traces.spent.tolist()
        ([2, 2], [1.0, 5.0, 1.0, 5.0])
    """

    features: NDArray[np.float64]
    """[rows, features], with NaN where a value is missing."""
    cost: NDArray[np.float64]
    """[rows]: each stage's own cost."""
    reward: NDArray[np.float64]
    """[rows], or [rows, answers] where the policy picks the answer."""
    lengths: NDArray[np.intp]
    """[instances]: the number of stages of each."""
    groups: NDArray[np.intp]
    """[instances]: those with the same number stay on one side of any split."""
    feature_names: tuple[str, ...]
    source: str = "The traces"
    """The file that they came from, for messages."""
    source_rows: NDArray[np.intp] | None = None
    """[rows]: the place of each in that file."""
    _: KW_ONLY
    stopped: NDArray[np.bool_] | None = None
    """[instances]: whether a rule stopped each before its last stage. None if that is not known."""
    audit_chance: NDArray[np.float64] | None = None
    """[instances]: the chance that each had of running every stage."""
    audit_share: NDArray[np.float64] | None = None
    """[instances]: the share that its system audited, or NaN if that is not known."""
    segments: Mapping[str, NDArray[np.str_]] = field(default_factory=dict)
    """By name, ways to divide the instances: a label for each."""
    second_cost: NDArray[np.float64] | None = None
    """[rows]: a further cost of each stage, such as its latency."""
    second_cost_name: str = "second_cost"
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The labels of each categorical feature, whose column holds indices into them."""
    answer_codes: NDArray[np.float64] | None = None
    """[rows]: a number for each distinct answer, and NaN for none."""
    truth_codes: NDArray[np.float64] | None = None
    """[instances]: the number of each one's right answer, and NaN where it is not known."""
    classes: Classes | None = None
    """None if the answers' numbers only tell which are equal."""
    stage_names: tuple[str, ...] = ()
    voting: Voting | None = None
    request_cost: NDArray[np.float64] | None = None
    """[instances]: in a vote, the part of each stage's cost that is paid for its request."""
    wave_sizes: NDArray[np.float64] | None = None
    """[rows]: each stage's number of samples. With a `request_cost` alone, each stage is one
    sample, and `fit` joins them into waves."""
    thinking: NDArray[np.float64] | None = None
    """[rows, 5]: the part of a stage's cost that is its chunk's prompt; the part that is its probe,
    or the prompt of a request to finish the answer; what the probe before paid to cache its chunk,
    which a later one would pay in its place; whether the stage ended in a probe; and how many of
    its tokens were asked for after the thinking was seen to have closed."""

    def __post_init__(self) -> None:
        for name in (*_BY_ROW, *_NUMBERS_BY_INSTANCE):
            if (values := getattr(self, name)) is not None:
                vars(self)[name] = as_floats(name, values)
        vars(self).update(
            lengths=as_array(self.lengths),
            groups=as_array(self.groups),
            stopped=None if self.stopped is None else as_array(self.stopped).astype(bool),
            segments={
                name: as_array(x).astype(str, copy=False) for name, x in self.segments.items()
            },
        )
        if self.lengths.size == 0 or self.lengths.min() < 1:
            raise InputError("Traces need at least one instance, each with at least one stage.")
        rows = int(self.lengths.sum())
        by_row = {
            "features": (rows, len(self.feature_names)),
            "reward": (rows, *self.reward.shape[1:2]),
            "thinking": (rows, 5),
        }
        for name, values in self._by_instance().items():
            require_shape(name, values, self.lengths.shape)
        for name, labels in self.segments.items():
            require_shape(f"The segments of {name!r}", labels, self.lengths.shape)
        for name, values in self._by_row().items():
            require_shape(name, values, by_row.get(name, (rows,)))
            wrong = (
                np.isinf(values) if name in ("features", "answer_codes") else ~np.isfinite(values)
            )
            if name == "reward" and self.is_cut.any():  # those need not have been graded
                cut = np.repeat(self.is_cut, self.lengths)
                wrong[cut] = np.isinf(values[cut])
            hint = ", in every instance that was not stopped" * bool(
                name == "reward" and self.is_cut.any()
            )
            self.refuse(wrong, f"{name} must be finite{hint}")
            if name.endswith("cost"):
                self.refuse(values < 0, f"{name} must not be negative")
        if (sizes := self.wave_sizes) is not None:
            self.refuse((sizes < 1) | (sizes % 1 != 0), "a wave must have 1, 2, 3 or more samples")
        if self.thinking is not None:
            if sizes is None or self.request_cost is not None:
                raise InputError("Traces of thinking need `wave_sizes`, and no `request_cost`.")
            self.refuse(
                (self.thinking < 0).any(1) | (self.thinking[:, :2].sum(1) > self.cost * (1 + 1e-9)),
                "the costs of a chunk's request and of its probe must be parts of the stage's cost",
            )
        if self.request_cost is not None:
            request = np.repeat(self.request_cost, self.lengths)
            self.refuse(
                ~((request >= 0) & (request <= self.cost * (1 + 1e-9))),
                "the request's cost must be from 0 to the stage's cost, of which it is a part",
            )
        if (chance := self.audit_chance) is not None:
            possible = (chance <= 1) & ((chance > 1 / LARGEST) | ((chance == 0) & self.is_cut))
            self.refuse(
                np.repeat(~possible, self.lengths),
                "audit_chance must be from 0 to 1, and above 0 unless the instance was stopped",
            )

    @classmethod
    def from_arrays(
        cls,
        features: ArrayLike,
        cost: ArrayLike,
        reward: ArrayLike,
        *,
        lengths: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        feature_names: Sequence[str] | None = None,
        cumulative_cost: bool = False,
        segments: Mapping[str, ArrayLike] | None = None,
        second_cost: ArrayLike | None = None,
        answers: ArrayLike | None = None,
        truths: ArrayLike | None = None,
    ) -> Self:
        """Make traces from padded arrays that start with the axes [instances, stages].

        Args:
            features: [instances, stages], or [instances, stages, features]. NaN is a missing value.
            cost: Each stage's cost: [instances, stages], or [stages] or one number for all
                instances.
            reward: [instances, stages], with a third axis if the policy picks among answers.
            lengths: [instances], the number of stages of each. Later entries are ignored.
            groups: A label for each instance. Those that share one stay on one side of any split.
            feature_names: By default `feature_0`, `feature_1` and so on.
            cumulative_cost: Whether each cost is the total so far, and not the stage's own.
            segments: A label for each instance, under a name such as "language".
            second_cost: A further cost, such as latency, in any shape that `cost` may have.
            answers: [instances, stages], the class that each stage answers.
            truths: [instances], the right class. Without it, the last stage's answer stands in.

        Returns:
            The traces, without the padding.
        """
        costs = {"cost": cost} | ({} if second_cost is None else {"second_cost": second_cost})
        logged, fields = without_padding(features, reward, costs, lengths, feature_names)
        traces = cls(
            groups=np.arange(len(logged)) if groups is None else number_groups(groups),
            segments={name: as_array(labels) for name, labels in (segments or {}).items()},
            **fields,
            **padded_classes(answers, truths, logged),
        )
        if not cumulative_cost:
            return traces
        owns: dict[str, Any] = {name: own_costs(fields[name], traces.stage > 0) for name in costs}
        for name, own in owns.items():
            traces.refuse(
                own < 0,
                f"the {name} falls, so it is not a running total. If it is each stage's own, leave "
                "out `cumulative_cost`",
            )
        return replace(traces, **owns)

    @cached_property
    def starts(self) -> NDArray[np.intp]:
        """[instances]: the first row of each."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def stage(self) -> NDArray[np.intp]:
        """[rows]: the stage, counted from 0."""
        return np.arange(len(self.cost)) - np.repeat(self.starts, self.lengths)

    @cached_property
    def spent(self) -> NDArray[np.float64]:
        """[rows]: the cost so far."""
        return self.running_total(self.cost)

    @cached_property
    def second_spent(self) -> NDArray[np.float64]:
        """[rows]: the second cost so far, or zero if there is none."""
        return self.running_total(0 * self.cost if self.second_cost is None else self.second_cost)

    @property
    def has_waves(self) -> bool:
        """Whether this is thinking, or a vote whose table gives its request costs or wave sizes."""
        return self.request_cost is not None or self.wave_sizes is not None

    @cached_property
    def samples(self) -> NDArray[np.intp]:
        """[rows]: the number of samples that a vote has had so far."""
        sizes = self.wave_sizes
        return self.stage + 1 if sizes is None else self.running_total(sizes).astype(np.intp)

    @property
    def is_cut(self) -> NDArray[np.bool_]:
        """[instances]: whether each is censored, that is, known to have been `stopped`."""
        return np.zeros(len(self.lengths), bool) if self.stopped is None else self.stopped

    @cached_property
    def truths(self) -> NDArray[np.float64]:
        """[instances]: the `truth_codes` or else the last stage's answer, and NaN if not known."""
        if self.truth_codes is not None:
            return self.truth_codes
        return np.where(self.is_cut, np.nan, self.answers_at(self.ends))

    @property
    def judged_against(self) -> str:
        """What the `truths` are: "truth", or "last stage" if its answer stands in."""
        return "last stage" if self.truth_codes is None else "truth"

    @property
    def seeks_a_class(self) -> bool:
        """Whether it is being fitted for recall or precision. Its last feature is the answer."""
        return self.classes is not None and self.classes.positive is not None

    def answers_at(self, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the `answer_codes` of these rows, which are NaN if the log has none."""
        return np.full(len(rows), np.nan) if self.answer_codes is None else self.answer_codes[rows]

    @property
    def audit_shares(self) -> NDArray[np.float64]:
        """[instances]: the `audit_share`, which is NaN where the log does not say."""
        return np.full(len(self.lengths), np.nan) if self.audit_share is None else self.audit_share

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """[instances]: the inverse probability weight of each, 1 / `audit_chance`, or else 1.

        It says how many instances each stands for, among those that ran every stage.
        """
        return np.ones(len(self.lengths)) if self.audit_chance is None else 1 / self.audit_chance

    def mean(self, values: np.ndarray) -> float:
        """Average an array of [instances], by the instances' `weights`."""
        return float((values * self.weights).sum() / self.weights.sum())

    @property
    def ends(self) -> NDArray[np.intp]:
        """[instances]: the last row of each."""
        return self.starts + self.lengths - 1

    def running_total(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Sum `values` of [rows] along each trace, in the order that a live run does."""
        totals = values.copy()
        for length in np.unique(self.lengths):
            rows = self.starts[self.lengths == length, None] + np.arange(length)
            totals[rows] = totals[rows].cumsum(axis=1)
        return totals

    def first_rows(self, marked: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Find each instance's first row in the mask `marked`. Every instance must have one."""
        rows = np.flatnonzero(marked)
        return rows[rows.searchsorted(self.starts)]

    def best_rows(self, values: NDArray[np.float64]) -> NDArray[np.intp]:
        """Find each instance's first row at which `values`, an array of [rows], is highest."""
        highest = np.maximum.reduceat(values, self.starts)
        return self.first_rows(values == np.repeat(highest, self.lengths))

    @classmethod
    def concatenate(cls, parts: Sequence["Traces"]) -> Self:
        """Join several logs into one.

        Args:
            parts: Traces with the same features, segments, categories and optional columns.

        Returns:
            Their instances, one part after another. Groups of different parts stay apart.
        """
        if len({part.feature_names for part in parts}) != 1:
            raise InputError("Give traces that all have the same features, in the same order.")
        answering = _joined_answers(parts)
        parts = [replace(x, answer_codes=None, truth_codes=None) for x in parts]
        if any(part.audit_share is not None for part in parts):
            parts = [replace(part, audit_share=part.audit_shares) for part in parts]
        kinds = {
            (*x._by_row(), *x._by_instance(), *x.segments, *x.categories.items(), x.voting)
            for x in parts
        }
        if len(kinds) != 1:
            raise InputError(
                "Give traces that all have the same segments, categories and optional columns."
            )
        groups = [np.unique(part.groups, return_inverse=True)[1] for part in parts]
        offsets = np.cumsum([0, *(each.max() + 1 for each in groups[:-1])])
        first = parts[0]
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in first._by_row() | first._by_instance()
        }
        columns["groups"] = np.concatenate([x + by for x, by in zip(groups, offsets, strict=True)])
        return cls(
            feature_names=first.feature_names,
            segments={
                x: np.concatenate([part.segments[x] for part in parts]) for x in first.segments
            },
            second_cost_name=first.second_cost_name,
            categories=first.categories,
            stage_names=first.stage_names,
            voting=first.voting,
            **columns,
            **answering,
        )

    def take(self, instances: NDArray[np.intp]) -> Self:
        """Return the traces of the `instances` with these indices, in this order."""
        lengths = self.lengths[instances]
        shift = self.starts[instances] - (np.cumsum(lengths) - lengths)
        rows = np.arange(lengths.sum()) + np.repeat(shift, lengths)
        return replace(
            self,
            **{name: values[rows] for name, values in self._by_row().items()},
            **{name: values[instances] for name, values in self._by_instance().items()},
            segments={name: labels[instances] for name, labels in self.segments.items()},
            source_rows=None if self.source_rows is None else self.source_rows[rows],
        )

    def with_stage_and_cost(self) -> Self:
        """Return a copy with two more features: the stage, from 1, and the cost so far.

        These are the extra inputs that a `FittedPolicy` reads.
        """
        features = InputLayout(self.feature_names).table([*self.features.T], self.stage, self.spent)
        return replace(
            self, features=features, feature_names=(*self.feature_names, "stage", "cost")
        )

    def column(self, name: str, labels: Sequence[str] | None = None) -> NDArray[np.float64]:
        """Return one feature as an array of [rows].

        Args:
            name: The feature's name.
            labels: For a category, the labels in the order that a policy knows them.

        Returns:
            Its values or, with `labels`, indices into those, and −1 for a label not among them.
        """
        if name in self.feature_names:
            values = self.features[:, self.feature_names.index(name)]
            own = self.categories.get(name)
        elif name == "answer" and self.answer_codes is not None and self.classes:
            values, own = self.answer_codes, self.classes.labels
        else:
            raise InputError(f"{self.source}: the policy needs the feature {name!r}. Add it.")
        if labels is None and own is not None:
            raise InputError(
                f"{self.source}: the policy reads {name!r} as a number, not a category."
                + " Name it among the `features`." * (name not in self.feature_names)
            )
        if labels is None or labels == own:
            return values
        distinct, places = np.unique(values, return_inverse=True)
        codes = {label: code for code, label in enumerate(labels)}
        given = (x if own is None or np.isnan(x) else own[int(x)] for x in distinct.tolist())
        return np.array([code_of(each, codes) for each in given])[places]

    def locate(self, row: int) -> str:
        """Say where a row came from, in words that can begin a message."""
        if self.source_rows is not None:
            return f"{self.source}, row {self.source_rows[row]}"
        instance = np.searchsorted(self.starts, row, side="right") - 1
        return f"{self.source}, at index [{instance}, {self.stage[row]}]"

    def refuse(self, wrong: NDArray[np.bool_], rule: str) -> None:
        """Raise an `InputError` that states the `rule`, at the first `wrong` row if any is."""
        if wrong.any():
            raise InputError(f"{self.locate(np.argwhere(wrong)[0, 0])}: {rule}.")

    def require_one_reward(self) -> None:
        """Raise an `InputError` if each row has a reward for each of several answers."""
        if self.reward.ndim > 1:
            raise InputError(
                "A fitted policy only stops, so it needs one reward a row, not several."
            )

    def require_graded(self) -> None:
        """Raise an `InputError` if the log gave neither rewards nor the truths that imply them."""
        if self.classes and self.classes.ungraded:
            raise InputError(
                f"{self.source}: no column reward or truth is filled in, and only a fit for recall "
                "or precision against the last stage can do without. If one has another name, say "
                f"so, as in {keywords(columns={'reward': 'correct'})}."
            )

    def require_rewards(self) -> None:
        """Raise an `InputError` if any reward is missing."""
        self.refuse(
            np.isnan(self.reward), "the reward is empty, and no audited instance stands for it"
        )

    def _by_row(self) -> dict[str, Any]:
        return self._given(*_BY_ROW)

    def _by_instance(self) -> dict[str, Any]:
        return self._given("lengths", "groups", "stopped", *_NUMBERS_BY_INSTANCE)

    def _given(self, *names: str) -> dict[str, Any]:
        """Return, by name, those of these fields that are not None."""
        return {name: values for name in names if (values := getattr(self, name)) is not None}


def _joined_answers(parts: Sequence[Traces]) -> dict[str, Any]:
    """Join the answers and truths of several logs, which may each number their classes anew."""
    if all(part.answer_codes is None for part in parts):
        return {}
    answers = [part.answers_at(np.arange(len(part.cost))) for part in parts]
    if len(known := [part.classes for part in parts if part.classes]) < len(parts):
        return {"answer_codes": np.concatenate(answers)}
    truths = [
        np.full(len(x.lengths), np.nan) if x.truth_codes is None else x.truth_codes for x in parts
    ]
    return joined_classes(known, answers, truths)


def number_groups(groups: ArrayLike) -> NDArray[np.intp]:
    """Replace each group's label by its rank among the distinct labels."""
    try:
        return np.unique(as_array(groups), return_inverse=True)[1]
    except TypeError:
        raise InputError("groups must be all numbers or all text, with none missing.") from None


def own_costs(totals: NDArray[np.float64], continues: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Recover each row's own cost from running totals, which restart where `continues` is false."""
    own = totals - np.where(continues, np.roll(totals, 1), 0)
    # Kept to 13 digits of the total, so that 0.3 − 0.1 is the 0.2 that was logged.
    places = 13 - np.ceil(np.log10(np.maximum(totals, 1e-100)))
    scale = 10 ** places.clip(0, 22)
    return np.where((places >= 0) & (places <= 22), np.round(own * scale) / scale, own)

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

from jaxstop._util.floats import as_array, as_floats
from jaxstop.errors import LARGEST, InputError
from jaxstop.features.inputs import InputLayout
from jaxstop.features.labels import code_of

MOST_SEGMENTS = 100
"""The most distinct labels that one column of segments may have."""
MOST_STAGES = 10_000
"""The most stages that `fit` accepts in one instance."""
COMPARISONS = ("text", "math", "function")
_BY_ROW = ("features", "cost", "reward", "second_cost", "answer_codes", "wave_sizes", "thinking")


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
    optional fields, for audits, routing and votes, are described on their attributes.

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
    """[rows]: for routing, a number for each distinct answer, and NaN for none."""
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
        for name in (*_BY_ROW, "audit_chance", "audit_share", "request_cost"):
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
            _require_shape(name, values, self.lengths.shape)
        for name, labels in self.segments.items():
            _require_shape(f"The segments of {name!r}", labels, self.lengths.shape)
        for name, values in self._by_row().items():
            _require_shape(name, values, by_row.get(name, (rows,)))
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

        Returns:
            The traces, without the padding.
        """
        features = as_floats("features", features, lenient=True)
        reward = as_floats("reward", reward, lenient=True)
        shape = features.shape[:2]
        if not (features.ndim in (2, 3) and reward.shape[:2] == shape):
            raise InputError(
                "features and reward must both start with the axes [instances, stages], "
                f"not {features.shape} and {reward.shape}."
            )
        given = {"cost": cost} | ({} if second_cost is None else {"second_cost": second_cost})
        costs: dict[str, Any] = {
            name: as_floats(name, x, lenient=True) for name, x in given.items()
        }
        for name, values in costs.items():
            if values.shape not in ((), shape[1:], shape):
                raise InputError(
                    f"{name} must have shape {shape} or {shape[1:]}, not {values.shape}."
                )
        counts = np.full(shape[0], shape[1]) if lengths is None else as_array(lengths)
        if counts.shape != shape[:1] or counts.dtype.kind not in "iu" or (counts > shape[1]).any():
            raise InputError(f"lengths must be {shape[0]} whole numbers, at most {shape[1]}.")
        features = np.atleast_3d(features)
        if feature_names is None:
            feature_names = [f"feature_{index}" for index in range(features.shape[2])]
        if len(set(feature_names)) < len(feature_names):
            raise InputError(f"feature_names must all differ, not {feature_names}.")
        logged = np.arange(shape[1]) < counts[:, None]
        costs = {name: np.broadcast_to(values, shape)[logged] for name, values in costs.items()}
        traces = cls(
            features=features[logged],
            reward=reward[logged],
            lengths=counts.astype(np.intp),
            groups=np.arange(shape[0]) if groups is None else number_groups(groups),
            feature_names=tuple(feature_names),
            segments={name: as_array(labels) for name, labels in (segments or {}).items()},
            **costs,
        )
        if not cumulative_cost:
            return traces
        costs = {name: own_costs(values, traces.stage > 0) for name, values in costs.items()}
        for name, own in costs.items():
            traces.refuse(
                own < 0,
                f"the {name} falls, so it is not a running total. If it is each stage's own, leave "
                "out `cumulative_cost`",
            )
        return replace(traces, **costs)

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
        return self._running_total(self.cost)

    @cached_property
    def second_spent(self) -> NDArray[np.float64]:
        """[rows]: the second cost so far, or zero if there is none."""
        return self._running_total(0 * self.cost if self.second_cost is None else self.second_cost)

    @property
    def has_waves(self) -> bool:
        """Whether this is thinking, or a vote whose table gives its request costs or wave sizes."""
        return self.request_cost is not None or self.wave_sizes is not None

    @cached_property
    def samples(self) -> NDArray[np.intp]:
        """[rows]: the number of samples that a vote has had so far."""
        sizes = self.wave_sizes
        return self.stage + 1 if sizes is None else self._running_total(sizes).astype(np.intp)

    @cached_property
    def spent_at_once(self) -> NDArray[np.float64]:
        """[rows]: the cost so far, had all those samples, or tokens, been asked for in one wave."""
        if self.thinking is not None:
            request, probe, catch_up, probed, _ = self.thinking.T
            closing = probed * (probe + self._running_total(catch_up))
            return self._running_total(self.cost - probe - request * (self.stage > 0)) + closing
        if self.request_cost is None:
            return self.spent
        made: np.ndarray = self.stage + 1
        if self.wave_sizes is not None:
            made = self._running_total(self.requests_for(self.wave_sizes))
        spared = made - self.requests_for(self.samples)
        return self.spent - spared * np.repeat(self.request_cost, self.lengths)

    @property
    def prices_requests(self) -> bool:
        """Whether it tells what its stages would have cost as one request."""
        return self.request_cost is not None or self.thinking is not None

    @cached_property
    def samples_before(self) -> NDArray[np.intp]:
        """[rows]: the number of samples, or tokens, before each stage."""
        return np.where(self.stage > 0, np.roll(self.samples, 1), 0)

    @cached_property
    def samples_undivided(self) -> NDArray[np.intp]:
        """[rows]: the count before which no wave can end within each stage.

        That is the stage's end, less any tokens that only finish the answer to a chain of thinking.
        """
        answering = 0 if self.thinking is None else self.thinking[:, 4].astype(np.intp)
        return self.samples - answering

    def requests_for(self, samples: np.ndarray) -> np.ndarray:
        """Count the requests that waves of these sizes take: one each, unless there is a cap."""
        cap = self.voting and self.voting.request_cap
        return np.ceil(samples / cap) if cap else np.ones(len(samples))

    @property
    def is_cut(self) -> NDArray[np.bool_]:
        """[instances]: whether each is censored, that is, known to have been `stopped`."""
        return np.zeros(len(self.lengths), bool) if self.stopped is None else self.stopped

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
        if any(part.answer_codes is not None for part in parts):
            parts = [
                x if x.answer_codes is not None else replace(x, answer_codes=x.cost * np.nan)
                for x in parts
            ]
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
        if name not in self.feature_names:
            raise InputError(f"{self.source}: the policy needs the feature {name!r}. Add it.")
        values = self.features[:, self.feature_names.index(name)]
        own = self.categories.get(name)
        if labels is None and own is not None:
            raise InputError(
                f"{self.source}: the policy reads {name!r} as a number, not a category."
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

    def require_rewards(self) -> None:
        """Raise an `InputError` if any reward is missing."""
        self.refuse(
            np.isnan(self.reward), "the reward is empty, and no audited instance stands for it"
        )

    def _by_row(self) -> dict[str, Any]:
        return self._given(*_BY_ROW)

    def _by_instance(self) -> dict[str, Any]:
        return self._given(
            "lengths", "groups", "stopped", "audit_chance", "audit_share", "request_cost"
        )

    def _given(self, *names: str) -> dict[str, Any]:
        """Return, by name, those of these fields that are not None."""
        return {name: values for name in names if (values := getattr(self, name)) is not None}

    def _running_total(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Sum `values` along each trace, in the order that a live run adds them."""
        totals = values.copy()
        for length in np.unique(self.lengths):
            rows = self.starts[self.lengths == length, None] + np.arange(length)
            totals[rows] = totals[rows].cumsum(axis=1)
        return totals


def _require_shape(name: str, values: np.ndarray, shape: tuple[int, ...]) -> None:
    """Raise an `InputError` unless the array called `name` has this shape."""
    if values.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {values.shape}.")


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

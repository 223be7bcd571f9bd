"""`FittedPolicy`: a stopping policy with the names of its inputs, ready to run or to replay.

It wraps one of the families in `policies/`. A vote in waves is such a policy too, whose stages are
requests for several samples.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from jaxstop._util.floats import as_floats
from jaxstop.errors import InputError, require_count
from jaxstop.features.inputs import InputLayout
from jaxstop.features.math_answers import math_verify, same_in_math
from jaxstop.features.votes import Same
from jaxstop.policies import Params, Policy
from jaxstop.policies.words import Input
from jaxstop.runtime.batch import Batch
from jaxstop.runtime.decider import Decider
from jaxstop.runtime.deployed import Deployed, Kind, Seen
from jaxstop.runtime.evidence import Evidence
from jaxstop.runtime.run import Run
from jaxstop.runtime.scaling import Curve, rescale
from jaxstop.storage.trees import map_arrays
from jaxstop.traces.audits import as_logged, complete_instances, keeps_every_stop
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import COMPARISONS, MOST_STAGES, Traces
from jaxstop.traces.thinking import TO_THE_END
from jaxstop.traces.waves import in_waves

_ROWS_FOR_JAX = 2048
_compiled: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()
"""By policy. They are kept apart from it, so that it can still be pickled."""


@dataclass(frozen=True, eq=False)
class FittedPolicy(Decider, Deployed):
    """A trained stopping policy, which decides after each stage whether to run the next.

    Get one from `fit` or `load_policy`, and call `start` once for each instance. Its decisions are
    deterministic, and computed in float64. Running it changes nothing in it, so threads may share
    one.

    Args:
        policy: A member of any family.
        params: Its parameters.
        features: The names of its first inputs.
        stages: It always stops here: at its cap, or at the last stage that it was trained on.
        goal: What it was trained for.
        evidence: What was measured of it. An audit reads from it how far to run.
        scaling: A curve for each input, or none if the policy reads them raw.
        stage_and_cost: Whether two more inputs follow the features: the stage, from 1, and the cost
            so far. By default they do, unless the policy has no room for them.
        history: How many earlier stages' features follow those, latest first. Before there were so
            many, the first stage's stand in.
        categories: The labels of each feature that is a category. Its input is a place among them.
        waves: For a vote, how many samples to ask for at each stage. By default it is one. For
            thinking, how many tokens.
        compare: How a vote's answers are compared: as "text", as "math", or by a "function", which
            `start` must then be given.

    Examples:
        >>> from jaxstop import Threshold
        >>> fitted = FittedPolicy(Threshold(), {"thresholds": np.array([0.9])}, ("sure",), 3)
        >>> run = fitted.start()
        >>> [run.should_stop({"sure": sure}, cost=1.0) for sure in (0.6, 0.95)]
        [False, True]
        >>> fitted.in_words()
        "Stop when 'sure' is above 0.9."
    """

    policy: Policy
    params: Params
    features: tuple[str, ...]
    stages: int
    goal: Mapping[str, Any] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence)
    scaling: Sequence[Curve] = ()
    stage_and_cost: bool | None = field(default=None, kw_only=True)
    history: int = field(default=0, kw_only=True)
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict, kw_only=True)
    waves: tuple[int, ...] = field(default=(), kw_only=True)
    compare: str = field(default="text", kw_only=True)

    def __post_init__(self) -> None:
        require_count("stages", self.stages)
        for size in self.waves:
            require_count("A wave", size)
        vars(self)["waves"] = tuple(map(int, self.waves))
        if len(self.waves) not in (0, self.stages):
            raise InputError(f"waves needs a size for each of the {self.stages} stage(s).")
        if self.compare not in COMPARISONS:
            raise InputError(f"compare must be one of {COMPARISONS}, not {self.compare!r}.")
        require_count("history", self.history, least=0, most=1000)
        if self.history and self.stage_and_cost is False:
            raise InputError("history follows the stage and the cost, so it needs stage_and_cost.")
        self._check_evidence()
        vars(self)["params"] = map_arrays(_read_only, self.params)
        if self.stage_and_cost is None:
            count = len(self.features)
            follow = bool(self.history) or self._takes(count + 2) or not self._takes(count)
            vars(self)["stage_and_cost"] = follow
        others = ", the stage and the cost so far" if self.stage_and_cost else ""
        if len(self.scaling) not in (0, self.layout.width):
            raise InputError(f"scaling needs a curve for each feature{others}.")
        try:
            self.policy.check_sizes(self.stages, self.layout.width)
        except InputError as error:
            raise InputError(f"{error} Its inputs are its features{others}.") from None

    @classmethod
    def trained_on(cls, problem: Any, policy: Policy, params: Params) -> Self:
        """Wrap a policy that was trained on a problem, so that it can be run and saved.

        Args:
            problem: Gives the names of the features and the number of stages.
            policy: The family that was trained.
            params: Its trained parameters.

        Returns:
            A policy that reads just the problem's features, without the stage or the cost.
        """
        return cls(policy, params, problem.feature_names, problem.stages, stage_and_cost=False)

    def start(self, *, audit: float | None = None, rng: Any = None, compare: Any = None) -> Run:
        """Begin one instance.

        Args:
            audit: The chance that it runs every stage, whatever the policy says. With any number
                here, 0 too, the run keeps its `rows` for your log.
            rng: For that draw, such as a NumPy generator. By default it is the system's.
            compare: The function that a vote's traces were made with, if any.

        Returns:
            A run, to consult after each stage.
        """
        return Run(self, audit, rng, compare)

    def start_batch(
        self, size: int, *, audit: float | None = None, rng: Any = None, compare: Any = None
    ) -> Batch:
        """Begin many instances that go through the stages together.

        Args:
            size: The number of instances.
            audit: The chance that each runs every stage, whatever the policy says. With any number
                here, 0 too, the batch keeps its `rows` for your log.
            rng: For those draws, such as a NumPy generator.
            compare: The function that a vote's traces were made with, if any.

        Returns:
            A batch, to consult after each stage.
        """
        return Batch(self, size, audit, rng, compare)

    @property
    def last_stage(self) -> int:
        """Where an audited run ends: the longest trace that it was fitted on, beyond any cap."""
        return max(int(self.evidence.get("longest", 0)), self.stages)

    @property
    def most_samples(self) -> int:
        """All the samples of the votes that it was fitted on, which an audited run asks for."""
        every = TO_THE_END if self.kind == "think" else sum(self.waves)
        return int(self.evidence.get("vote", {}).get("samples", every))

    @property
    def request_cap(self) -> int | None:
        """The most samples that the server of its recording gave in one request."""
        return self.evidence.get("vote", {}).get("request_cap")

    @property
    def class_columns(self) -> Sequence[str] | None:
        """If it was fitted for a class: the known label of each column of a run's probabilities."""
        return self.evidence.get("class_columns")

    @property
    def may_stop_early(self) -> bool:
        """Whether a run can end before `last_stage`, unlike one that always runs every stage."""
        is_fixed = self.stages == 1 or ("family" in self.evidence and not self.adapts)
        return self.stages < self.last_stage or not is_fixed

    @cached_property
    def same(self) -> Same | None:
        """The built-in test of whether two answers agree, if they are compared as math."""
        if self.compare != "math":
            return None
        math_verify()  # or the first answers, if they were plain numbers, would hide its absence
        return same_in_math

    @property
    def adapts(self) -> bool:
        """Whether it reads anything of an instance, unlike the fixed stage that `fit` may give."""
        return bool(self.features or self.scaling)

    @cached_property
    def layout(self) -> InputLayout:
        """The order of its inputs."""
        return InputLayout(self.features, self.history, bool(self.stage_and_cost))

    @property
    def kind(self) -> Kind:
        return "stop" if not self.waves else "think" if "thinking" in self.evidence else "vote"

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(x for x in self.features if x != "answer" or self.class_columns is None)

    def in_words(self) -> str:
        """Describe what it does, in a sentence or two."""
        if self.kind == "think":
            return self._thinking_in_words()
        if len(self.waves) == 1:
            how = "at once" if self.waves[0] > (self.request_cap or np.inf) else "in one request"
            return f"Ask for {self.waves[0]} sample{'s' * (self.waves[0] > 1)} {how}."
        if self.waves:
            rule = self.policy.in_words(self.params, self.inputs())
            return f"Ask for samples in waves of {', '.join(map(str, self.waves))}. {rule}"
        capped = self.stages < self.last_stage
        if "family" in self.evidence and not self.adapts:
            return f"Always stop after stage {self.stages}." if capped else "Run every stage."
        ending = f" Never run more than {self.stages} stages." if capped else ""
        return self.policy.in_words(self.params, self.inputs()) + ending

    def _thinking_in_words(self) -> str:
        *probes, cap = accumulate(self.waves)
        last = "to the end" if cap >= TO_THE_END else f"for at most {cap:,} tokens, and then answer"
        if not probes:
            return f"Think {last}, with no probe on the way."
        rule = self.policy.in_words(self.params, self.inputs())
        return f"Probe {probes_in_words(probes)}. {rule} Otherwise think {last}."

    def reference_in_words(self) -> str:
        if self.kind == "think":
            return "one plain request"
        return f"one request for all {self.most_samples} samples" if self.waves else "every stage"

    def usage(self) -> str:
        if self.kind == "vote":
            return (
                "run = start()\nwhile run.next_samples:  # ask for so many in one request\n"
                "    run.should_stop_on_wave(answers, cost=...)\nrun.answer"
            )
        features = ", ".join(f"{name!r}: ..." for name in self.features)
        return f"run = start()\nrun.should_stop({{{features}}}, cost=...)  # after each stage"

    def replayable(self, traces: Traces) -> Traces:
        """Give the part of a log on which this policy's results are known.

        An audited log counts in full if this policy stops wherever that one was stopped. Otherwise
        only its complete instances count, with their weights.
        """
        traces = in_waves(traces, self.waves)
        if traces.audit_chance is None:
            return complete_instances(traces)
        inputs = self.inputs_on(traces)
        ends = traces.ends[traces.is_cut & (self.stopping_rows(traces) == traces.ends)]
        stops_too = all(
            self.stops(int(stage), inputs[ends[traces.stage[ends] == stage]]).all()
            for stage in np.unique(traces.stage[ends])
        )
        is_known = stops_too and keeps_every_stop(traces)
        return as_logged(traces) if is_known else complete_instances(traces)

    def replay(self, traces: Traces) -> Outcomes:
        traces = in_waves(traces, self.waves)
        return Outcomes.stopping(traces, self.stopping_rows(traces))

    def stopping_rows(self, traces: Traces) -> NDArray[np.intp]:
        """Give the row of a log at which each instance stops, as an array of [instances]."""
        inputs = self.inputs_on(traces)
        rows, running = traces.starts.copy(), np.arange(len(traces.lengths))
        stage = 0
        while len(running := running[traces.lengths[running] > stage + 1]):
            running = running[~self.stops(stage, inputs[rows[running]])]
            rows[running] += 1
            stage += 1
        return rows

    def features_seen(self, traces: Traces) -> Iterator[Seen]:
        ran = traces.stage <= np.repeat(traces.stage[self.stopping_rows(traces)], traces.lengths)
        instances = np.repeat(np.arange(len(traces.lengths)), traces.lengths)[ran]
        for name in self.features:
            yield Seen(name, traces.column(name, self.categories.get(name))[ran], instances)

    def notes_on(self, traces: Traces, outcomes: Outcomes) -> Iterator[str]:
        count = np.sum((outcomes.stages == self.stages) & (traces.lengths > self.stages))
        if count and self.stages == self.last_stage:
            yield (
                f"{count} instance(s) were stopped at stage {self.stages}, the last that the "
                "policy was fitted on."
            )

    def inputs(self) -> list[Input]:
        """Describe each input that the family reads, so that it can put its rule in words."""
        names = self.layout.names()
        if not self.scaling:
            return [Input(name, True, float) for name in names]
        return [
            Input(name, len(curve.knots) > 1 or bool(curve.missing), curve.unscaled)
            for name, curve in zip(names, self.scaling, strict=True)
        ]

    def stops(self, stage: int, inputs: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Tell which instances stop after this stage, from their inputs on the last axis."""
        if stage + 1 >= self.stages:
            return np.ones(inputs.shape[:-1], bool)
        seen = rescale(self.scaling, inputs[..., : self.layout.width])
        return self._on_rows(self.policy.should_stop, stage, seen) & ~np.isnan(seen).any(axis=-1)

    def picked_answers(self, stage: int, inputs: NDArray[np.float64]) -> NDArray[np.intp] | None:
        """Return the answer that the family picks for each row of inputs, if it picks any."""
        if not self.policy.picks_an_answer():
            return None
        seen = rescale(self.scaling, inputs[..., : self.layout.width])
        return self._on_rows(self.policy.answer, stage, seen)

    def with_its_answers(self, traces: Traces) -> Traces:
        """Keep, of a reward for each answer at each row, that of the answer which it would give."""
        if traces.reward.ndim == 1:
            return traces
        if not self.policy.picks_an_answer():
            traces.require_one_reward()
        inputs, answers = self.inputs_on(traces), np.zeros(len(traces.cost), np.intp)
        for stage in range(min(self.stages, traces.lengths.max())):
            rows = traces.stage == stage
            seen = rescale(self.scaling, inputs[rows])
            answers[rows] = self._on_rows(self.policy.answer, stage, seen)
        return replace(traces, reward=traces.reward[np.arange(len(answers)), answers])

    def inputs_on(self, traces: Traces) -> NDArray[np.float64]:
        """Give its inputs at every row of a log, before any scaling, as [rows, inputs]."""
        columns = [traces.column(name, self.categories.get(name)) for name in self.features]
        return self.layout.table(columns, traces.stage, traces.spent)

    def _check_evidence(self) -> None:
        """Check the parts of the evidence that a run reads."""
        longest, vote = self.evidence.get("longest", self.stages), self.evidence.get("vote", {})
        if "family" in self.evidence:  # from `fit`, which saw every stage that it may run
            require_count("The evidence's longest", longest, least=self.stages, most=MOST_STAGES)
        require_count("The evidence's longest", longest)
        if not isinstance(vote, Mapping):
            raise InputError(f"The evidence's vote must be a dict, not {vote!r}.")
        if self.waves:
            further = max(longest - self.stages, 0)  # an audit asks for the rest in one wave
            require_count("The evidence's longest", longest, most=self.stages + 1)
            least = sum(self.waves) + further
            require_count("The vote's samples", vote.get("samples", self.most_samples), least=least)
        columns = self.evidence.get("class_columns", [])
        if not (isinstance(columns, list) and all(isinstance(name, str) for name in columns)):
            raise InputError(f"The evidence's class_columns must be labels, not {columns!r:.80}.")
        require_count("The vote's request_cap", vote.get("request_cap", 1))

    def _family_stops(self, stage: int, seen: list[float]) -> bool:
        return self.policy.should_stop(self.params, stage, np.array(seen))

    def _family_answers(self, stage: int, seen: list[float]) -> int | None:
        picks = self.policy.picks_an_answer()
        return int(self.policy.answer(self.params, stage, np.array(seen))) if picks else None

    def _takes(self, inputs: int) -> bool:
        """Tell whether the family and the scaling accept so many inputs."""
        try:
            self.policy.check_sizes(self.stages, inputs)
            self.policy.should_stop(self.params, 0, np.ones(inputs))
        except Exception:  # a user's policy may check nothing, and fail in its arithmetic
            return False
        return len(self.scaling) in (0, inputs)

    def _on_rows(self, method: Callable[..., Any], stage: int, seen: np.ndarray) -> np.ndarray:
        """Apply a family's `method` to each row of inputs, all at once if the family allows."""
        bound = partial(method, self.params, stage)
        if self._calls_jax and seen.ndim == 2 and len(seen):
            with suppress(TypeError):  # as JAX's errors for code that cannot be traced are
                return self._in_jax(method, stage, seen)
        if self._takes_batches or seen.ndim == 1:
            return np.asarray(bound(seen))
        return np.apply_along_axis(bound, -1, seen)

    def _in_jax(self, method: Callable[..., Any], stage: int, seen: np.ndarray) -> np.ndarray:
        """Map a method over rows as training does, with one compilation for any number of them."""
        jax = sys.modules["jax"]  # which the family has loaded
        compiled = _compiled.setdefault(self, {})
        if method.__name__ not in compiled:
            compiled[method.__name__] = jax.jit(jax.vmap(method, (None, None, 0)))
        padded = np.pad(seen, [(0, -len(seen) % _ROWS_FOR_JAX), (0, 0)], mode="edge")
        parts = np.split(padded, len(padded) // _ROWS_FOR_JAX)
        found = [compiled[method.__name__](self.params, stage, part) for part in parts]
        return np.concatenate(found)[: len(seen)]

    @cached_property
    def _calls_jax(self) -> bool:
        """Whether the family computes in JAX, even when it is given NumPy's arrays."""
        chance = self.policy.continue_probability(self.params, 0, np.ones(self.layout.width))
        return type(chance).__module__.startswith("jax")

    @cached_property
    def _takes_batches(self) -> bool:
        """Whether the family gives the same results on a batch of rows as on each alone.

        Training gives a policy one instance at a time, so it may have been written for that.
        """
        rows = np.random.default_rng(0).random((self.layout.width + 1, self.layout.width))
        chance = partial(self.policy.continue_probability, self.params, 0)
        try:
            together, apart = np.asarray(chance(rows)), np.array(list(map(chance, rows)))
        except Exception:
            return False
        return together.shape == apart.shape and np.allclose(together, apart, atol=0, rtol=1e-3)


def probes_in_words(probes: Sequence[int]) -> str:
    """Say after how many tokens a chain is probed, as in "after 256, 512, …, 4,096 tokens"."""
    shown = [f"{tokens:,}" for tokens in probes]
    if len(shown) > 4 and len(set(np.diff(probes))) == 1:
        shown[2:-1] = ["…"]
    return f"after {', '.join(shown)} tokens" if shown else "never"


def _read_only(array: Any) -> NDArray[np.float64]:
    """Return a float64 copy of a parameter array that cannot be written to."""
    values = as_floats("The parameters", array).copy()
    values.flags.writeable = False
    return values

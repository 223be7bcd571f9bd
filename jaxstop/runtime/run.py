"""`Run`: apply a stopping policy to one live instance.

`FittedPolicy.start` makes it. It computes features with `features/`, and leaves the decision to the
policy's `Decider`. `export` copies this file, so it needs no NumPy.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxstop._util.floats import as_float, as_python, finite_number
from jaxstop.errors import InputError
from jaxstop.features.labels import code_of
from jaxstop.features.probabilities import (
    TO_PROBABILITIES,
    Prediction,
    answer_feature,
    is_numpy,
    probability_features,
)
from jaxstop.features.votes import Vote, choose_same, wave_features
from jaxstop.runtime.served_rows import (
    audit_columns,
    checked_audit,
    draws_audit,
    graded_rows,
    logged_row,
    require_audit,
)


class Run:
    """One instance on its way through the stages, under a stopping policy.

    Get one from `start`. Call one of the `should_stop` methods after each stage, with that stage's
    own cost. A call that is refused has no effect. A run belongs to one thread; its policy may be
    shared.

    Args:
        policy: The fitted policy.
        audit: The chance that it runs every stage. With any number here, the run keeps `rows`.
        rng: The generator for that draw.
        compare: The function that a vote's traces were made with, if any.

    Attributes:
        stages: The number of stages that have run.
        cost: Their total cost.
        stopped: Whether the run has ended.
        audited: Whether it was drawn to run every stage.
        answers: The answer after each stage, if it started with `audit`.
    """

    def __init__(
        self, policy: Any, audit: float | None = None, rng: Any = None, compare: Any = None
    ) -> None:
        self._policy = policy
        self._same = choose_same(policy.compare, compare, policy.same)
        self._unbilled = 0.0
        self._memory: Any = None
        self._inputs: list[float] = []
        self._audit = checked_audit(audit, rng)
        self._chance = 1.0
        self._rows: list[dict[str, Any]] = []
        self.stages = 0
        self.cost = 0.0
        self.stopped = False
        self.audited = draws_audit(self._audit, rng)
        self.answers: list[Any] = []

    def should_stop(self, features: Mapping[str, Any], cost: float, *, last: bool = False) -> bool:
        """Decide whether to stop, from this stage's features.

        Args:
            features: By name. NaN stands for a value that is missing. A policy for recall or
                precision also needs the stage's "answer".
            cost: This stage's own cost.
            last: Whether the instance has no further stage. It then ends, and is logged as whole.

        Returns:
            True to stop, and False to run the next stage.
        """
        if self.stopped:
            raise InputError("This run has stopped. Call start() again for the next instance.")
        policy, codes = self._policy, self._policy.codes
        values = [read_feature(features, name, codes) for name in policy.features]
        cost = finite_number("cost", cost, 0)
        inputs = policy.layout.row(values, self.stages, self.cost + cost, self._inputs)
        self.stopped = last or policy.decide(self.stages, inputs)
        self._inputs, self.stages, self.cost = inputs, self.stages + 1, self.cost + cost
        if self._audit is not None:
            self._log(features, cost, self._audit, last)
        return self.stopped

    def should_stop_on_probabilities(
        self, probabilities: Any, cost: float, features: Mapping[str, float] | None = None
    ) -> bool:
        """Decide whether to stop, from a classifier's probabilities.

        Args:
            probabilities: One for each class, in a list or by label.
            cost: This stage's own cost.
            features: Any further features, by name.

        Returns:
            True to stop. The likeliest class is in `answer`.
        """
        return self._on_output("probabilities", probabilities, cost, features)

    def should_stop_on_logits(
        self, logits: Any, cost: float, features: Mapping[str, float] | None = None
    ) -> bool:
        """Decide whether to stop, from a classifier's logits.

        Args:
            logits: One for each class, in a list or by label.
            cost: This stage's own cost.
            features: Any further features, by name.

        Returns:
            True to stop. The likeliest class is in `answer`.
        """
        return self._on_output("logits", logits, cost, features)

    def should_stop_on_logprobs(
        self, logprobs: Any, cost: float, features: Mapping[str, float] | None = None
    ) -> bool:
        """Decide whether to stop, from log-probabilities.

        Args:
            logprobs: One for each class, or for each of the few tokens that an API lists.
            cost: This stage's own cost.
            features: Any further features, by name.

        Returns:
            True to stop. The likeliest class or token is in `answer`.
        """
        return self._on_output("logprobs", logprobs, cost, features)

    def should_stop_on_answer(
        self, answer: Any, cost: float, features: Mapping[str, float] | None = None
    ) -> bool:
        """Decide whether to stop a vote, from one more sampled answer.

        Args:
            answer: Text or a number, or None if the sample gave none.
            cost: The sample's cost.
            features: Any further features, by name.

        Returns:
            True to stop. The vote's leader is in `answer`.
        """
        return self.should_stop_on_wave([answer], cost, features)

    def should_stop_on_wave(
        self,
        answers: Sequence[Any],
        cost: float,
        features: Mapping[str, float] | None = None,
        *,
        request_cost: float | None = None,
    ) -> bool:
        """Decide whether to stop a vote, from the answers to one request.

        Args:
            answers: If they are fewer than `next_samples`, the wave stays open for the rest.
            cost: The request's whole cost.
            features: Any further features, by name.
            request_cost: The prompt's part of `cost`, which `rows` need to be fitted on again.

        Returns:
            True to stop, and False to ask for `next_samples` more.
        """
        answers, cost = wave_of(answers), finite_number("cost", cost, 0)
        if request_cost is not None:
            request_cost = finite_number("request_cost", request_cost, 0, cost)
        before, policy = self._recall(Vote), self._policy
        vote, computed = wave_features(before, answers, cost, self._same)
        if policy.waves and not self.stopped:
            if len(answers) > (wanted := self.next_samples):
                raise InputError(f"This wave has room for {wanted} samples, not {len(answers)}.")
            if len(answers) < wanted:
                self._memory, self._unbilled = vote, self._unbilled + cost
                return False
        logged = vote_columns(policy, self.stages, request_cost) if self._audit is not None else {}
        stops = self._advance(vote, {**computed, **logged}, self._unbilled + cost, features)
        self._unbilled = 0.0
        return stops

    @property
    def next_samples(self) -> int:
        """How many samples of a vote to ask for now. It is 0 once the run has stopped."""
        if self.stopped or not self._policy.waves:
            return int(not self.stopped)
        return self._policy.samples_after(self.stages) - getattr(self._memory, "samples", 0)

    @property
    def answer(self) -> Any:
        """The likeliest class's index, the vote's leader or the policy's choice, if any."""
        if self._memory is not None:
            return self._memory.answer
        return self._policy.choose(self.stages - 1, self._inputs) if self.stages else None

    def rows(self, instance: Any, rewards: Sequence[float] | None = None) -> list[dict[str, Any]]:
        """Return this run's log. The run must have started with `audit`.

        Args:
            instance: The id to log it under.
            rewards: One for each stage that ran. Without them, the column is left for you to fill
                in.

        Returns:
            A row of a trace table for each stage that ran, as a dict of plain values.
        """
        audit = audit_columns(self._policy, require_audit(self._audit), self.audited, self.stages)
        return graded_rows(self._rows, instance, rewards, audit)

    def _on_output(
        self, given: str, output: Any, cost: float, features: Mapping[str, float] | None
    ) -> bool:
        """Decide from a classifier's output, of the kind that `given` names, such as "logits"."""
        output, columns = _one_row(output), self._policy.class_columns
        probabilities = TO_PROBABILITIES[given](output)
        now, computed = probability_features(self._recall(Prediction), probabilities)
        if columns is not None and (features is None or "answer" not in features):
            computed["answer"] = answer_feature(columns, output, now.answer)
        return self._advance(now, computed, cost, features)

    def _log(self, features: Mapping[str, float], cost: float, audit: float, last: bool) -> None:
        """Keep the stage's row, and overrule a stop if this run is audited."""
        early = self.stages < self._policy.last_stage and not last
        if self.stopped and early:
            self._chance, self.stopped = audit, not self.audited
        roles = {
            "stage": self.stages,
            "cost": cost,
            "stopped": int(self.stopped and early),
            "audit_chance": self._chance,
        }
        self._rows.append(logged_row(roles, features, self._policy.features))
        self.answers.append(self.answer)

    def _recall(self, kind: type) -> Any:
        """Return what earlier stages remembered, which must be of this `kind`, or a new one."""
        if (self.stages or self._memory) and not isinstance(self._memory, kind):
            raise InputError("Use the same should_stop method at every stage of a run.")
        return self._memory or kind()

    def _advance(
        self, memory: Any, computed: dict[str, float], cost: float, own: Mapping[str, float] | None
    ) -> bool:
        """Decide from `computed` features and the user's `own`, and only then keep `memory`."""
        stops = self.should_stop(computed if own is None else {**computed, **own}, cost)
        self._memory = memory
        if self.answers:
            self.answers[-1] = memory.answer
        return stops


def wave_of(answers: Any) -> list[Any]:
    """Return the answers to one request as a list, or raise if they are no list or are empty."""
    answers = as_python(answers)
    if isinstance(answers, (str, bytes, Mapping)) or not hasattr(answers, "__len__"):
        raise InputError(f"A wave must be a list of answers, not {str(answers)[:80]!r}.")
    if len(answers) == 0:
        raise InputError("A wave needs at least one answer. Give None for a sample that gave none.")
    return list(answers)


def vote_columns(policy: Any, stage: int, request_cost: Any) -> dict[str, Any]:
    """Return the `vote_` columns that a live vote logs at this stage.

    They say how answers are compared, how many samples the wave had, and a request's cost and most
    samples. With them, a policy that is fitted on the log is again the same kind of vote.
    """
    if not (policy.waves or policy.compare != "text"):
        return {}
    columns = {"vote_compare": policy.compare}
    if policy.waves:
        before = policy.samples_after(stage - 1) if stage else 0
        columns["vote_samples"] = policy.samples_after(stage) - before
        if request_cost is not None:
            columns["vote_request_cost"] = request_cost
        if policy.request_cap:
            columns["vote_request_cap"] = policy.request_cap
    return columns


def _one_row(values: Any) -> Any:
    """Drop the leading axis of an array of [1, classes], and refuse several rows."""
    if not (hasattr(values, "shape") and len(values.shape) > 1):
        return values
    if values.shape[0] != 1 or len(values.shape) > 2:
        raise InputError("Give one instance's probabilities, not several rows of them.")
    return values[0] if is_numpy(values) else as_python(values)[0]


def read_feature(features: Mapping[str, Any], name: str, codes: Mapping[str, Any]) -> float:
    """Read the feature `name` of a live instance as a float.

    `codes` maps each categorical feature's labels to numbers. Any other feature must be a finite
    number or NaN.
    """
    try:
        value = features[name]
    except KeyError:
        raise InputError(f"Feature {name!r} is missing. The policy needs it.") from None
    except (TypeError, IndexError):
        raise InputError(f"Give the features by name, as in {{{name!r}: 0.9}}.") from None
    if name in codes:
        return code_of(value, codes[name])
    try:
        number = value if type(value) is float else as_float(value)
        if not math.isinf(number):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} is {value!r}. Give a finite number, or NaN if it is missing.")

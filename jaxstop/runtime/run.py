"""One instance on its way through the stages. `export` copies this, so it needs no NumPy."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxstop._util.floats import as_float, as_python, finite_number
from jaxstop.errors import InputError
from jaxstop.features.labels import code_of
from jaxstop.features.probabilities import (
    Prediction,
    from_logits,
    from_logprobs,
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
    """Call one of the `should_stop` methods after each stage, with that stage's own cost.

    A call that is refused has no effect. A run belongs to one thread; its policy may be shared.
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

    def should_stop(self, features: Mapping[str, float], cost: float) -> bool:
        """Decide from features by name. NaN stands for a value that is missing."""
        if self.stopped:
            raise InputError("This run has stopped. Call start() again for the next instance.")
        policy, codes = self._policy, self._policy.codes
        values = [read_feature(features, name, codes) for name in policy.features]
        cost = finite_number("cost", cost, 0)
        inputs = policy.layout.row(values, self.stages, self.cost + cost, self._inputs)
        self.stopped = policy.decide(self.stages, inputs)
        self._inputs, self.stages, self.cost = inputs, self.stages + 1, self.cost + cost
        if self._audit is not None:
            self._log(features, cost, self._audit)
        return self.stopped

    def should_stop_on_probabilities(
        self, probabilities: Any, cost: float, features: Mapping[str, float] | None = None
    ) -> bool:
        """Decide from a probability for each class, in a list or by label, and any `features`."""
        step = probability_features(self._recall(Prediction), _one_row(probabilities))
        return self._advance(*step, cost, features)

    def should_stop_on_logits(
        self, logits: Any, cost: float, features: Mapping[str, float] | None = None
    ) -> bool:
        """Decide from a logit for each class, in a list or by label."""
        return self.should_stop_on_probabilities(from_logits(_one_row(logits)), cost, features)

    def should_stop_on_logprobs(
        self, logprobs: Any, cost: float, features: Mapping[str, float] | None = None
    ) -> bool:
        """Decide from a log-probability for each class, or for the few tokens that an API lists."""
        return self.should_stop_on_probabilities(from_logprobs(_one_row(logprobs)), cost, features)

    def should_stop_on_answer(
        self, answer: Any, cost: float, features: Mapping[str, float] | None = None
    ) -> bool:
        """Decide from one more sampled answer, or None if the sample gave none."""
        return self.should_stop_on_wave([answer], cost, features)

    def should_stop_on_wave(
        self,
        answers: Sequence[Any],
        cost: float,
        features: Mapping[str, float] | None = None,
        *,
        request_cost: float | None = None,
    ) -> bool:
        """Decide from the answers to one request, and its whole cost.

        If they are fewer than `next_samples`, the wave stays open for the rest. `request_cost` is
        the prompt's part of the cost, which `rows` need if they are to be fitted on again.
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
        """This run's rows of a trace table, as plain values. It must have started with `audit`.

        Without `rewards`, one for each stage that ran, the column is left for you to fill in.
        """
        audit = audit_columns(self._policy, require_audit(self._audit), self.audited, self.stages)
        return graded_rows(self._rows, instance, rewards, audit)

    def _log(self, features: Mapping[str, float], cost: float, audit: float) -> None:
        """Keep the stage's row, and overrule a stop if this run is audited."""
        early = self.stages < self._policy.last_stage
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
        if (self.stages or self._memory) and not isinstance(self._memory, kind):
            raise InputError("Use the same should_stop method at every stage of a run.")
        return self._memory or kind()

    def _advance(
        self, memory: Any, computed: dict[str, float], cost: float, own: Mapping[str, float] | None
    ) -> bool:
        stops = self.should_stop(computed if own is None else {**computed, **own}, cost)
        self._memory = memory
        if self.answers:
            self.answers[-1] = memory.answer
        return stops


def wave_of(answers: Any) -> list[Any]:
    answers = as_python(answers)
    if isinstance(answers, (str, bytes, Mapping)) or not hasattr(answers, "__len__"):
        raise InputError(f"A wave must be a list of answers, not {str(answers)[:80]!r}.")
    if len(answers) == 0:
        raise InputError("A wave needs at least one answer. Give None for a sample that gave none.")
    return list(answers)


def vote_columns(policy: Any, stage: int, request_cost: Any) -> dict[str, Any]:
    """What a vote's row must say, so that a policy fitted on it again is still the same kind."""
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
    if not (hasattr(values, "shape") and len(values.shape) > 1):
        return values
    if values.shape[0] != 1 or len(values.shape) > 2:
        raise InputError("Give one instance's probabilities, not several rows of them.")
    return values[0] if is_numpy(values) else as_python(values)[0]


def read_feature(features: Mapping[str, Any], name: str, codes: Mapping[str, Any]) -> float:
    """A number or, if the feature is among the `codes`, its label's."""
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

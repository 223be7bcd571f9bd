"""`Batch`: apply a stopping policy to many instances that go through the stages together.

It is the array form of `Run`, and `FittedPolicy.start_batch` makes it. `batch_columns` checks its
arguments, `batch_predictions` reads class probabilities, and `batch_log` keeps its rows.
"""

from collections.abc import Mapping, Sequence, Set, Sized
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop._util.floats import as_python
from jaxstop.errors import InputError, require_count
from jaxstop.features.probabilities import Prediction, answer_feature
from jaxstop.features.votes import Vote, choose_same, wave_features
from jaxstop.runtime.batch_columns import Columns, Features, as_columns
from jaxstop.runtime.batch_log import BatchLog
from jaxstop.runtime.batch_predictions import predictions
from jaxstop.runtime.run import vote_columns, wave_of


class Batch:
    """Many instances on their way through the stages, under one stopping policy.

    Get one from `FittedPolicy.start_batch`. Run each stage on the instances in `running` alone, and
    pass what it gave, in that order, to one of the `should_stop` methods. Each returns a mask of
    those that stop, and takes them out of `running`.

    Args:
        fitted: The policy.
        size: The number of instances.
        audit: The chance that each runs every stage. With any number here, the batch keeps `rows`.
        rng: The generator for those draws.
        compare: The function that a vote's traces were made with, if any.

    Attributes:
        running: The indices of the instances that have not stopped.
        stages: [size], the number of stages that each has run.
        cost: [size], each one's cost so far.
        audited: [size], whether each was drawn to run every stage.

    Examples:
        >>> from jaxstop import FittedPolicy, Threshold
        >>> fitted = FittedPolicy(Threshold(), {"thresholds": np.array([0.9])}, ("sure",), 3)
        >>> batch = fitted.start_batch(3)
        >>> batch.should_stop({"sure": [0.95, 0.6, 0.99]}, cost=1.0).tolist()
        [True, False, True]
        >>> batch.running.tolist()
        [1]
    """

    def __init__(
        self,
        fitted: Any,
        size: int,
        audit: float | None = None,
        rng: Any = None,
        compare: Any = None,
    ) -> None:
        require_count("size", size, least=0)
        self._same = choose_same(fitted.compare, compare, fitted.same)
        self._fitted, self._stage = fitted, 0
        self._memory: Any = None
        self._remembered = 0
        self._previous: Any = ()
        self.running = np.arange(size)
        self.stages = np.zeros(size, np.intp)
        self.cost = np.zeros(size)
        self._answers: Any = None
        self._picked: Any = None
        self._log, self._chance = BatchLog(fitted, size, audit, rng), np.ones(size)
        self.audited = self._log.audited

    @property
    def answers(self) -> Any:
        """Each instance's answer so far, as `Run.answer` gives it."""
        return self._picked if self._answers is None else self._answers

    @property
    def next_samples(self) -> int:
        """How many samples of a vote to ask for now, for each instance in `running`."""
        so_far = self._fitted.samples_after(self._stage - 1) if self._stage else 0
        return self._fitted.samples_after(self._stage) - so_far if len(self.running) else 0

    def should_stop(
        self, features: Features, cost: ArrayLike, *, last: ArrayLike = False
    ) -> NDArray[np.bool_]:
        """Decide which running instances stop, from this stage's features.

        Args:
            features: By name, one value for all of `running` or one for each. NaN is missing.
            cost: This stage's own cost, for all or for each.
            last: Marks the instances that have no further stage, which stop regardless.

        Returns:
            A mask of those that stop, in the order that `running` had before the call.
        """
        running = self._still_running()
        read, fitted = Columns(len(running)), self._fitted
        values = [read.feature(features, name, fitted.codes) for name in fitted.features]
        spent = self.cost[running] + (cost := read.costs(cost))
        ended = read.numbers("last", last) > 0
        row = fitted.layout.row(values, self._stage, spent, self._previous)
        inputs = np.empty((len(running), len(row)), order="F")
        for index, column in enumerate(row):
            inputs[:, index] = column
        stops = self._fitted.stops(self._stage, inputs) | ended
        if self._log.audit is not None:
            early = stops & ~ended & (self._stage + 1 < self._fitted.last_stage)
            stops = stops & ~(early & self.audited[running])
            self._chance[running[early]] = self._log.audit
            roles = {
                "stage": self._stage + 1,
                "cost": cost,
                "stopped": (early & stops).astype(int),
                "audit_chance": self._chance[running],
            }
            self._log.add(running, roles, as_columns(features))
        if (picked := self._fitted.picked_answers(self._stage, inputs)) is not None:
            self._picked = np.zeros_like(self.stages) if self._picked is None else self._picked
            self._picked[running] = picked
        self._stage += 1
        self.stages[running], self.cost[running] = self._stage, spent
        self.running = running[~stops]
        if fitted.history:
            self._previous = inputs[~stops].T
        return stops

    def should_stop_on_probabilities(
        self,
        probabilities: ArrayLike,
        cost: ArrayLike,
        features: Features | None = None,
        *,
        last: ArrayLike = False,
    ) -> NDArray[np.bool_]:
        """Decide which running instances stop, from a classifier's probabilities.

        Args:
            probabilities: [running, classes], or a list of what a `Run` takes.
            cost: This stage's own cost, for all or for each.
            features: Any further features, by name.
            last: Marks the instances that have no further stage.

        Returns:
            A mask of those that stop.
        """
        return self._on_outputs("probabilities", probabilities, cost, features, last)

    def should_stop_on_logits(
        self,
        logits: ArrayLike,
        cost: ArrayLike,
        features: Features | None = None,
        *,
        last: ArrayLike = False,
    ) -> NDArray[np.bool_]:
        """Decide which running instances stop, from a classifier's logits.

        Args:
            logits: [running, classes], or a list of what a `Run` takes.
            cost: This stage's own cost, for all or for each.
            features: Any further features, by name.
            last: Marks the instances that have no further stage.

        Returns:
            A mask of those that stop.
        """
        return self._on_outputs("logits", logits, cost, features, last)

    def should_stop_on_logprobs(
        self,
        logprobs: ArrayLike,
        cost: ArrayLike,
        features: Features | None = None,
        *,
        last: ArrayLike = False,
    ) -> NDArray[np.bool_]:
        """Decide which running instances stop, from log-probabilities of classes or tokens.

        Args:
            logprobs: [running, classes], or a list of what a `Run` takes.
            cost: This stage's own cost, for all or for each.
            features: Any further features, by name.
            last: Marks the instances that have no further stage.

        Returns:
            A mask of those that stop.
        """
        return self._on_outputs("logprobs", logprobs, cost, features, last)

    def should_stop_on_answers(
        self,
        answers: Sequence[Any],
        cost: ArrayLike,
        features: Features | None = None,
        *,
        last: ArrayLike = False,
    ) -> NDArray[np.bool_]:
        """Decide which running votes stop, from one more sampled answer for each.

        Args:
            answers: One for each of `running`, with None for a sample that gave none.
            cost: The sample's cost, for all or for each.
            features: Any further features, by name.
            last: Marks the instances that have no further sample.

        Returns:
            A mask of those that stop.
        """
        waves = [[answer] for answer in self._one_each("answers", answers)]
        return self.should_stop_on_waves(waves, cost, features, last=last)

    def should_stop_on_waves(
        self,
        waves: Sequence[Sequence[Any]],
        cost: ArrayLike,
        features: Features | None = None,
        *,
        last: ArrayLike = False,
        request_cost: ArrayLike | None = None,
    ) -> NDArray[np.bool_]:
        """Decide which running votes stop, from a wave of sampled answers for each.

        Args:
            waves: A list of `next_samples` answers for each of `running`.
            cost: The wave's whole cost, for all or for each.
            features: Any further features, by name.
            last: Marks the instances that have no further samples.
            request_cost: The prompt's part of `cost`, which `rows` need to be fitted on again.

        Returns:
            A mask of those that stop.
        """
        running, read = self._still_running(), Columns(len(self.running))
        before = self._recall(list) or [Vote()] * len(running)
        waves = list(map(wave_of, self._one_each("waves", waves)))
        if self._fitted.waves and {*map(len, waves)} != {self.next_samples}:
            raise InputError(f"Each instance's wave must have {self.next_samples} answers.")
        costs = np.broadcast_to(read.costs(cost), len(running)).tolist()
        votes, rows = zip(
            *map(wave_features, before, waves, costs, repeat(self._same)), strict=True
        )
        computed = {name: [row[name] for row in rows] for name in rows[0]}
        request = None if request_cost is None else read.costs(request_cost)
        if request is not None and (request > costs).any():
            raise InputError("request_cost is the prompt's part of cost, so it cannot be more.")
        computed |= vote_columns(self._fitted, self._stage, request)
        stops = self.should_stop(computed | as_columns(features), cost, last=last)
        self._memory = [vote for vote, stopped in zip(votes, stops, strict=True) if not stopped]
        self._keep_answers(running, np.array([vote.answer for vote in votes], object))
        return stops

    def rows(
        self, instances: ArrayLike | None = None, rewards: ArrayLike | None = None
    ) -> dict[str, np.ndarray]:
        """Return the log of what has run. The batch must have started with `audit`.

        Args:
            instances: An id for each instance. By default they count from 0.
            rewards: [size, stages], read only where a stage ran. Without it, the column is left for
                you to fill in.

        Returns:
            The columns of a trace table, by name.
        """
        return self._log.graded(self._log.columns(), instances, rewards)

    def _on_outputs(
        self, given: str, outputs: Any, cost: ArrayLike, features: Features | None, last: ArrayLike
    ) -> NDArray[np.bool_]:
        """Decide from class outputs of the kind that `given` names, such as "logits"."""
        running, before = self._still_running(), self._recall(Prediction) or Prediction()
        now, computed = predictions(before, given, outputs, len(running))
        own, columns = as_columns(features), self._fitted.class_columns
        if columns is not None and "answer" not in own:
            first = next(iter(outputs)) if isinstance(outputs, Sequence) else ()
            named = {x: answer_feature(columns, first, x) for x in set(now.answer.tolist())}
            computed["answer"] = [named[each] for each in now.answer.tolist()]
        stops = self.should_stop(computed | own, cost, last=last)
        self._memory = Prediction(*(each[~stops] for each in now))
        self._keep_answers(running, now.answer)
        return stops

    def _still_running(self) -> NDArray[np.intp]:
        if len(self.running) == 0:
            raise InputError("Every instance has stopped. Check `running` before each stage.")
        return self.running

    def _one_each(self, name: str, given: Any) -> list[Any]:
        """Return `given` as a list, checked to have an entry for each running instance."""
        count = len(self._still_running())
        if isinstance(given, Mapping | Set | str) or not isinstance(given, Sized):
            raise InputError(
                f"{name} must be a list in the order of `running`, not a {type(given).__name__}."
            )
        if len(given := as_python(given)) != count:
            raise Columns(count).wrong_size(name, (len(given),))
        return list(given)

    def _recall(self, kind: type) -> Any:
        """Return what the last stage remembered, which must be of this `kind`."""
        if self._stage and not (isinstance(self._memory, kind) and self._remembered == self._stage):
            raise InputError("Use the same should_stop method at every stage of a batch.")
        return self._memory

    def _keep_answers(self, running: NDArray[np.intp], answers: np.ndarray) -> None:
        if self._answers is None:
            self._answers = np.empty_like(answers)
        self._answers = self._answers.astype(np.result_type(self._answers, answers), copy=False)
        self._answers[running], self._remembered = answers, self._stage

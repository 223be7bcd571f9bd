"""`OnlineLearner`: Direct Gradient Ascent on the decisions of a live system.

Decisions are made in NumPy, one stage at a time. Each full batch of outcomes takes one jitted step
of `dga`, in float64, on the estimator in `records`.
"""

import logging
import math
import threading
import time
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from numpy.typing import ArrayLike

from jaxstop._util.floats import as_floats, finite_number, held_as_float
from jaxstop._util.node import Node, stored_fields
from jaxstop.core.objectives import Means, Objective, Price, rate
from jaxstop.core.params import check_params, float_params, keys_as_numbers
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.online.records import Record, StackedRecords, batch_value, stack
from jaxstop.online.state_file import LearnerState, load_state, save_state
from jaxstop.optim.gradient_ascent import dga
from jaxstop.optim.transforms import Ascent, first_state, gradient_point
from jaxstop.policies import Hard, Params, Policy
from jaxstop.storage.files import PathLike

# Adam's usual eps would swamp the gradient of a rate whose times are in nanoseconds. Updates are
# in float64, which can square such a gradient.
_DEFAULT_TRANSFORM = optax.adam(0.06, eps=1e-100)
_LARGEST = 1e30

logger = logging.getLogger(__name__)


class OnlineLearner:
    """A policy that decides when to stop in a live system, and learns from each reported outcome.

    It improves by the score-function gradient.

    It needs only the stages that ran and the reward where it stopped. Instances may overlap, and
    outcomes may come late, in any order and from any thread. A refused call changes nothing.

    Args:
        policy: A soft policy. Its chance decisions are how the learner explores.
        params: The initial parameters.
        stages: The most stages that an instance has.
        overhead: The time that every instance takes besides its stages.
        objective: Any function of `Means`.
        transform: An Optax transform. The default is Adam, at a rate that suits features of about
            unit size.
        batch: The number of outcomes in each update.
        seed: The seed of the random decisions.

    Examples:
        >>> from jaxstop import SigmoidGrid
        >>> learner = OnlineLearner(SigmoidGrid(), np.zeros((5, 5)), stages=5)
        >>> ticket = learner.start()
        >>> while not learner.should_stop(ticket, features=0.7, cost=0.1):
        ...     pass
        >>> learner.report(ticket, reward=1.0)
        >>> learner.pending
        []
    """

    def __init__(
        self,
        policy: Policy,
        params: Params,
        *,
        stages: int,
        overhead: float = 0.0,
        objective: Objective = rate,
        transform: optax.GradientTransformation | None = None,
        batch: int = 100,
        seed: int = 0,
    ) -> None:
        check_params(policy, params)
        require_count("stages", stages)
        require_number("overhead", overhead := held_as_float(overhead))
        if np.ndim(overhead):
            raise InputError(f"overhead must be a single number, not {overhead!r}.")
        require_count("batch", batch, least=2)
        require_count("seed", seed, least=0)
        transform = _DEFAULT_TRANSFORM if transform is None else transform
        _check_parts(policy, objective, transform)
        with jax.enable_x64():
            params = float_params(params)
            ascent = jax.device_get(first_state(transform, params))
        if not _finite(params):
            raise InputError("The parameters must be finite.")

        self._policy, self._stages, self._overhead = policy, stages, float(overhead)
        self._objective, self._batch = objective, batch
        self._step = jax.jit(partial(_step, policy, objective, transform))
        self._state = LearnerState(ascent, np.random.Generator(np.random.PCG64(seed)))
        self._lock, self._just_loaded = threading.Lock(), False

    @property
    def params(self) -> Params:
        """A copy of the current parameters, as NumPy arrays."""
        with jax.enable_x64():
            return jax.tree.map(np.array, self._state.ascent.params)

    @property
    def updates(self) -> int:
        """The number of gradient steps taken so far."""
        return self._state.updates

    @property
    def pending(self) -> list[int]:
        """The tickets that have no outcome yet."""
        with self._lock:
            return list(self._state.pending)

    def start(self) -> int:
        """Begin an instance.

        Returns:
            A ticket: the number that names the instance in later calls. It survives `save` and
            `load`.
        """
        with self._lock:
            if self._just_loaded:
                # Any number may have been given out since the save, but not one a microsecond.
                self._state.tickets = max(self._state.tickets, time.time_ns() // 1000)
            ticket, self._just_loaded = self._state.tickets, False
            self._state.pending[ticket] = Record()
            self._state.tickets += 1
            return ticket

    def should_stop(
        self, ticket: int, features: ArrayLike, cost: float, *, last: bool = False
    ) -> bool:
        """Decide, by sampling from the policy, whether to stop after the stage that has just run.

        Args:
            ticket: What `start` returned for this instance.
            features: This stage's features, as a number or a list of them.
            cost: This stage's own cost.
            last: Whether no stage follows, which forces a stop.

        Returns:
            True to stop. The outcome is then due to `report`.
        """
        with self._lock:
            record, state = self._record(ticket, stopped=False), self._state
            shown, cost = self._read_features(features), finite_number("cost", cost, 0, _LARGEST)
            stage, params = len(record.features), gradient_point(state.ascent)
            forced = bool(last) or stage + 1 == self._stages
            go = 0.0 if forced else float(self._policy.continue_probability(params, stage, shown))
            if not 0 <= go <= 1:
                raise InputError(f"The policy gave {go} for {features!r}, not a probability.")
            stop = state.rng.random() >= go
            chance = 1 - go if stop else go
            if stop:
                answers = np.asarray(self._policy.answer_probabilities(params, stage, shown))
                record.answer = _draw(state.rng, answers)
                chance *= float(answers[record.answer])
            state.num_features = len(shown)
            record.features.append(shown.tolist())
            record.cost += cost
            record.log_probability += math.log(chance)
            record.forced = forced
            return stop

    def answer(self, ticket: int) -> int:
        """Return the index of the answer chosen on stopping, for a policy that picks one."""
        with self._lock:
            answer = self._record(ticket, stopped=True).answer
            assert answer is not None
            return answer

    def report(self, ticket: int, reward: float) -> None:
        """Record a stopped instance's outcome. After every `batch` outcomes, the parameters move.

        Args:
            ticket: What `start` returned for this instance.
            reward: The reward that it earned where it stopped.
        """
        with self._lock:
            record, state = self._record(ticket, stopped=True), self._state
            reward = finite_number("reward", reward, -_LARGEST, _LARGEST)
            record = replace(record, reward=reward)
            if len(state.finished) + 1 >= self._batch:
                self._update(stack([*state.finished, record], self._stages, self._overhead))
                state.finished = []
            else:
                state.finished.append(record)
            del state.pending[ticket]

    def discard(self, ticket: int) -> None:
        """Forget an instance whose outcome will never come."""
        with self._lock:
            self._record(ticket)
            del self._state.pending[ticket]

    def save(self, path: PathLike) -> None:
        """Write the whole state atomically, the instances under way included."""
        with self._lock:
            save_state(path, self._state, self._settings())

    def load(self, path: PathLike) -> None:
        """Resume from a file that a learner built with the same arguments saved."""
        with self._lock:
            self._state = load_state(path, self._state.ascent, self._settings())
            self._just_loaded = True

    def _settings(self) -> dict[str, Any]:
        """Return the settings that a saved state must share with the learner that loads it."""
        objective = self._objective
        price = objective.per_unit_time if isinstance(objective, Price) else None
        return {
            "policy": _describe(self._policy),
            "stages": self._stages,
            "overhead": self._overhead,
            "objective": _describe(objective) if price is None else "price",
            "price": price,
        }

    def _record(self, ticket: int, stopped: bool | None = None) -> Record:
        """Return a pending ticket's record, and refuse it unless it is as `stopped` requires."""
        require_count("ticket", ticket, least=0)
        record = self._state.pending.get(ticket)
        if record is None and ticket < self._state.tickets:
            raise InputError(
                f"Ticket {ticket} was already reported or discarded, or was given out after the "
                "save that this learner was loaded from."
            )
        if record is None:
            raise InputError(f"Ticket {ticket} was not given out. Get one from start().")
        if stopped is True and record.answer is None:
            raise InputError(f"Ticket {ticket} has not stopped. Call should_stop until it says so.")
        if stopped is False and record.answer is not None:
            raise InputError(f"Ticket {ticket} has stopped. Report its outcome.")
        return record

    def _read_features(self, features: ArrayLike) -> np.ndarray:
        """Convert a stage's features to a finite vector, of the same length as all before."""
        try:
            shown = np.atleast_1d(as_floats("features", features))
        except InputError:
            shown = np.array([np.nan])
        if shown.ndim != 1 or not (np.abs(shown) <= _LARGEST).all():
            raise InputError(
                f"features must be a finite number or a list of them, not {features!r}."
            )
        if self._state.num_features is None:
            self._policy.check_sizes(self._stages, len(shown))
        elif len(shown) != self._state.num_features:
            raise InputError(f"Got {len(shown)} features, after {self._state.num_features} before.")
        return shown

    def _update(self, batch: StackedRecords) -> None:
        """Take one gradient step, or skip it with a warning if its result is not finite."""
        with jax.enable_x64():
            ascent = jax.device_get(self._step(self._state.ascent, batch))
        if _finite(ascent):
            self._state.ascent = ascent
            self._state.updates += 1
        else:
            logger.warning(
                "A batch gave an update that is not finite, and was skipped. Look for a total "
                "time of zero, or for huge rewards, costs or features."
            )


def _check_parts(policy: Policy, objective: Objective, transform: Any) -> None:
    """Refuse a policy, objective or transform that would later fail, or learn nothing."""
    if isinstance(policy, Hard):
        raise InputError("A hard policy never explores. Give the soft one.")
    if not isinstance(transform, optax.GradientTransformation):
        raise InputError(f"transform must be like optax.adam(0.1), not {transform!r}.")
    try:
        scalar = jax.eval_shape(lambda x: objective(Means(x, x)), 1.0).shape == ()
    except (TypeError, AttributeError, InputError):
        scalar = False
    if not scalar:
        raise InputError(f"objective must be like jaxstop.rate or price(0.1), not {objective!r}.")


def _describe(part: Any) -> Any:
    """Describe a policy or an objective for the saved settings, by its fields or its name."""
    if isinstance(part, Node):
        return {
            "family": type(part).__name__,
            **{k: _describe(v) for k, v in stored_fields(part).items()},
        }
    return getattr(part, "__name__", type(part).__name__) if callable(part) else part


def _step(
    policy: Policy,
    objective: Objective,
    transform: optax.GradientTransformation,
    ascent: Ascent,
    batch: StackedRecords,
) -> Ascent:
    """Take one step of gradient ascent on the objective of a batch of finished instances."""
    optimizer = dga(lambda params, _: batch_value(policy, objective, batch, params), transform)
    return optimizer.step(ascent, jax.random.key(0))[0]


def _draw(rng: np.random.Generator, chances: np.ndarray) -> int:
    """Sample an answer's index from its probabilities. A single answer takes no random number."""
    if len(chances) == 1:
        return 0
    passed = chances.cumsum(dtype=np.float64)
    return int(passed.searchsorted(rng.random() * passed[-1], side="right"))


def _finite(tree: Any) -> bool:
    """Tell whether every number in a pytree is finite."""
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(keys_as_numbers(tree)))

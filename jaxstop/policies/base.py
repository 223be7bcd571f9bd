"""What every policy provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from jaxstop._node import Node
from jaxstop.errors import InputError

Array: TypeAlias = Any
"""A NumPy or a JAX array."""

Params: TypeAlias = Any
"""A pytree of arrays."""


class Prior(NamedTuple):
    """Independent normal distributions over a policy's parameters."""

    mean: Params
    std: Params


def sigmoid(x: Array) -> Array:
    xp = x.__array_namespace__()
    # The cap keeps exp finite in float32, and with it the gradient.
    return 1 / (1 + xp.exp(xp.minimum(-x, 80)))


def shared_row(stage: Array, rows: int) -> Array:
    """The row of parameters for a stage, where stages past the last row share it."""
    last = rows - 1
    return stage - (stage > last) * (stage - last) if last else 0


class Policy(Node, ABC):
    """A family of stopping rules: soft in training, hard when deployed.

    Every method is a pure function of the parameters, the stage (counted from 0) and that
    stage's features, which lie on the last axis.
    """

    @abstractmethod
    def prior(self) -> Prior:
        """The shapes of the parameters, and the distribution that random ones come from."""

    @abstractmethod
    def continue_probability(self, params: Params, stage: Array, features: Array) -> Array:
        """q(0|Y): the chance of running another stage."""

    def should_stop(self, params: Params, stage: Array, features: Array) -> Array:
        """The hard decision."""
        return self.continue_probability(params, stage, features) < 0.5

    def answer_probabilities(self, params: Params, stage: Array, features: Array) -> Array:
        """µ(·|Y): the chance of each answer on stopping. By default there is just one."""
        xp = features.__array_namespace__()
        return xp.ones((*features.shape[:-1], 1), dtype=features.dtype)

    def answer(self, params: Params, stage: Array, features: Array) -> Array:
        """The hard answer, as an index."""
        return self.answer_probabilities(params, stage, features).argmax(axis=-1)

    def score_bound(self, params: Params, stages: int, feature_norm: Array | None) -> Array:
        """A bound on ‖s‖, the length of the gradient of an episode's log-probability.

        It must hold for every episode of up to `stages` stages whose features are no longer than
        `feature_norm`, which is None if the problem does not declare them.
        """
        raise InputError(
            f"{type(self).__name__} declares no range for its score, so its gradient cannot be "
            "bounded. Use a soft policy with a `score_bound` method."
        )

    def check_sizes(self, stages: int, features: int) -> None:
        """Raise `InputError` if a problem of these sizes does not suit the policy."""


@dataclass(frozen=True)
class Hard(Policy):
    """A policy as deployed: its hard decisions, taken with probability 1."""

    soft: Policy

    def prior(self) -> Prior:
        return self.soft.prior()

    def continue_probability(self, params: Params, stage: Array, features: Array) -> Array:
        return (~self.soft.should_stop(params, stage, features)).astype(features.dtype)

    def answer_probabilities(self, params: Params, stage: Array, features: Array) -> Array:
        xp = features.__array_namespace__()
        count = self.soft.answer_probabilities(params, stage, features).shape[-1]
        chosen = self.soft.answer(params, stage, features)
        return xp.stack([chosen == answer for answer in range(count)], -1).astype(features.dtype)

    def check_sizes(self, stages: int, features: int) -> None:
        self.soft.check_sizes(stages, features)

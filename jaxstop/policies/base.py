"""What every policy provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

from jaxstop._util.node import Node, init_arguments
from jaxstop.errors import InputError, unknown
from jaxstop.policies.registry import name_of, register
from jaxstop.policies.words import Conditions, Input

Array: TypeAlias = Any
"""A NumPy or a JAX array."""

Params: TypeAlias = Any
"""A pytree of arrays."""


class Prior(NamedTuple):
    """Independent normal distributions over a policy's parameters.

    Args:
        mean: A tree of arrays, which also gives the parameters their shapes.
        std: A tree like `mean`.
    """

    mean: Params
    std: Params


def sigmoid(x: Array) -> Array:
    xp = x.__array_namespace__()
    # The cap keeps exp finite in float32, and with it the gradient. An unsigned x has no −x.
    return 1 / (1 + xp.exp(xp.minimum(-1.0 * x, 80)))


def shared_row(stage: Array, rows: int) -> Array:
    """The row of parameters for a stage, where stages past the last row share it."""
    last = rows - 1
    return stage - (stage > last) * (stage - last) if last else 0


def feature_index(problem: Any, feature: int | str) -> int:
    if not isinstance(feature, str):
        return feature
    if feature not in problem.feature_names:
        raise unknown("feature cannot be", feature, problem.feature_names)
    return problem.feature_names.index(feature)


class Policy(Node, ABC):
    """A family of stopping rules: soft in training, hard when deployed.

    Subclass it as a frozen dataclass, with `prior` and `continue_probability`. That is enough to
    train, sweep, fit, save and run it; `docs/own-parts.md` has the rest. Files and specs know it
    by its class's name, or by that in `class Mine(Policy, name="mine")`.

    The arithmetic is pure functions of the parameters, the stage (counted from 0) and that stage's
    features, which lie on the last axis.
    """

    def __init_subclass__(cls, name: str | None = None) -> None:
        register(cls, name)
        super().__init_subclass__()

    @classmethod
    def for_problem(cls, problem: Any, **settings: Any) -> Self:
        """A member that fits the problem. Its keywords are the family's settings in a spec.

        By default they are the class's own fields, of which `stages` and `features` are filled in.
        """
        sizes = {"stages": problem.stages, "features": len(problem.feature_names)}
        fields = init_arguments(cls)
        return cls(**{name: size for name, size in sizes.items() if name in fields} | settings)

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

    def picks_an_answer(self) -> bool:
        own = type(self).answer, type(self).answer_probabilities
        return own != (Policy.answer, Policy.answer_probabilities)

    def breakpoints(self) -> Sequence[Any] | None:
        """The values of its one feature between which it is constant, if it is a step function."""
        return None

    def as_band(self, params: Params) -> tuple[Array, Array] | None:
        """By stage, the score below which it answers 0 and above which 1, if it is such a rule."""
        return None

    def with_logit_raised(self, params: Params, amount: Array) -> Params | None:
        """Parameters whose `stop_logit` is higher by `amount` everywhere, if it has such a method.

        With them, `fit` can move the policy to any budget after training.
        """
        return None

    def in_words(self, params: Params, inputs: Sequence[Input]) -> str:
        """The hard policy in a sentence or two."""
        return f"Stop when the policy {name_of(type(self))!r} says so."

    def conditions_by_stage(self, params: Params, inputs: Sequence[Input]) -> Conditions:
        """The details behind `in_words`, which a report shows as a table."""
        return []

    def params_for_export(self, params: Params) -> Params:
        """What an exported file gives, as nested lists, to the methods named `plain_…`.

        Those are `plain_should_stop(params, stage, inputs)` and, if it picks one, `plain_answer`.
        Their source is copied, so they may use only `math`, each other and the policy's fields.
        """
        return params


@dataclass(frozen=True)
class Hard(Policy, name="hard"):
    """A policy as deployed: its hard decisions, taken with probability 1. It has no gradient.

    Args:
        soft: Any policy. `Hard` takes the same parameters.
    """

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

    def picks_an_answer(self) -> bool:
        return self.soft.picks_an_answer()

    def breakpoints(self) -> Sequence[Any] | None:
        return self.soft.breakpoints()

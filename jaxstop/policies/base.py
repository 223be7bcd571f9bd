"""`Policy`: the interface of a family of stopping rules, and helpers that the families share.

A policy object holds only sizes and settings, and its parameters are passed to each method. It is
*soft* in training, where it continues with some probability, and *hard* when deployed, where it
decides deterministically. `jaxstop.core` calls the first form, and `jaxstop.runtime` the second.
"""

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
        std: The standard deviations, as a tree like `mean`.
    """

    mean: Params
    std: Params


def sigmoid(x: Array) -> Array:
    """Compute the logistic function 1 / (1 + exp(−x)) of a NumPy or JAX array, without overflow."""
    xp = x.__array_namespace__()
    # The cap keeps exp finite in float32, and with it the gradient. An unsigned x has no −x.
    return 1 / (1 + xp.exp(xp.minimum(-1.0 * x, 80)))


def shared_row(stage: Array, rows: int) -> Array:
    """Return which row of a policy's per-stage parameters a stage uses: min(stage, rows − 1)."""
    last = rows - 1
    return stage - (stage > last) * (stage - last) if last else 0


def feature_index(problem: Any, feature: int | str) -> int:
    """Return the index of one of a problem's features, which is given by name or by index."""
    if not isinstance(feature, str):
        return feature
    if feature not in problem.feature_names:
        raise unknown("feature cannot be", feature, problem.feature_names)
    return problem.feature_names.index(feature)


class Policy(Node, ABC):
    """A parametric family of stopping rules, stochastic in training and deterministic in use.

    Subclass it as a frozen dataclass, with `prior` and `continue_probability`. That is enough to
    train, sweep, fit, save and run it; `docs/own-parts.md` has the rest. Files and specs know it by
    its class's name, or by that in `class Mine(Policy, name="mine")`.

    The arithmetic is pure functions of the parameters, the stage (counted from 0) and that stage's
    features, which lie on the last axis.
    """

    def __init_subclass__(cls, name: str | None = None) -> None:
        register(cls, name)
        super().__init_subclass__()

    @classmethod
    def for_problem(cls, problem: Any, **settings: Any) -> Self:
        """Build a policy of this family with the sizes that a problem needs.

        Args:
            problem: The problem to fit.
            settings: The family's settings, as a spec gives them. By default they are the class's
                own fields, of which `stages` and `features` are filled in.

        Returns:
            The policy.
        """
        sizes = {"stages": problem.stages, "features": len(problem.feature_names)}
        fields = init_arguments(cls)
        return cls(**{name: size for name, size in sizes.items() if name in fields} | settings)

    @abstractmethod
    def prior(self) -> Prior:
        """Return the distribution of random parameters, which also gives them their shapes."""

    @abstractmethod
    def continue_probability(self, params: Params, stage: Array, features: Array) -> Array:
        """Compute q(0|Y), the probability of running another stage.

        Args:
            params: The policy's parameters.
            stage: The index of the stage that has just run, counted from 0.
            features: That stage's features Y, on the last axis.

        Returns:
            A probability from 0 to 1, not a logit.
        """

    def should_stop(self, params: Params, stage: Array, features: Array) -> Array:
        """Decide deterministically whether to stop, as a deployed policy does.

        Args:
            params: The policy's parameters.
            stage: The index of the stage that has just run, counted from 0.
            features: That stage's features, on the last axis.

        Returns:
            True to stop. By default that is where the probability of continuing is below one half.
        """
        return self.continue_probability(params, stage, features) < 0.5

    def answer_probabilities(self, params: Params, stage: Array, features: Array) -> Array:
        """Compute µ(·|Y), the probability of giving each answer on stopping.

        Args:
            params: The policy's parameters.
            stage: The index of the stage at which it stops, counted from 0.
            features: That stage's features Y, on the last axis.

        Returns:
            Probabilities that sum to 1 on the last axis. By default there is just one answer.
        """
        xp = features.__array_namespace__()
        return xp.ones((*features.shape[:-1], 1), dtype=features.dtype)

    def answer(self, params: Params, stage: Array, features: Array) -> Array:
        """Choose an answer deterministically, as a deployed policy does.

        Args:
            params: The policy's parameters.
            stage: The index of the stage at which it stops, counted from 0.
            features: That stage's features, on the last axis.

        Returns:
            The answer's index. By default it is the most probable one.
        """
        return self.answer_probabilities(params, stage, features).argmax(axis=-1)

    def score_bound(self, params: Params, stages: int, feature_norm: Array | None) -> Array:
        """Bound the length of the score s, the gradient of an episode's log-probability.

        Only the confidence bounds on a gradient need this. By default it raises `InputError`.

        Args:
            params: The policy's parameters.
            stages: The most stages that an episode has.
            feature_norm: The greatest length of a feature vector, or None if the problem does not
                declare it.

        Returns:
            A bound on ‖s‖ that holds for every such episode.
        """
        raise InputError(
            f"{type(self).__name__} declares no range for its score, so its gradient cannot be "
            "bounded. Use a soft policy with a `score_bound` method."
        )

    def check_sizes(self, stages: int, features: int) -> None:
        """Raise `InputError` if a problem of these sizes does not suit the policy.

        Args:
            stages: The problem's number of stages.
            features: The number of features that each stage shows.
        """

    def picks_an_answer(self) -> bool:
        """Tell whether the family chooses among answers, as well as when to stop."""
        own = type(self).answer, type(self).answer_probabilities
        return own != (Policy.answer, Policy.answer_probabilities)

    def breakpoints(self) -> Sequence[Any] | None:
        """Return the feature's values at which the policy jumps, if it is a step function."""
        return None

    def as_band(self, params: Params) -> tuple[Array, Array] | None:
        """Return each stage's low and high thresholds, or None if it is not a rule of that kind.

        Such a rule answers 0 when its score is below the first, and 1 when it is above the second.
        """
        return None

    def with_logit_raised(self, params: Params, amount: Array) -> Params | None:
        """Shift the policy's `stop_logit` by a constant, so that `fit` can move it to any budget.

        Args:
            params: The trained parameters.
            amount: What to add to the logit, at every stage and for all features.

        Returns:
            The new parameters, or None if the family has no `stop_logit`.
        """
        return None

    def in_words(self, params: Params, inputs: Sequence[Input]) -> str:
        """Describe the deterministic policy, for a summary or a report.

        Args:
            params: The policy's parameters.
            inputs: The name and the original units of each input.

        Returns:
            A sentence or two.
        """
        return f"Stop when the policy {name_of(type(self))!r} says so."

    def conditions_by_stage(self, params: Params, inputs: Sequence[Input]) -> Conditions:
        """Give the details behind `in_words`, which a report shows as a table.

        Args:
            params: The policy's parameters.
            inputs: The name and the original units of each input.

        Returns:
            Pairs of a span of stages and the condition for stopping there. By default there are
            none.
        """
        return []

    def params_for_export(self, params: Params) -> Params:
        """Return the parameters that an exported file gives, as lists, to the `plain_…` methods.

        Those are `plain_should_stop(params, stage, inputs)` and, if it picks one, `plain_answer`.
        Their source is copied, so they may use only `math`, each other and the policy's fields.
        """
        return params


@dataclass(frozen=True)
class Hard(Policy, name="hard"):
    """A wrapper that makes a policy take its deployed, deterministic decisions with probability 1.

    Rollouts of it measure the policy as it will be deployed. It has no gradient.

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

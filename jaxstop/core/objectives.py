"""Objectives: functions of (E[r], E[T]) to maximise. Their gradients follow by the chain rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from jaxtyping import Array, ArrayLike

from jaxstop._node import Node
from jaxstop.errors import require_number


class Means(NamedTuple):
    """What every objective is a function of.

    Args:
        reward: E[r].
        time: E[T], the overhead included.
    """

    reward: Any
    time: Any


Objective: TypeAlias = Callable[[Means], Array]


def rate(means: Means) -> Array:
    """The objective E[r] / E[T]: the reward per unit of time in the long run.

    Args:
        means: E[r] and E[T].

    Returns:
        Their ratio.
    """
    return means.reward / means.time


def reward(means: Means) -> Array:
    """The objective E[r], for problems in which time is free or is already in the reward.

    Args:
        means: E[r] and E[T].

    Returns:
        The first.
    """
    return means.reward


@dataclass(frozen=True)
class Price(Node):
    per_unit_time: ArrayLike

    def __call__(self, means: Means) -> Array:
        return means.reward - self.per_unit_time * means.time


def price(per_unit_time: ArrayLike) -> Price:
    """The objective E[r] − P·E[T].

    Args:
        per_unit_time: P, what a unit of time is worth in reward.

    Returns:
        A function of `Means`.

    Example:
        >>> price(0.25)(Means(reward=1.0, time=2.0))
        0.5
    """
    require_number("The price", per_unit_time)
    return Price(per_unit_time)

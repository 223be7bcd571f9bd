"""Objectives: functions of (E[r], E[T]) to maximise. Their gradients follow by the chain rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.core import Tracer
from jaxtyping import Array, ArrayLike

from jaxstop._util.floats import held_as_float
from jaxstop._util.node import Node
from jaxstop.errors import InputError, require_number

_HEADROOM = 1e5  # a slope is shared among a batch's episodes, and must not vanish there
_LONG = 1e9  # under this, a tiny slope comes of a policy that earns nothing, and is harmless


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

    Its slope in time is −E[r] / E[T]², which float32 cannot hold once E[T] is near 10¹⁷. The
    gradient is then refused or, under `jit`, NaN. Use a larger unit of time.

    Args:
        means: E[r] and E[T].

    Returns:
        Their ratio.
    """
    if any(isinstance(mean, Tracer) for mean in means):
        return _ratio(*(jnp.asarray(mean, jnp.result_type(float, mean)) for mean in means))
    return means.reward / means.time


@jax.custom_jvp
def _ratio(reward: Array, time: Array) -> Array:
    return reward / time


@_ratio.defjvp
def _ratio_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """JAX's own rule squares the time, which leaves float32's range far sooner than the rate."""
    (reward, time), (reward_change, time_change) = primals, tangents
    value = _ratio(reward, time)
    floor = _HEADROOM * float(jnp.finfo(value.dtype).tiny)
    underflows = (time > _LONG) & (reward != 0) & (jnp.abs(value / time) < floor)
    if not isinstance(underflows, Tracer) and underflows.any():
        raise InputError(
            f"The rate's gradient is too small for {value.dtype} at so long a mean time. Give the "
            "costs and the overhead in a larger unit."
        )
    return value, (reward_change - value * time_change) / jnp.where(underflows, jnp.nan, time)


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
    require_number("The price", per_unit_time := held_as_float(per_unit_time))
    return Price(per_unit_time)

"""Objectives: the functions of mean reward and mean time that training maximises.

An objective takes the `Means` that an estimator returns, so its gradient follows by the chain rule.
Any function from `Means` to a scalar will do.
"""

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
    """The mean reward and the mean time of an episode, of which every objective is a function.

    Args:
        reward: E[r].
        time: E[T], the overhead included.
    """

    reward: Any
    time: Any


Objective: TypeAlias = Callable[[Means], Array]


def rate(means: Means) -> Array:
    """Compute the objective E[r] / E[T], which is the reward per unit of time in the long run.

    Its slope in time is −E[r] / E[T]², which float32 cannot hold once E[T] is near 10¹⁷. The
    gradient is then refused or, under `jit`, NaN. Use a larger unit of time.

    Args:
        means: E[r] and E[T].

    Returns:
        The mean reward divided by the mean time.

    Examples:
        >>> rate(Means(reward=1.0, time=4.0))
        0.25
    """
    if any(isinstance(mean, Tracer) for mean in means):
        return _ratio(*(jnp.asarray(mean, jnp.result_type(float, mean)) for mean in means))
    return means.reward / means.time


@jax.custom_jvp
def _ratio(reward: Array, time: Array) -> Array:
    """Divide the reward by the time, with a derivative that stays within float32's range."""
    return reward / time


@_ratio.defjvp
def _ratio_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Differentiate reward / time without squaring the time.

    JAX's own rule squares it, which leaves float32's range far sooner than the rate does. If the
    slope underflows even so, this raises `InputError` or, when traced, gives NaN.
    """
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
    """Compute the objective E[r], for problems in which time is free or is already in the reward.

    Args:
        means: E[r] and E[T].

    Returns:
        The mean reward.
    """
    return means.reward


@dataclass(frozen=True)
class Price(Node):
    """The objective E[r] − P·E[T] that `price` returns. It is a pytree, so P may be traced."""

    per_unit_time: ArrayLike

    def __call__(self, means: Means) -> Array:
        return means.reward - self.per_unit_time * means.time


def price(per_unit_time: ArrayLike) -> Price:
    """Build the objective E[r] − P·E[T], which charges a fixed price P for each unit of time.

    Args:
        per_unit_time: P, what a unit of time is worth in reward.

    Returns:
        A function of `Means`.

    Examples:
        >>> price(0.25)(Means(reward=1.0, time=2.0))
        0.5
    """
    require_number("The price", per_unit_time := held_as_float(per_unit_time))
    return Price(per_unit_time)

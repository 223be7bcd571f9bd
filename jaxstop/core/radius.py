"""A confidence radius for the score-function gradient, from concentration inequalities.

This is Proposition 1 of Póczos et al. (2009), with explicit constants, which `docs/bounds.md`
derives. `sampling_rule` accumulates the sample moments, and asks here for the estimate Ĝ and the
radius c(δ, n) within which the true gradient G lies with probability 1 − δ.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxstop.core.problem import Ranges

_MEANS_BOUNDED = 3  # of T, of r − ρT, and of (r − ρT)s


class Moments(NamedTuple):
    """The sample means from which a gradient estimate and its confidence radius are computed.

    They are moments of an episode's outcome x = (r, T) and of its score s, the gradient of its
    log-probability.
    """

    outcome: Float[Array, "2"]
    """x"""
    squares: Float[Array, "2 2"]
    """x xᵀ"""
    scored: Float[Array, "2 params"]
    """x sᵀ"""
    scored_squares: Float[Array, "2 2"]
    """x xᵀ ‖s‖²"""


def moment_sums(
    outcome: Float[Array, "episodes 2"], score: Float[Array, "episodes params"]
) -> Moments:
    """Sum over episodes the products from which a gradient and its confidence radius are found.

    With an `outcome` x = (r, T) and a `score` s, they are x, x xᵀ, x sᵀ and x xᵀ‖s‖². An episode of
    zeros adds nothing, so padding is harmless.
    """
    factors = (outcome, score, outcome * (score**2).sum(axis=1, keepdims=True))
    return Moments(
        outcome.sum(0), *(jnp.matmul(outcome.T, x, precision="highest") for x in factors)
    )


def hoeffding(bound: Any, rms: Any, episodes: Any, delta: Any) -> Array:
    """Bound the error of a mean of `episodes` random vectors, by a Hoeffding inequality.

    If no vector is longer than `bound`, their mean is within bound · (1 + √(2 ln(1/δ))) / √n of its
    expectation with probability 1 − δ. `rms` is unused.
    """
    return bound * (1 + jnp.sqrt(-2 * jnp.log(delta))) / jnp.sqrt(episodes)


def bernstein(bound: Any, rms: Any, episodes: Any, delta: Any) -> Array:
    """Bound the error of a mean of `episodes` random vectors, by an empirical Bernstein inequality.

    If no vector is longer than `bound`, their mean is within rms · √(2L) + 8/3 · bound · L of its
    expectation with probability 1 − δ. Here L = ln(3/δ) / n, and `rms` is the root mean square of
    the sample's own lengths.
    """
    ratio = (jnp.log(3) - jnp.log(delta)) / episodes
    return rms * jnp.sqrt(2 * ratio) + 8 / 3 * bound * ratio


INEQUALITIES: dict[str, Callable[..., Array]] = {"hoeffding": hoeffding, "bernstein": bernstein}


def gradient_and_radius(
    moments: Moments,
    episodes: ArrayLike,
    delta: ArrayLike,
    corners: Float[Array, "corners 2"],
    score_bound: ArrayLike,
    inequality: str,
    of_rate: bool,
) -> tuple[Float[Array, " params"], Array]:
    """Compute the gradient estimate Ĝ and a radius c such that ‖Ĝ − G‖ ≤ c with probability 1 − δ.

    Args:
        moments: The sample means.
        episodes: The number of episodes behind them.
        delta: The probability δ that the bound fails.
        corners: Points (r, T) in whose convex hull every outcome must lie.
        score_bound: A bound on the length of any episode's score.
        inequality: A key of `INEQUALITIES`.
        of_rate: Whether G is the gradient of E[r] / E[T], or else of E[r].

    Returns:
        Ĝ and c(δ, n). For the rate, c is infinite until E[T] can be bounded away from 0.
    """
    deviation = INEQUALITIES[inequality]
    share = delta / _MEANS_BOUNDED if of_rate else delta

    def along(weights: Array) -> tuple[Array, Array, Array]:
        """For y = weights · x, return mean(y s) and the error bounds of mean(y) and mean(y s)."""
        bound = jnp.abs((corners * weights).sum(axis=1)).max()
        rms, scored_rms = (
            jnp.sqrt(jnp.maximum((weights[:, None] * squares * weights).sum(), 0))
            for squares in (moments.squares, moments.scored_squares)
        )
        return (
            (weights[:, None] * moments.scored).sum(axis=0),
            deviation(bound, rms, episodes, share),
            deviation(bound * score_bound, scored_rms, episodes, share),
        )

    if not of_rate:
        gradient, _, radius = along(jnp.array([1.0, 0.0]))
        return gradient, radius

    reward, time = moments.outcome
    surplus_slope, surplus_error, surplus_slope_error = along(jnp.array([1, -reward / time]))
    time_slope, time_error, time_slope_error = along(jnp.array([0.0, 1.0]))
    least_time = time - time_error
    rate_error = surplus_error / least_time
    slope_error = surplus_slope_error + rate_error * (
        time_slope_error + jnp.linalg.norm(time_slope)
    )
    gradient = surplus_slope / time
    radius = (slope_error + jnp.linalg.norm(gradient) * time_error) / least_time
    return gradient, jnp.where(least_time > 0, radius, jnp.inf)


class Frame(NamedTuple):
    """A change of an episode's (reward r, time T) to (r − slope·T, T), scaled to about unit size.

    Where r is nearly proportional to T, float32 moments of the raw pair would cancel and lose the
    variance. No gradient is affected: the rate only shifts by `slope`, and with a price as the
    `slope`, the objective E[r] − price·E[T] is the first coordinate's mean.
    """

    slope: ArrayLike
    units: Float[Array, "2"]
    corners: Float[Array, "4 2"]
    rounding: Array
    """How far the subtraction may move the first coordinate."""

    @classmethod
    def around(cls, slope: ArrayLike, ranges: Ranges) -> "Frame":
        """Build the frame for a slope, scaled so that outcomes within `ranges` are at most 1."""
        corners = jnp.array([(r - slope * t, t) for r in ranges.reward for t in ranges.time], float)
        sizes = jnp.abs(corners).max(axis=0)
        units = jnp.where(sizes > 0, sizes, 1)
        rounding = jnp.finfo(units.dtype).eps * jnp.abs(slope) * units[1] / units[0]
        return cls(slope, units, corners / units, rounding)

    def place(self, reward: Array, time: Array) -> Float[Array, "2"]:
        """Convert one episode's reward and time to this frame's coordinates."""
        return jnp.stack([reward - self.slope * time, time]) / self.units

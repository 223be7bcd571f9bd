"""The status with which a sampling rule ends, and the error that a bad one becomes.

Jitted code cannot raise, so `sampling_rule` returns a code, and `check_status` turns it into advice
on the host.
"""

from enum import IntEnum

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxstop.core.episode import Outcome, Path
from jaxstop.core.problem import Ranges
from jaxstop.errors import InputError


class Status(IntEnum):
    """The reason that `bounded_gradient` or `sample_until_certain` stopped drawing episodes.

    After any of the `OUT_OF_RANGE` codes no bound holds, and `check_status` raises an error.
    """

    CERTAIN = 0
    """With probability 1 − δ, the estimate points uphill."""
    CAP_REACHED = 1
    """The episodes allowed were not enough to tell. The radius still holds."""
    REWARD_OUT_OF_RANGE = 2
    TIME_OUT_OF_RANGE = 3
    SCORE_OUT_OF_RANGE = 4
    SETTING_OUT_OF_RANGE = 5


_FAULTS = {
    Status.REWARD_OUT_OF_RANGE: "an episode's reward was outside its range. Widen Ranges.reward",
    Status.TIME_OUT_OF_RANGE: (
        "an episode's time was outside its range. Widen Ranges.time, which includes the overhead"
    ),
    Status.SCORE_OUT_OF_RANGE: (
        "an episode's score was NaN or above the policy's bound. Check the parameters, widen "
        "Ranges.features, or correct the policy's score_bound"
    ),
    Status.SETTING_OUT_OF_RANGE: "delta or tolerance was not between 0 and 1",
}


def range_fault(
    ranges: Ranges, score_bound: ArrayLike, outcome: Outcome, path: Path, score: Array
) -> Array:
    """Check one episode against the bounds that a gradient's confidence radius assumes.

    They bound its reward, its time and the norm of its `score`, which is the gradient of its
    log-probability.

    Returns:
        The `Status` code of the first that is out of range by more than rounding, or 0.
    """
    epsilon = jnp.finfo(jnp.float32).eps
    slack = epsilon * (4 + len(path.reached))

    def outside(value: Array, low: ArrayLike, high: ArrayLike) -> Array:
        margin = slack * jnp.maximum(jnp.abs(low), jnp.abs(high))
        return ~((low - margin <= value) & (value <= high + margin))

    # The score divides by 1 − q, which loses its digits when an unlikely stop is drawn.
    longest_score = score_bound * (1 + 2 * epsilon / jnp.exp(path.log_probability.min()))
    faults = {
        Status.REWARD_OUT_OF_RANGE: outside(outcome.reward, *ranges.reward),
        Status.TIME_OUT_OF_RANGE: outside(outcome.time, *ranges.time),
        Status.SCORE_OUT_OF_RANGE: outside(jnp.linalg.norm(score), 0, longest_score),
    }
    return jnp.select(list(faults.values()), [int(code) for code in faults], 0)


def check_status(status: ArrayLike) -> None:
    """Raise `InputError` if a status says that a sample or a setting was out of range.

    Functions that give a status call this themselves. Under `jit` or `vmap` they cannot: there,
    return the status and call this on it outside.

    Args:
        status: A `Status` code, or an array of them.
    """
    if isinstance(status, jax.core.Tracer):
        return
    for code, fault in _FAULTS.items():
        if np.any(np.asarray(status) == code):
            raise InputError(f"No bound holds, because {fault}.")

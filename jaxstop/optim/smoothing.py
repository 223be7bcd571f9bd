"""Gaussian smoothing of an objective, so that gradient ascent passes over its small bumps.

`smoothed` wraps a value function, and so works with any optimiser.
"""

import jax
from jaxtyping import Array, PRNGKeyArray

from jaxstop.core.estimators import ValueFunction
from jaxstop.optim.candidates import draw_candidates, select, spread_like
from jaxstop.policies import Params


def smoothed(value: ValueFunction, std: Params) -> ValueFunction:
    """Smooth a value function, by evaluating it at the parameters plus normal noise.

    A sharp policy on a finite table has a bump for every instance, on which `dga` would stop.

    Args:
        value: `(params, key) → value`.
        std: The noise's standard deviation: one number, or a tree like the parameters.

    Returns:
        A function like `value`, and an unbiased estimate of its Gaussian blur.
    """

    def blurred(params: Params, key: PRNGKeyArray) -> Array:
        noise_key, value_key = jax.random.split(key)
        nearby = draw_candidates(noise_key, params, spread_like(std, params), 1)
        return value(select(nearby, 0), value_key)

    return blurred

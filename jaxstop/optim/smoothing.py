"""Blurring an objective, so that gradient ascent passes over its small bumps."""

import jax
from jaxtyping import Array, PRNGKeyArray

from jaxstop.core.estimators import ValueFunction
from jaxstop.optim.candidates import draw_candidates, select, spread_like
from jaxstop.policies import Params


def smoothed(value: ValueFunction, std: Params) -> ValueFunction:
    """`value` at the parameters plus normal noise: an unbiased estimate of its Gaussian blur.

    A sharp policy on a finite table has a bump for every instance, on which `dga` would stop.
    """

    def blurred(params: Params, key: PRNGKeyArray) -> Array:
        noise_key, value_key = jax.random.split(key)
        nearby = draw_candidates(noise_key, params, spread_like(std, params), 1)
        return value(select(nearby, 0), value_key)

    return blurred

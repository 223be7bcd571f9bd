"""Gradient ascent in which a sampling rule decides each batch's size, and when to finish.

This is the adaptive form of Direct Gradient Ascent (Póczos et al., 2009, section 3.3). The rule is
`core.sampling_rule.sample_until_certain`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxstop.core.params import float_params
from jaxstop.core.sampling_rule import BoundedGradient
from jaxstop.core.status import Status, check_status
from jaxstop.errors import require_count
from jaxstop.optim.transforms import Ascent, first_state, gradient_point, stepped
from jaxstop.policies import Params


class AdaptiveRun(NamedTuple):
    """The result of `adaptive_dga`: the last parameters, why it ended, and a history by step."""

    params: Params
    steps: Array
    """How many steps were taken."""
    status: Array
    """`CAP_REACHED` if the sampling rule ended the run, or `CERTAIN` if the limit on steps did."""
    episodes: Int[Array, " most_steps"]
    """The episodes behind each estimate, including the one that ended the run, and then zeros."""
    values: Float[Array, " most_steps"]
    """The objective at each estimate, and NaN after the end."""


def adaptive_dga(
    rule: Callable[[Params, PRNGKeyArray], BoundedGradient],
    transform: optax.GradientTransformation,
    params: Params,
    key: PRNGKeyArray,
    steps: int,
) -> AdaptiveRun:
    """Climb the gradient, drawing for each step as many episodes as make its direction certain.

    The run ends, without a step, at the first estimate that reaches the cap: the gradient is then
    too small to tell from noise. Each step has its own chance δ of pointing the wrong way.

    Args:
        rule: `functools.partial(sample_until_certain, problem, policy)`, with any of its options.
        transform: Any Optax transform.
        params: The initial parameters.
        key: The PRNG key for the episodes.
        steps: The most steps to take.

    Returns:
        The last `params`, the `steps` taken and the `status`, with `episodes` and `values` by step.
    """
    require_count("steps", steps)
    params = float_params(params)

    def unfinished(loop: tuple[AdaptiveRun, Ascent]) -> Array:
        return (loop[0].steps < steps) & (loop[0].status == Status.CERTAIN)

    def step(loop: tuple[AdaptiveRun, Ascent]) -> tuple[AdaptiveRun, Ascent]:
        run, state = loop
        estimate = rule(gradient_point(state), jax.random.fold_in(key, run.steps))
        certain = estimate.status == Status.CERTAIN
        downhill = jax.tree.map(jnp.negative, estimate.gradient)
        state = stepped(transform, state, downhill, value=-estimate.value)
        return AdaptiveRun(
            params=jax.tree.map(partial(jnp.where, certain), state.params, run.params),
            steps=run.steps + certain,
            status=estimate.status,
            episodes=run.episodes.at[run.steps].set(estimate.episodes),
            values=run.values.at[run.steps].set(estimate.value),
        ), state

    start = AdaptiveRun(
        params,
        steps=jnp.zeros((), int),
        status=jnp.array(Status.CERTAIN, int),
        episodes=jnp.zeros(steps, int),
        values=jnp.full(steps, jnp.nan, float),
    )
    run, _ = jax.lax.while_loop(unfinished, step, (start, first_state(transform, params)))
    check_status(run.status)
    return run

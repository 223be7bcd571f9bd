"""DGA whose batch size, and whose end, a sampling rule decides (Póczos et al., section 3.3)."""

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
    params: Params
    steps: Array
    """How many steps were taken."""
    status: Array
    """The last estimate's: `CAP_REACHED` if the rule ended the run, `CERTAIN` if `steps` did."""
    episodes: Int[Array, " most_steps"]
    """By estimate, the one that ended the run included; 0 after that."""
    values: Float[Array, " most_steps"]
    """By estimate; NaN after the end."""


def adaptive_dga(
    rule: Callable[[Params, PRNGKeyArray], BoundedGradient],
    transform: optax.GradientTransformation,
    params: Params,
    key: PRNGKeyArray,
    steps: int,
) -> AdaptiveRun:
    """Gradient ascent, with each step on as many episodes as it takes to be certain.

    The run ends, without a step, at the first estimate that reaches the cap: the gradient is then
    too small to tell from noise. Each step has its own chance δ of pointing the wrong way.

    Args:
        rule: `functools.partial(sample_until_certain, problem, policy)`, with any of its options.
        transform: Any Optax transform.
        params: Where to start.
        key: For the episodes.
        steps: The most to take.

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

"""Direct Gradient Ascent (Póczos et al., 2009, section 3.1)."""

from typing import NamedTuple

import jax
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxstop.core.estimators import ValueFunction
from jaxstop.optim.base import Optimizer
from jaxstop.policies import Params


class AscentState(NamedTuple):
    params: Params
    transform: optax.OptState


def dga(value: ValueFunction, transform: optax.GradientTransformation) -> Optimizer:
    """Climb the gradient of a value, on a fresh key each step.

    Args:
        value: `(params, key) → value`, such as `value_function` gives.
        transform: Any Optax transform. The paper's θ ← θ + (5/t) Ĝ is `optax.sgd(lambda count: 5 /
            (count + 1))`.

    Returns:
        An `Optimizer`, for `train`.
    """
    transform = optax.with_extra_args_support(transform)

    def init(params: Params) -> AscentState:
        return AscentState(params, transform.init(params))

    def step(state: AscentState, key: PRNGKeyArray) -> tuple[AscentState, Array]:
        def loss(params: Params) -> Array:
            return -value(params, key)

        current, gradient = jax.value_and_grad(loss)(state.params)
        updates, transform_state = transform.update(
            gradient, state.transform, state.params, value=current, grad=gradient, value_fn=loss
        )
        return AscentState(optax.apply_updates(state.params, updates), transform_state), -current

    return Optimizer(init, step)

"""Direct Gradient Ascent (DGA): stochastic gradient ascent on a policy's estimated value.

This is the method of Póczos et al. (2009, section 3.1), with any Optax transform for its steps.
"""

import jax
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxstop.core.estimators import ValueFunction
from jaxstop.optim.base import Optimizer
from jaxstop.optim.transforms import Ascent, first_state, gradient_point, stepped
from jaxstop.policies import Params


def dga(value: ValueFunction, transform: optax.GradientTransformation) -> Optimizer:
    """Build an optimiser that climbs the gradient of a value, with a new key at each step.

    This is Direct Gradient Ascent (Póczos et al., 2009, section 3.1).

    Args:
        value: `(params, key) → value`, such as `value_function` gives.
        transform: Any Optax transform. The paper's θ ← θ + (5/t) Ĝ is `optax.sgd(lambda count: 5 /
            (count + 1))`.

    Returns:
        An `Optimizer`, for `train`. Its `params` are those that the transform says to evaluate,
        such as a schedule-free one's average.

    Examples:
        >>> optimizer = dga(lambda x, key: -((x - 3) ** 2), optax.sgd(0.25))
        >>> state, value = optimizer.step(optimizer.init(1.0), jax.random.key(0))
        >>> float(state.params), float(value)
        (2.0, -4.0)
    """

    def step(state: Ascent, key: PRNGKeyArray) -> tuple[Ascent, Array]:
        def loss(params: Params) -> Array:
            return -value(params, key)

        current, gradient = jax.value_and_grad(loss)(gradient_point(state))
        return stepped(transform, state, gradient, value=current, value_fn=loss), -current

    return Optimizer(lambda params: first_state(transform, params), step)

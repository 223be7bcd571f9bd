"""`Optimizer`, the interface that the optimisers share, and `train`, the loop that drives one.

Sweeps and the online learner call an optimiser's `step` from loops of their own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstop.core.params import float_params
from jaxstop.errors import require_count
from jaxstop.policies import Params


class Optimizer(NamedTuple):
    """An optimiser, as two pure functions. Its state's `params` are its answer so far.

    Args:
        init: `params → state`.
        step: `(state, key) → (state, value)`, where the value is that step's own noisy estimate.
    """

    init: Callable[[Params], Any]
    step: Callable[[Any, PRNGKeyArray], tuple[Any, Array]]


def train(
    optimizer: Optimizer, params: Params, key: PRNGKeyArray, steps: int
) -> tuple[Params, Float[Array, " steps"]]:
    """Run an optimiser for a fixed number of steps, as one `jax.lax.scan`.

    Build the problem and the optimiser inside a function, and `map_runs` of that function covers
    seeds and any of their numbers with one compilation.

    Args:
        optimizer: What `dga`, `cross_entropy`, `ce_dga` or `random_search` returns, or your own.
        params: The initial parameters.
        key: A PRNG key, which is split into one for each step.
        steps: The number of steps to take.

    Returns:
        The last parameters, and each step's value.

    Examples:
        >>> import optax
        >>> from jaxstop import dga
        >>> optimizer = dga(lambda x, key: -((x - 3) ** 2), optax.sgd(0.25))
        >>> round(float(train(optimizer, 0.0, jax.random.key(0), steps=20)[0]), 3)
        3.0
    """
    require_count("steps", steps)
    state = optimizer.init(float_params(params))
    state, values = jax.lax.scan(optimizer.step, state, jax.random.split(key, steps))
    return state.params, values

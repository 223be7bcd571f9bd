"""Digests of a user's own parts as JAX traces them, so that a study never mixes two versions.

Whatever can change a result is in the trace, whichever file it came from, and nothing else is. Each
part is traced alone, so that the digest depends on as little of this library as possible. The
function for each section takes a stand-in key, float `x` and stage, and returns all that is to be
hashed.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxstop.core.bits import Address
from jaxstop.core.objectives import Means
from jaxstop.policies import Params, Policy
from jaxstop.sweep.runs.jaxpr_digest import digest_of
from jaxstop.sweep.spec.recipe import Recipe


def program_digest(recipe: Recipe, section: str) -> str:
    """Hash the jaxpr of a user's problem, policy, objective or optimiser, to show if it changes.

    The settings that vary between runs are inputs of the jaxpr.
    """

    def traced(split: Any, numbers: Any, *inputs: Any) -> list[Any]:
        varied = recipe.varied(numbers)
        return jax.tree.leaves(_PARTS[section](varied, varied.problem(split), *inputs))

    key = jax.ShapeDtypeStruct((2,), np.uint32)
    return digest_of(jax.make_jaxpr(traced)(recipe.data.splits[0], recipe.numbers, key, 0.0, 0))


def stand_in_value(params: Params, key: PRNGKeyArray) -> Array:
    """Compute a noisy function of any parameters, on which an optimiser is quick to trace."""
    return jax.random.uniform(key) * sum(jnp.sin(x).sum() for x in jax.tree.leaves(params))


def _problem(recipe: Recipe, problem: Any, key: Array, x: Array, stage: Array) -> Any:
    """Exercise a problem on dummy inputs, so that hashing the jaxpr detects any change to it.

    It returns the first state, one step, the number of stages, the overhead and the feature names.
    """
    state = problem.start(problem.draw(jnp.full(problem.num_uniforms, x), Address(key, 0, 0)))
    names = np.frombuffer(repr(problem.feature_names).encode(), np.uint8)  # a policy may pick one
    return state, problem.step(state, stage), problem.stages, problem.overhead, names


def _policy(recipe: Recipe, problem: Any, key: Array, x: Array, stage: Array) -> Any:
    """Exercise a policy on dummy inputs, so that hashing the jaxpr detects any change to it.

    It returns the prior, the breakpoints, the hard decisions, and the probabilities with their
    gradients.
    """
    policy = recipe.policy(problem)
    params, seen = _any_params(policy, x), (stage, jnp.full(len(problem.feature_names), x))
    soft = policy.continue_probability, policy.answer_probabilities
    return (
        policy.prior(),
        policy.breakpoints(),
        [hard(params, *seen) for hard in (policy.should_stop, policy.answer)],
        [_with_gradient(method, params, *seen) for method in soft],
    )


def _objective(recipe: Recipe, problem: Any, key: Array, x: Array, stage: Array) -> Any:
    """Evaluate an objective and its gradient at dummy means, for a jaxpr that is hashed."""
    return _with_gradient(recipe.objective(), Means(x, x + 1))


def _optimizer(recipe: Recipe, problem: Any, key: Array, x: Array, stage: Array) -> Any:
    """Step an optimiser on a dummy function, so that hashing the jaxpr detects any change to it.

    If the user wrote the gradient estimator, its value and gradient are returned too.
    """
    part, policy = recipe.part("optimizer"), recipe.policy(problem)
    optimizer, params = part.optimizer(stand_in_value, policy, False), _any_params(policy, x)
    keys = jax.random.wrap_key_data(key[None], impl="threefry2x32")
    stepped = jax.lax.scan(optimizer.step, optimizer.init(params), keys)
    if getattr(estimate := part.estimate(), "__module__", "") == "jaxstop.core.estimators":
        return stepped
    batch = part.batch or None
    return stepped, _with_gradient(lambda p: estimate(problem, policy, p, keys[0], batch), params)


_PARTS = {"problem": _problem, "policy": _policy, "objective": _objective, "optimizer": _optimizer}


def _any_params(policy: Policy, x: Array) -> Params:
    """Build dummy policy parameters, filled with x, x + 1, …, so a jaxpr tells the arrays apart."""
    leaves, structure = jax.tree.flatten(policy.prior().mean)
    filled = (jnp.full(np.shape(leaf), x + n) for n, leaf in enumerate(leaves))
    return jax.tree.unflatten(structure, filled)


def _with_gradient(function: Callable[..., Any], first: Any, *rest: Any) -> Any:
    """Return `function(first, *rest)`, paired with its VJP in `first` if it is differentiable.

    This exposes any custom derivative, which a jaxpr of the value alone would not show.
    """
    with suppress(NotImplementedError, TypeError, ValueError):  # it may have none, and need none
        value, pull_back = jax.vjp(lambda x: function(x, *rest), first)
        return value, pull_back(value)
    return function(first, *rest)

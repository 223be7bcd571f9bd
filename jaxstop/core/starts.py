"""The default initial parameters for gradient training: the prior's mean, with symmetry broken.

A user's own network may have a mean from which it cannot learn. At zeros, most of its weights have
no gradient. At any equal values, its units get equal gradients and stay one unit. Such parameters
are called *stuck*, and start from random draws. The least jitter frees both kinds, which is how
they are found.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import NDArray

from jaxstop.core.bits import Address, seed_from
from jaxstop.core.episode import draw
from jaxstop.core.params import float_params, random_params
from jaxstop.core.problem import Problem
from jaxstop.core.stages import all_stages
from jaxstop.policies import Params, Policy

_INSTANCES, _PROBES, _STEPS = 32, 8, 4
_JITTER = 1e-3  # of the prior's deviation
_BITS_COMPARED = 16


def default_start(policy: Policy, stuck: NDArray[np.bool_] | None, key: PRNGKeyArray) -> Params:
    """Return the initial parameters for training: the prior's mean, with symmetry broken.

    `stuck` is None, or a mask of the flattened parameters that gradient ascent from the mean would
    leave at zero or equal to each other. Those are drawn at random from the prior instead.
    """
    if stuck is None:
        return policy.prior().mean
    mean, unravel = ravel_pytree(float_params(policy.prior().mean))
    return unravel(jnp.where(stuck, ravel_pytree(random_params(policy, key))[0], mean))


def stuck_at_the_mean(problem: Problem, policy: Policy) -> NDArray[np.bool_] | None:
    """Find the parameters that gradient ascent from the prior's mean would leave at zero or tied.

    Returns:
        A mask over the flattened parameters, or None if none is stuck, as in every built-in family.
    """
    if type(policy).__module__.startswith("jaxstop.policies."):
        return None
    mean = np.concatenate([[0], *map(np.ravel, jax.tree.leaves(policy.prior().mean))])
    if len(np.unique(mean)) == len(mean):  # no zeros and no ties, which spares a compilation
        return None
    try:
        plain, jittered = np.asarray(jax.jit(lambda *x: _gradients(*x))(problem, policy))
    except (NotImplementedError, TypeError, ValueError):  # it has no gradient to be stuck for
        return None
    stuck = (~plain.any(axis=0) & jittered.any(axis=0)) | (_twins(plain) > _twins(jittered))
    return stuck if stuck.any() else None


def _gradients(problem: Problem, policy: Policy) -> Array:
    """Sample a policy's gradients near its prior's mean, to find parameters that cannot learn.

    Each probe differentiates a random weighted sum of the policy's probabilities. The result is [2,
    probes, parameters]: first from the mean itself, and then from a slightly jittered mean.

    Each gradient is taken after a few small ascent steps, because a single layer of zero weights
    blocks the other layers' gradients only on the first step.
    """
    mean, unravel = ravel_pytree(float_params(policy.prior().mean))
    seed, index = seed_from(jax.random.key(0)), jnp.arange(problem.stages)

    def shown(episode: Array) -> Array:
        instance, _ = draw(problem, Address(seed, 0, episode))
        return all_stages(problem, instance, problem.stages).features

    def choices(flat: Array, stage: Array, features: Array) -> Array:
        seen = unravel(flat), stage, features
        return jnp.append(policy.answer_probabilities(*seen), policy.continue_probability(*seen))

    features = jax.vmap(shown)(jnp.arange(_INSTANCES))
    everywhere = jax.vmap(jax.vmap(choices, (None, 0, 0)), (None, None, 0))

    def gradient(jitter: Array, key: PRNGKeyArray) -> Array:
        offset = ravel_pytree(random_params(policy, key))[0] - mean

        def total(flat: Array) -> Array:
            found = everywhere(flat, index, features)
            return (found * jax.random.normal(key, found.shape)).sum()

        def step(flat: Array, _: None) -> tuple[Array, Array]:
            slope = jnp.nan_to_num(jax.grad(total)(flat))
            return flat + _JITTER * jnp.abs(offset).mean() * jnp.sign(slope), slope

        return jax.lax.scan(step, mean + jitter * offset, length=_STEPS)[1][-1]

    keys = jax.random.split(jax.random.key(0), _PROBES)
    return jax.vmap(jax.vmap(gradient, (None, 0)), (0, None))(jnp.array([0, _JITTER]), keys)


def _twins(gradients: np.ndarray) -> NDArray[np.intp]:
    """Count for each parameter how many have the same gradients as it, up to rounding.

    `gradients` is [samples, parameters], and a parameter counts itself.
    """
    mantissa, exponent = np.frexp(gradients)
    rounded = np.ldexp(np.round(mantissa * 2**_BITS_COMPARED), exponent) + 0
    _, which, counts = np.unique(rounded, axis=1, return_inverse=True, return_counts=True)
    return counts[which.ravel()]

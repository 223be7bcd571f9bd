"""Textbook JAX, as a careful user would write it without jaxstop: vmap over vmap over scan."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

STAGES = BINS = 5
OVERHEAD = 0.1
CHUNK = 1000  # the fastest of six sizes from 30 to 100,000, by a third or more


def sort_envelope(theta: Array, key: Array) -> tuple[Array, Array, Array]:
    """The reward, the time and the log-probability of its choices, with a key split a stage."""
    key, envelope_key, reward_key = jax.random.split(key, 3)
    legibility = jax.random.uniform(envelope_key)

    def stage(carry: Any, k: Array) -> tuple[Any, None]:
        key, running, seen, time, log_chance = carry
        key, decision_key = jax.random.split(key)
        shown = jnp.minimum(legibility + 0.1 * k, 1)
        time += jnp.where(running & (k > 0), 0.002 + 0.2495 * k, 0)
        seen = jnp.where(running, shown, seen)
        logit = theta[k, jnp.minimum((shown * BINS).astype(int), BINS - 1)]
        goes_on = jax.random.bernoulli(decision_key, jax.nn.sigmoid(logit))
        chosen = jax.nn.log_sigmoid(jnp.where(goes_on, logit, -logit))
        log_chance += jnp.where(running & (k < STAGES - 1), chosen, 0)
        return (key, running & goes_on, seen, time, log_chance), None

    start = (key, True, legibility, jnp.array(OVERHEAD), jnp.zeros(()))
    (_, _, seen, time, log_chance), _ = jax.lax.scan(stage, start, jnp.arange(STAGES))
    return jax.random.bernoulli(reward_key, jnp.sqrt(seen)), time, log_chance


def _sort_batch(theta: Array, key: Array, episodes: int) -> tuple[Array, Array, Array]:
    return jax.vmap(sort_envelope, in_axes=(None, 0))(theta, jax.random.split(key, episodes))


@partial(jax.jit, static_argnames="episodes")
def simulated_rates(thetas: Array, key: Array, episodes: int) -> Array:
    def rate(theta_and_key: tuple[Array, Array]) -> Array:
        reward, time, _ = _sort_batch(*theta_and_key, episodes)
        return reward.sum() / time.sum()

    return jax.lax.map(rate, (thetas, jax.random.split(key, len(thetas))), batch_size=CHUNK)

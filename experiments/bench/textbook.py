"""Textbook JAX, as a careful user would write it without jaxstop: vmap over vmap over scan."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

STAGES = BINS = 5
OVERHEAD = 0.1
CHUNK_ON_A_CPU = 1000  # the fastest of six sizes from 30 to 100,000, by a third or more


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


@partial(jax.jit, static_argnames=("episodes", "chunk"))
def simulated_rates(thetas: Array, key: Array, episodes: int, chunk: int = CHUNK_ON_A_CPU) -> Array:
    def rate(theta_and_key: tuple[Array, Array]) -> Array:
        reward, time, _ = _sort_batch(*theta_and_key, episodes)
        return reward.sum() / time.sum()

    return jax.lax.map(rate, (thetas, jax.random.split(key, len(thetas))), batch_size=chunk)


def ascend(theta: Array, key: Array, transform: Any, steps: int, batch: int) -> Array:
    """One run of the paper's gradient ascent."""

    def surrogate(theta: Array, key: Array) -> Array:
        reward, time, log_chance = _sort_batch(theta, key, batch)
        weight = (reward - reward.mean() * time / time.mean()) / time.mean()
        return -(weight * log_chance).mean()

    return _descend(surrogate, theta, key, transform, steps)


def train_mlp(params: Any, key: Array, table: Any, price: Array, penalty: Array, batch: int) -> Any:
    """One run of `fit`'s MLP, on inputs, costs and rewards of [instances, stages]."""

    def stage(params: Any, reach: Array, row: Any) -> tuple[Array, Array]:
        inputs, cost, reward, is_last = row
        hidden = jnp.tanh(inputs @ params["hidden_weights"] + params["hidden_bias"][0])
        stop = jnp.where(is_last, 1, jax.nn.sigmoid(hidden @ params["weights"] + params["bias"][0]))
        return reach * (1 - stop), reach * (stop * reward - price * cost)

    def loss(params: Any, key: Array) -> Array:
        count, stages = table[1].shape
        drawn = jax.random.randint(key, (batch,), 0, count)
        rows = *(x[drawn].swapaxes(0, 1) for x in table), jnp.arange(stages) == stages - 1
        _, worth = jax.lax.scan(partial(stage, params), jnp.ones(batch), rows)
        size = (params["hidden_weights"] ** 2).sum() + (params["weights"] ** 2).sum()
        return penalty * size - worth.sum(0).mean()

    adam = optax.adam(optax.cosine_decay_schedule(0.05, 200), b2=0.99)
    return _descend(loss, params, key, adam, 200)


def _descend(loss: Any, params: Any, key: Array, transform: Any, steps: int) -> Any:
    def step(carry: Any, key: Array) -> tuple[Any, None]:
        params, state = carry
        updates, state = transform.update(jax.grad(loss)(params, key), state)
        return (optax.apply_updates(params, updates), state), None

    return jax.lax.scan(step, (params, transform.init(params)), jax.random.split(key, steps))[0][0]

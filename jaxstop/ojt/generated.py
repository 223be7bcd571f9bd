"""Generate random classification tasks, from easy to hopeless, for an agent to practise on.

A *lesson* is a function from a random key to a task and its metric. `agent_value` trains on
lessons, and all of these have one shape, so that they compile once.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxstop._util.backend import full_precision
from jaxstop.ojt.metrics import Metric, budget, utility
from jaxstop.ojt.neighbours import NONE
from jaxstop.ojt.task import Task

POOL, ROUNDS, HELD_OUT = 80, 100, 28
_FEATURES, _CLUSTERS = 16, 10


def budget_lesson(key: PRNGKeyArray) -> tuple[Task, Metric]:
    """Draw a task in which questions are free but scarce.

    It allows 5 to 30 questions for 30 to 3,000 queries, of which the task holds the first hundred.

    Args:
        key: For the draw.

    Returns:
        A generated task, and its metric.
    """
    task_key, *keys = jax.random.split(key, 3)
    queries = _queries(keys[0])
    questions = jnp.minimum(jax.random.randint(keys[1], (), 5, 31), queries * 2 // 3)
    return _task(task_key, queries), budget(questions, queries=queries)


def utility_lesson(key: PRNGKeyArray) -> tuple[Task, Metric]:
    """Draw a task in which each question has a price.

    A question costs about 0.03 to 3 wrong answers, and costs vary by point and by round.

    Args:
        key: For the draw.

    Returns:
        A generated task, and its metric.
    """
    task_key, *keys = jax.random.split(key, 7)
    queries, shape = _queries(keys[0]), (ROUNDS, POOL + ROUNDS + HELD_OUT)

    def varying(key: PRNGKeyArray) -> Array:
        by_round, by_point, how_much = jax.random.split(key, 3)
        spread = jnp.maximum(jax.random.uniform(how_much, (2,), minval=-0.7, maxval=1), 0)
        phase = _log_uniform(by_round, 0.03, 1) * jnp.arange(50, 50 + ROUNDS)[:, None]
        return jnp.exp(
            spread[0] * jnp.sin(phase) + spread[1] * jax.random.normal(by_point, shape[1:])
        )

    question_cost = _log_uniform(keys[1], 0.03, 3) * varying(keys[2])
    return _task(task_key, queries), utility(question_cost, varying(keys[3]), queries=queries)


def _queries(key: PRNGKeyArray) -> Array:
    """Draw how many points a practice task asks the agent to classify.

    It is 30 to 130 or, one time in four, 100 to 3,000.
    """
    long, length = jax.random.split(key)
    is_long = jax.random.bernoulli(long, 0.25)
    low, high = jnp.where(is_long, ROUNDS, 30), jnp.where(is_long, 3000, ROUNDS + 30)
    return _log_uniform(length, low, high).astype(int)


def _task(key: PRNGKeyArray, queries: Array) -> Task:
    """Draw a two-class practice task, in which an agent must classify one point in each round.

    It has `ROUNDS` rounds. If `queries` is fewer, only the first so many have a point.
    """
    count, rounds = POOL + ROUNDS + HELD_OUT, jnp.arange(ROUNDS)
    stream = jnp.where(rounds < queries, POOL + rounds, NONE)
    return Task(*_labelled_cloud(key, count), jnp.arange(count) < POOL, stream)


@full_precision()
def _labelled_cloud(key: PRNGKeyArray, count: int) -> tuple[Array, Array]:
    """Draw `count` points in clusters of unequal size and spread, with a 0/1 label for each.

    The labels follow the clusters, a smooth field, and noise.
    """
    keys = iter(jax.random.split(key, 20))

    def normal(*shape: int) -> Array:
        return jax.random.normal(next(keys), shape)

    def uniform(low: float, high: float) -> Array:
        return jax.random.uniform(next(keys), minval=low, maxval=high)

    exists = jnp.arange(_CLUSTERS) < uniform(1.01, _CLUSTERS)
    shares = jnp.where(exists, 0.6 * normal(_CLUSTERS), -jnp.inf)
    cluster = jax.random.categorical(next(keys), shares, shape=(count,))
    spread = jnp.exp(uniform(0, 0.7) * normal(_CLUSTERS))[cluster]
    spread *= jnp.exp(uniform(0, 0.4) * normal(count))  # heavy tails
    centres = _log_uniform(next(keys), 0.4, 4) * normal(_CLUSTERS, _FEATURES)
    axes = jnp.exp(-jnp.arange(_FEATURES) / _log_uniform(next(keys), 1.5, 20))
    points = (centres[cluster] + spread[:, None] * normal(count, _FEATURES)) * axes

    def standard(values: Array) -> Array:
        return (values - values.mean()) / (values.std() + 1e-6)

    directions = normal(_FEATURES, 4) / jnp.sqrt(points.var(axis=0).sum())
    field = jnp.sin(uniform(0.3, 1.5) * points @ directions + normal(4)).sum(axis=1)
    angle = jnp.clip(uniform(-1, 1.7), 0, jnp.pi / 2)
    score = jnp.cos(angle) * standard(normal(_CLUSTERS)[cluster]) + jnp.sin(angle) * standard(field)
    score += _log_uniform(next(keys), 0.005, 1.2) * normal(count)
    return points, (score > uniform(0, 0.8)).astype(int)


def _log_uniform(key: PRNGKeyArray, low: Array | float, high: Array | float) -> Array:
    """Draw one number from `low` to `high`, uniformly on a log scale."""
    return low * (high / low) ** jax.random.uniform(key)

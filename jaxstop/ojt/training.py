"""Pose the training of an agent as a value function, in the form that the optimisers take.

It simulates the agent with `run`, on tasks that a lesson, such as those of `generated`, draws.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxstop.core.estimators import ValueFunction
from jaxstop.errors import require_count
from jaxstop.ojt.agents import Agent
from jaxstop.ojt.metrics import Metric
from jaxstop.ojt.neighbours import NONE
from jaxstop.ojt.protocol import run
from jaxstop.ojt.task import Task
from jaxstop.policies import Params

Lesson: TypeAlias = Callable[[PRNGKeyArray], tuple[Task, Metric]]


def agent_value(agent: Callable[[Params], Agent], lesson: Lesson, tasks: int) -> ValueFunction:
    """Make the value function of an agent, for `cross_entropy` to climb. It has no gradient.

    Queries that the metric promises beyond the task's last round are charged at the held-out error.

    Args:
        agent: `params → Agent`.
        lesson: `key → (task, metric)`.
        tasks: How many to draw for each value.

    Returns:
        `(params, key) → value`: minus the cost of a query, in mean wrong answers.
    """
    require_count("tasks", tasks)

    def cost(params: Params, key: PRNGKeyArray) -> Array:
        task, metric = lesson(key)
        history = run(agent(params), task, metric)
        played = (task.queries != NONE).sum()
        unplayed = 0 if metric.queries is None else jnp.maximum(metric.queries - played, 0)
        beyond = jnp.where(unplayed > 0, unplayed * history.held_out_error[-1], 0)
        return (history.cost.sum() / metric.wrong_cost.mean() + beyond) / (played + unplayed)

    def value(params: Params, key: PRNGKeyArray) -> Array:
        # A task at a time: the optimiser's population is the batch, and shares its distances.
        return -jax.lax.map(lambda key: cost(params, key), jax.random.split(key, tasks)).mean()

    return value

"""Recording a problem's random instances as `Traces`, as if every stage had been logged.

This lets a deployed policy be measured on a simulator by the same code as on a log.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxstop.core.bits import Address, seed_from
from jaxstop.core.episode import draw
from jaxstop.core.problem import Problem
from jaxstop.core.stages import all_stages
from jaxstop.engine.runs import map_sharing
from jaxstop.traces.table import Traces


def log_every_stage(
    problem: Problem, key: PRNGKeyArray, episodes: np.ndarray, engine: str
) -> Traces:
    """Draw the instances with these numbers, as `rollout` does, and run all their stages.

    Where the problem has several answers, each row has a reward for each.
    """
    logged = _logger(engine)((problem, key), episodes.astype(np.int32))
    features, cost, reward, last = jax.device_get(logged)
    lengths, names = last.argmax(axis=1) + 1, problem.feature_names
    reward = reward[..., 0] if reward.shape[-1] == 1 else reward
    return Traces.from_arrays(features, cost, reward, lengths=lengths, feature_names=names)


@lru_cache
def _logger(engine: str) -> Callable[[Any, Any], Any]:
    """Build the function that runs every stage of many random instances, cached for each engine."""

    def log(shared: Any, episode: jax.Array) -> Any:
        problem, key = shared
        instance, _ = draw(problem, Address(seed_from(key), 0, episode))
        return all_stages(problem, instance, problem.stages)

    return map_sharing(log, engine)

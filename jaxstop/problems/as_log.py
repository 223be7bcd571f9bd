"""Recording a problem's random instances as `Traces`, as if every stage had been logged.

This lets a policy that a sweep trained be measured by the same code as one fitted to a log.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import NDArray

from jaxstop.core.bits import Address, seed_from
from jaxstop.core.episode import draw
from jaxstop.core.problem import Problem, Stage
from jaxstop.core.stages import scan_stages
from jaxstop.engine.runs import map_sharing
from jaxstop.policies import Params, Policy
from jaxstop.traces.table import Traces


def log_every_stage(
    problem: Problem, policy: Policy, params: Params, key: PRNGKeyArray, count: int, engine: str
) -> tuple[Traces, NDArray[np.intp]]:
    """Draw `count` instances, run all their stages, and note where the deployed policy would stop.

    Returns:
        The traces, in which each stage's reward is that of the policy's deterministic answer, and
        for each instance the index of the row at which the policy stops.
    """
    logged = _logger(engine)((problem, policy, params, key), np.arange(count, dtype=np.int32))
    (features, cost, reward, last), stops = jax.device_get(logged)
    lengths, names = last.argmax(axis=1) + 1, problem.feature_names
    traces = Traces.from_arrays(features, cost, reward, lengths=lengths, feature_names=names)
    return traces, traces.starts + (stops | last).argmax(axis=1)


@lru_cache
def _logger(engine: str) -> Callable[[Any, Any], Any]:
    """Build the function that runs every stage of many random instances, cached for each engine.

    For each stage, that function also gives whether the hard policy would stop there.
    """

    def log(shared: Any, episode: jax.Array) -> Any:
        problem, policy, params, key = shared

        def visit(_: None, index: Any, stage: Stage) -> tuple[None, Any]:
            seen = params, index, stage.features
            row = stage._replace(reward=stage.reward[policy.answer(*seen)])
            return None, (row, jnp.asarray(policy.should_stop(*seen)))

        instance, _ = draw(problem, Address(seed_from(key), 0, episode))
        return scan_stages(problem, instance, visit, None)[1]

    return map_sharing(log, engine)

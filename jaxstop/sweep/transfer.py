"""Scoring many runs of a saved study on another problem, as one computation for each shape.

Each policy is scored as it is deployed, and all on the same instances. So the means are those that
`evaluate` gives one policy at a time, up to rounding.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstop._util.node import STATIC
from jaxstop.core.objectives import Means, price, rate, reward
from jaxstop.core.params import unflatten
from jaxstop.core.problem import Problem
from jaxstop.core.rollouts import expectation
from jaxstop.engine.runs import map_sharing
from jaxstop.policies import Hard, Params
from jaxstop.problems.table import Table, weighted_complete_instances
from jaxstop.runtime import FittedPolicy
from jaxstop.runtime.scaling import rescale
from jaxstop.sweep.catalogue import with_floats
from jaxstop.sweep.evaluation import Instances
from jaxstop.sweep.runs.one_run import keys
from jaxstop.traces.table import Traces
from jaxstop.traces.waves import in_waves

FIGURES = "objective", "reward", "time", "stages"
_EPISODES_AT_ONCE = 20_000_000  # over all the runs, which bounds XLA's memory


@dataclass(frozen=True)
class _Capped(Hard):
    """A deployed policy, which stops at the last stage that it was trained on."""

    last: int = field(metadata=STATIC)

    def continue_probability(self, params: Params, stage: Any, features: Any) -> Any:
        go = super().continue_probability(params, jnp.minimum(stage, self.last), features)
        return jnp.where(stage < self.last, go, 0)

    def answer_probabilities(self, params: Params, stage: Any, features: Any) -> Any:
        return super().answer_probabilities(params, jnp.minimum(stage, self.last), features)

    def check_sizes(self, stages: int, features: int) -> None:
        self.soft.check_sizes(self.last + 1, features)


def score_runs(
    blank: FittedPolicy,
    floats: Mapping[str, np.ndarray],
    params: np.ndarray,
    instances: Instances,
    episodes: int,
    seed: int,
    engine: str,
) -> np.ndarray:
    """Score the runs of one template, and return their `FIGURES` as [runs, 4].

    `floats` and `params` have a row for each run. A user's own objective is NaN, since a study does
    not store its code.
    """
    problem = _as_seen_by(blank, instances, episodes, seed, engine)
    count = sum(len(x.instances) for x in problem.buckets) if isinstance(problem, Table) else None

    def score(shared: Any, run: Any) -> jax.Array:
        (problem, key), (floats, flat) = shared, run
        policy, goal = with_floats(blank, floats)
        own, deployed = unflatten(flat, policy.prior().mean), _Capped(policy, blank.stages - 1)
        outcome = expectation(problem, deployed, own, key, None if count else episodes)
        weights = problem.instance_weights
        means, stages = outcome.means(weights), jnp.average(outcome.stages, weights=weights)
        if instances.overhead is None:
            means = means._replace(time=means.time + goal["overhead"])
        return jnp.array([_objective(goal, means), *means, stages])

    mapped = partial(map_sharing(score, engine), (problem, keys(seed)[2]))
    width = max(_EPISODES_AT_ONCE // (count or episodes), 1)
    parts = (slice(start, start + width) for start in range(0, len(params), width))
    return np.concatenate(
        [mapped(({k: x[at] for k, x in floats.items()}, params[at])) for at in parts]
    )


def _objective(goal: Mapping[str, Any], means: Means) -> Any:
    """Evaluate a policy file's goal, if it is a built-in objective."""
    if goal["objective"] == "price":
        return price(goal["price"])(means)
    return {"rate": rate, "reward": reward}.get(goal["objective"], lambda _: jnp.nan)(means)


def _as_seen_by(
    blank: FittedPolicy, instances: Instances, episodes: int, seed: int, engine: str
) -> Problem:
    """Give a problem whose features are the policy's inputs: the simulator itself, or a table."""
    source = instances.source
    is_raw = not (blank.scaling or blank.stage_and_cost)
    if isinstance(source, Problem) and is_raw and source.feature_names == blank.features:
        return source
    log = weighted_complete_instances(Traces.concatenate([*instances.logs(episodes, seed, engine)]))
    log = in_waves(log, blank.waves)
    inputs, names = rescale(blank.scaling, blank.inputs_on(log)), tuple(blank.layout.names())
    log = replace(log, features=inputs, feature_names=names, categories={})
    return Table(log, instances.overhead or 0.0)

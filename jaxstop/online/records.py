"""The online learner's record of each instance, and its estimator over a batch of records.

`learner` fills in a `Record` as an instance runs, and climbs `batch_value` once it has enough.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from msgspec import Meta

from jaxstop._util.backend import full_precision
from jaxstop.core.objectives import Means, Objective
from jaxstop.policies import Params, Policy
from jaxstop.storage.records import Finite, Whole


@dataclass
class Record:
    """The history of one live instance: its features by stage, its total cost and its choices."""

    features: list[list[Finite]] = field(default_factory=list)
    cost: Annotated[float, Meta(ge=0, le=1e308)] = 0.0
    log_probability: Finite = 0.0
    """The log-probability of its choices, under the parameters that each was made with."""
    forced: bool = False
    """Whether it stopped because no stage was left."""
    answer: Whole | None = None
    """The index of its answer, or None until it stops."""
    reward: Finite | None = None


class StackedRecords(NamedTuple):
    """The histories of finished live instances, as arrays with the instances on the first axis."""

    features: ArrayLike
    length: ArrayLike
    forced: ArrayLike
    answer: ArrayLike
    log_probability: ArrayLike
    reward: ArrayLike
    time: ArrayLike


def stack(records: Sequence[Record], stages: int, overhead: float) -> StackedRecords:
    """Stack finished instances' histories, padding features to [instances, stages, features]."""
    features = np.zeros((len(records), stages, len(records[0].features[0])))
    for padded, record in zip(features, records, strict=True):
        padded[: len(record.features)] = record.features
    columns = [
        (len(r.features), r.forced, r.answer, r.log_probability, r.reward, overhead + r.cost)
        for r in records
    ]
    return StackedRecords(features, *map(np.array, zip(*columns, strict=True)))


def batch_value(
    policy: Policy, objective: Objective, batch: StackedRecords, params: Params
) -> Array:
    """Estimate the objective at `params` from finished live instances, by importance sampling.

    Each instance is weighted by the likelihood ratio of its choices, under `params` and under the
    parameters that made them, and the weights are normalised to sum to 1. This corrects for rewards
    that arrived after the parameters were updated.

    With no such update the weights are equal, and the gradient of the rate is the paper's estimate
    Ĝ.
    """
    now = jax.vmap(lambda record: _log_probability(policy, params, record))(batch)
    weights = jax.nn.softmax(now - batch.log_probability)
    return objective(Means((weights * batch.reward).sum(), (weights * batch.time).sum()))


def _log_probability(policy: Policy, params: Params, record: StackedRecords) -> Array:
    """Compute the log-probability, under `params`, of the choices made for one live instance.

    They are to go on at each stage before its last, to stop there unless that was forced, and its
    answer.
    """
    features = jnp.asarray(record.features)
    stage, last = jnp.arange(len(features)), jnp.asarray(record.length) - 1
    with full_precision():
        go = jax.vmap(policy.continue_probability, (None, 0, 0))(params, stage, features)
        answer = policy.answer_probabilities(params, last, features[last])[record.answer]
    chose_to_stop = (stage == last) & jnp.logical_not(record.forced)
    chances = jnp.append(jnp.select([stage < last, chose_to_stop], [go, 1 - go], 1), answer)
    # A choice made by older parameters may have no probability left.
    return jnp.log(jnp.maximum(chances, 1e-12)).sum()

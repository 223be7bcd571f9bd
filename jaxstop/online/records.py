"""What the online learner keeps of each instance, and the value of a batch of them."""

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
    """One instance so far."""

    features: list[list[Finite]] = field(default_factory=list)
    cost: Annotated[float, Meta(ge=0, le=1e308)] = 0.0
    log_probability: Finite = 0.0
    """Of its choices, under the parameters that each was made with."""
    forced: bool = False
    """Whether it stopped because no stage was left."""
    answer: Whole | None = None
    """Set on stopping."""
    reward: Finite | None = None


class StackedRecords(NamedTuple):
    """Finished records as arrays, with the instances on the first axis."""

    features: ArrayLike
    length: ArrayLike
    forced: ArrayLike
    answer: ArrayLike
    log_probability: ArrayLike
    reward: ArrayLike
    time: ArrayLike


def stack(records: Sequence[Record], stages: int, overhead: float) -> StackedRecords:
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
    """The objective of the batch's means, each record weighted by its likelihood ratio.

    At the parameters that made the choices the weights are equal, and the gradient of the rate is
    the paper's Ĝ. The ratio corrects for outcomes that came after the parameters had moved on.
    """
    now = jax.vmap(lambda record: _log_probability(policy, params, record))(batch)
    weights = jax.nn.softmax(now - batch.log_probability)
    return objective(Means((weights * batch.reward).sum(), (weights * batch.time).sum()))


def _log_probability(policy: Policy, params: Params, record: StackedRecords) -> Array:
    features = jnp.asarray(record.features)
    stage, last = jnp.arange(len(features)), jnp.asarray(record.length) - 1
    with full_precision():
        go = jax.vmap(policy.continue_probability, (None, 0, 0))(params, stage, features)
        answer = policy.answer_probabilities(params, last, features[last])[record.answer]
    chose_to_stop = (stage == last) & jnp.logical_not(record.forced)
    chances = jnp.append(jnp.select([stage < last, chose_to_stop], [go, 1 - go], 1), answer)
    # A choice made by older parameters may have no probability left.
    return jnp.log(jnp.maximum(chances, 1e-12)).sum()

"""`Table`: logged traces as a problem, so that policies can be trained on them by gradient.

The rows stay flat, so memory follows the log's size, and an instance is an index into them.
`PaddedTable` is the form that `fit` stacks to train on several sets at once.
"""

import logging
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxstop._util.floats import held_as_float
from jaxstop._util.node import STATIC
from jaxstop.core.bits import Address, random_index
from jaxstop.core.problem import Bucket, Problem, Ranges, Stage
from jaxstop.core.stages import MOST_STAGES_TO_UNROLL
from jaxstop.errors import InputError, require_number
from jaxstop.traces.audits import audit_fault_in_words, complete_instances
from jaxstop.traces.censoring import could_be_natural
from jaxstop.traces.table import Traces

_TICKETS = 2**30  # integers, shared out by weight: a float32 could not tell many instances apart

logger = logging.getLogger(__name__)


@dataclass(frozen=True, init=False, eq=False)
class Table(Problem):
    """A problem that replays logged traces. Episodes draw their instances with replacement.

    Of an audited log it takes the instances that ran every stage, each with its weight.

    Args:
        traces: The log, which must have no missing feature.
        overhead: The time that every instance takes before its first stage.
    """

    usual_range: ClassVar = (-2.0, 2.0)

    overhead: ArrayLike
    stages: int = field(metadata=STATIC)
    _names: tuple[str, ...] = field(metadata=STATIC)
    _rows: tuple[Array, ...] = field(repr=False)
    _starts: Array = field(repr=False)
    _lengths: Array = field(repr=False)
    _most_spent: float = field(repr=False)
    _buckets: tuple[Bucket, ...] = field(repr=False)
    _weights: Array | None = field(default=None, repr=False)
    _edges: Array | None = field(default=None, repr=False)

    def __init__(self, traces: Traces, overhead: ArrayLike = 0.0) -> None:
        require_number("overhead", overhead := held_as_float(overhead))
        traces = weighted_complete_instances(traces)
        traces.refuse(np.isnan(traces.features), "a Table needs every feature. Fill in the gaps")
        columns = (traces.features, traces.cost, traces.reward)
        dtype = jnp.result_type(float)
        if max(np.abs(column).max(initial=0) for column in columns) > float(jnp.finfo(dtype).max):
            raise InputError(f"{traces.source}: a value is too large for {dtype}. Rescale it.")
        vars(self).update(
            overhead=overhead,
            stages=int(traces.lengths.max()),
            _names=traces.feature_names,
            _rows=tuple(jnp.asarray(column, float) for column in columns),
            _starts=jnp.asarray(traces.starts),
            _lengths=jnp.asarray(traces.lengths),
            _most_spent=float(np.add.reduceat(traces.cost, traces.starts).max()),
            _buckets=_by_length(traces.lengths),
        )
        if np.ptp(traces.weights) > 0:
            shares = traces.weights / traces.weights.sum()
            edges = np.minimum(shares.cumsum()[:-1] * _TICKETS, _TICKETS - 1).astype(np.int32)
            vars(self).update(_weights=jnp.asarray(shares, float), _edges=jnp.asarray(edges))

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self._names

    @property
    def buckets(self) -> tuple[Bucket, ...]:
        return self._buckets

    @property
    def instance_weights(self) -> Array | None:
        return self._weights

    @property
    def ranges(self) -> Ranges:
        features, cost, reward = self._rows
        time = (self.overhead + cost[self._starts].min(), self.overhead + self._most_spent)
        return Ranges((reward.min(), reward.max()), time, (features.min(0), features.max(0)))

    def draw(self, uniforms: Array, address: Address) -> Array:
        if self._edges is None:
            return random_index(address, len(self._starts))
        return jnp.searchsorted(self._edges, random_index(address, _TICKETS), side="right")

    def start(self, instance: Array) -> tuple[Array, Array]:
        return self._starts[instance], self._lengths[instance] - 1

    def step(self, state: tuple[Array, Array], stage: Any) -> tuple[tuple[Array, Array], Stage]:
        first_row, last_stage = state
        row = first_row + jnp.minimum(stage, last_stage)
        features, cost, reward = (column[row] for column in self._rows)
        return state, Stage(features, cost, reward, last=stage >= last_stage)


class PaddedTable(Table):
    """A table of traces padded to a fixed shape, so that several can share one compilation.

    Its arrays are given as [instances, stages, ...], and only the first `count` instances are real.
    It serves only to sample random instances, and not for a pass over all of them.
    """

    _count: int

    def __init__(self, names: tuple[str, ...], count: int, *columns: np.ndarray) -> None:
        rows = tuple(column.reshape(-1, *column.shape[2:]) for column in columns)
        stages = columns[0].shape[1]
        vars(self).update(overhead=0.0, stages=stages, _names=names, _rows=rows, _count=count)

    @property
    def num_uniforms(self) -> int:
        return 1

    def draw(self, uniforms: Array, address: Address) -> Array:
        return (uniforms[0] * self._count).astype(int)

    def start(self, instance: Array) -> tuple[Array, Any]:
        return instance * self.stages, self.stages - 1


def weighted_complete_instances(log: Traces) -> Traces:
    """Return a log's instances that were not cut short, weighted to stand for all of them.

    The result has no `stopped` column. If some were cut short and the log has no valid audit, this
    raises `InputError`. But if those traces could have ended of their own accord, it only warns,
    and takes each as complete.
    """
    log.require_graded()
    if fault := audit_fault_in_words(log):
        advice = "Let a random share run every stage, as start(audit=0.05) does, and keep all rows."
        if not could_be_natural(log):
            raise InputError(f"{log.source}: {fault} {advice}")
        logger.warning("%s: %s Each trace is taken as whole. %s", log.source, fault, advice)
    return replace(complete_instances(log), stopped=None)


def _by_length(lengths: np.ndarray) -> tuple[Bucket, ...]:
    """Group instances into buckets by their number of stages, with a bucket for each doubling.

    Each bucket is run for its longest trace's stages, so padding at most doubles a long trace's
    work.
    """
    sizes = np.ceil(np.log2(np.maximum(lengths, MOST_STAGES_TO_UNROLL)))
    members = (np.flatnonzero(sizes == size) for size in np.unique(sizes))
    return tuple(Bucket(jnp.asarray(these), int(lengths[these].max())) for these in members)

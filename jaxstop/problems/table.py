"""Logged traces as a problem."""

from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxstop._node import STATIC
from jaxstop.core.bits import Address, random_index
from jaxstop.core.episode import MOST_STAGES_TO_UNROLL
from jaxstop.core.problem import Bucket, Problem, Ranges, Stage
from jaxstop.errors import InputError, require_number
from jaxstop.traces import Traces


@dataclass(frozen=True, init=False, eq=False)
class Table(Problem):
    """Replays `traces`. Episodes draw their instances uniformly, with replacement."""

    overhead: ArrayLike
    stages: int = field(metadata=STATIC)
    _rows: tuple[Array, ...] = field(repr=False)
    _starts: Array = field(repr=False)
    _lengths: Array = field(repr=False)
    _most_spent: float = field(repr=False)
    _buckets: tuple[Bucket, ...] = field(repr=False)

    def __init__(self, traces: Traces, overhead: ArrayLike = 0.0) -> None:
        require_number("overhead", overhead)
        traces.refuse(np.isnan(traces.features), "a Table needs every feature. Fill in the gaps")
        columns = (traces.features, traces.cost, traces.reward)
        dtype = jnp.result_type(float)
        if max(np.abs(column).max(initial=0) for column in columns) > float(jnp.finfo(dtype).max):
            raise InputError(f"{traces.source}: a value is too large for {dtype}. Rescale it.")
        vars(self).update(
            overhead=overhead,
            stages=int(traces.lengths.max()),
            _rows=tuple(jnp.asarray(column, float) for column in columns),
            _starts=jnp.asarray(traces.starts),
            _lengths=jnp.asarray(traces.lengths),
            _most_spent=float(np.add.reduceat(traces.cost, traces.starts).max()),
            _buckets=_by_length(traces.lengths),
        )

    @property
    def buckets(self) -> tuple[Bucket, ...]:
        return self._buckets

    @property
    def ranges(self) -> Ranges:
        features, cost, reward = self._rows
        time = (self.overhead + cost[self._starts].min(), self.overhead + self._most_spent)
        return Ranges((reward.min(), reward.max()), time, (features.min(0), features.max(0)))

    def draw(self, uniforms: Array, address: Address) -> Array:
        return random_index(address, len(self._starts))

    def start(self, instance: Array) -> tuple[Array, Array]:
        return self._starts[instance], self._lengths[instance] - 1

    def step(self, state: tuple[Array, Array], stage: Any) -> tuple[tuple[Array, Array], Stage]:
        first_row, last_stage = state
        row = first_row + jnp.minimum(stage, last_stage)
        features, cost, reward = (column[row] for column in self._rows)
        return state, Stage(features, cost, reward, last=stage >= last_stage)


def _by_length(lengths: np.ndarray) -> tuple[Bucket, ...]:
    """A bucket for each doubling of length, so a pass runs at most twice a long trace's stages."""
    sizes = np.ceil(np.log2(np.maximum(lengths, MOST_STAGES_TO_UNROLL)))
    members = (np.flatnonzero(sizes == size) for size in np.unique(sizes))
    return tuple(Bucket(jnp.asarray(these), int(lengths[these].max())) for these in members)

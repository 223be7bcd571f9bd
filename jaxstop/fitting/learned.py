"""Training logistic and MLP scores: training sets, prices and restarts as one batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpy.typing import NDArray

from jaxstop._node import STATIC
from jaxstop.core.bits import Address
from jaxstop.core.episode import MOST_STAGES_TO_UNROLL
from jaxstop.core.estimators import exact_sum
from jaxstop.core.objectives import price
from jaxstop.core.problem import Problem, Stage
from jaxstop.core.runs import Fuser
from jaxstop.fitting.decisions import Decisions, spread_stages
from jaxstop.fitting.normal_scores import normal_scores
from jaxstop.fitting.rules import LearnedScore
from jaxstop.optim.base import train
from jaxstop.optim.gradient_ascent import dga
from jaxstop.policies import MLP, Logistic, Params
from jaxstop.runtime.scaling import Curve, rescale

_STEPS = 200
_ROWS_A_STEP = 3072
_MOST_STAGES = 24
_MOST_CELLS = 2**21
_SETS_ON_A_CPU = 4  # more at once are no faster there
_WIDTH = 8
_LEARNING_RATES = {Logistic: 0.15, MLP: 0.05}
_DECAY = 0.04
_HUGE = 1e12  # float32 can still square it


@dataclass(frozen=True)
class _Padded(Problem):
    """Arrays of [instances, stages], of which the first `count` instances are real."""

    inputs: Any
    cost: Any
    reward: Any
    count: ArrayLike
    stages: int = field(metadata=STATIC)
    overhead: ArrayLike = 0.0

    @property
    def num_uniforms(self) -> int:
        return 1

    def draw(self, uniforms: Array, address: Address) -> Array:
        return (uniforms[0] * self.count).astype(int)

    def step(self, state: Array, stage: Any) -> tuple[Array, Stage]:
        return state, Stage(*(x[state, stage] for x in (self.inputs, self.cost, self.reward)))


class Lesson(NamedTuple):
    """One training set in float32, bounded in size whatever the table's."""

    scaling: tuple[Curve, ...]
    inputs: NDArray[np.float32]
    spent: NDArray[np.float32]
    reward: NDArray[np.float32]
    prices: NDArray[np.float32]
    biases: NDArray[np.float32]
    """The first bias of the run at each price."""
    decay: float


def prepare(decisions: Decisions, prices: NDArray[np.float64]) -> Lesson:
    """The first of the `prices` is run twice: from a start that stops early, and from a late one.

    Long traces keep only some of their stages, and large tables only some of their instances.
    """
    traces, scaling = decisions.traces, normal_scores(decisions)
    stages = spread_stages(traces.lengths, _MOST_STAGES)
    room = _room(_padded_length(len(stages)), len(scaling))
    kept = np.unique(np.linspace(0, len(traces.lengths) - 1, room).astype(int))
    rows = traces.starts[kept, None] + np.minimum(stages, traces.lengths[kept, None]) - 1

    headroom = decisions.best_reward - traces.reward[traces.starts]
    reward_unit = max(headroom.std(), 0.1 * headroom.mean()) or 1.0
    cost_unit = decisions.cost.sum() / len(headroom) or 1.0
    late = -np.log(len(stages))
    return Lesson(
        scaling,
        # The rows that are left with a NaN are last ones, where nothing is decided.
        _float32(np.nan_to_num(rescale(scaling, traces.with_stage_and_cost().features[rows]))),
        _float32((traces.spent[rows] - traces.spent[rows[:, :1]]) / cost_unit),
        _float32((traces.reward[rows] - traces.reward[rows[:, :1]]) / reward_unit),
        _float32(np.r_[prices[0], prices] * cost_unit / reward_unit),
        _float32(np.r_[0, np.full(len(prices), late)]),
        _DECAY / len(np.unique(traces.groups)) ** 0.5,
    )


def _padded_length(stages: int) -> int:
    return stages + -stages % 4 if stages > MOST_STAGES_TO_UNROLL else stages


def _room(stages: int, inputs: int) -> int:
    """The most instances in a lesson."""
    return max(_MOST_CELLS // (stages * inputs), 256)


def _float32(values: NDArray[np.float64]) -> NDArray[np.float32]:
    return values.clip(-_HUGE, _HUGE).astype(np.float32)


def learn(lessons: Sequence[Lesson], family: str, seed: int) -> list[list[LearnedScore]]:
    """A score for each lesson and each of its prices."""
    inputs = len(lessons[0].scaling)
    policy = Logistic(inputs) if family == "logistic" else MLP(inputs, width=_WIDTH)
    most, stages = np.max([lesson.reward.shape for lesson in lessons], axis=0).tolist()
    stages = _padded_length(stages)
    # Shapes do not follow the table's size, so that its parts share one compilation.
    instances = max(_room(stages, inputs), most)
    episodes = min(_ROWS_A_STEP // stages, 2 << (most - 1).bit_length())

    def padded(lesson: Lesson) -> tuple[Any, ...]:
        count, length = lesson.reward.shape
        # A stage that repeats the last costs nothing and changes nothing.
        margins = [(0, instances - count), (0, stages - length), (0, 0)]
        features, spent, reward = (
            np.pad(x, margins[: x.ndim], "edge")
            for x in (lesson.inputs, lesson.spent, lesson.reward)
        )
        problem = _Padded(features, np.diff(spent, prepend=spent[:, :1]), reward, count, stages)
        return problem, lesson.prices, lesson.biases, lesson.decay

    size, parts = _SETS_ON_A_CPU if jax.default_backend() == "cpu" else len(lessons), []
    for first in range(0, len(lessons), size):
        some = [lessons[min(index, len(lessons) - 1)] for index in range(first, first + size)]
        batch = jax.tree.map(lambda *leaves: np.stack(leaves), *map(padded, some))
        parts.append(_train_all(policy, jax.random.key(seed), episodes, batch))
    trained = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
    return [
        [
            LearnedScore(
                policy,
                {name: leaf[index, run].astype(np.float64) for name, leaf in trained.items()},
                lesson.scaling,
            )
            for run in range(len(lesson.prices))
        ]
        for index, lesson in enumerate(lessons)
    ]


def _train_all(policy: Logistic | MLP, key: PRNGKeyArray, episodes: int, lessons: Any) -> Params:
    """In NumPy, as [lessons, prices, ...]."""
    shape, shared = lessons[1].shape, (policy, key, lessons)
    places = tuple(np.indices(shape, np.int32).reshape(2, -1))
    if (fused := _fuser(episodes)(shared, places)) is None:
        return jax.device_get(_train_on_xla(policy, key, episodes, *lessons))
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), fused(shared, places))


@partial(jax.jit, static_argnames="episodes")
def _train_on_xla(
    policy: Logistic | MLP, key: PRNGKeyArray, episodes: int, *lessons: Any
) -> Params:
    """A lesson's prices stay together, so that they share its lookups."""
    run = partial(_train_one, policy, key, episodes)
    return jax.vmap(jax.vmap(run, in_axes=(None, 0, 0, None)))(*lessons)


@lru_cache(16)
def _fuser(episodes: int) -> Fuser:
    def run(shared: Any, places: tuple[Array, Array]) -> Params:
        (policy, key, lessons), (lesson, start) = shared, places
        problem, prices, biases, decay = jax.tree.map(lambda leaf: leaf[lesson], lessons)
        return _train_one(policy, key, episodes, problem, prices[start], biases[start], decay)

    return Fuser(run, "auto")


def _train_one(
    policy: Logistic | MLP,
    key: PRNGKeyArray,
    episodes: int,
    problem: _Padded,
    per_unit: Array,
    bias: Array,
    decay: Array,
) -> Params:
    def value(params: Params, key: PRNGKeyArray) -> Array:
        # Small weights keep the policy soft, which smooths the noise out of its objective.
        size = sum((leaf**2).sum() for name, leaf in params.items() if "weights" in name)
        return price(per_unit)(exact_sum(problem, policy, params, key, episodes)) - decay * size

    schedule = optax.cosine_decay_schedule(_LEARNING_RATES[type(policy)], _STEPS)
    start = {**policy.prior().mean, "bias": bias[None]}
    return train(dga(value, optax.adam(schedule, b2=0.99)), start, key, _STEPS)[0]

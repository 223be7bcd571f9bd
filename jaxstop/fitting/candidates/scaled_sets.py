"""Prepare a training set for gradient ascent: in float32, in natural units, and bounded in size.

`GradientFamily` trains on these. They are padded to one shape, so that the sets of all the folds
train side by side in one compiled program.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.core.stages import MOST_STAGES_TO_UNROLL
from jaxstop.fitting.candidates.decision_rows import DecisionRows, spread_stages
from jaxstop.fitting.candidates.normal_scores import normal_scores
from jaxstop.problems.table import PaddedTable
from jaxstop.runtime.scaling import Curve, rescale

_ROWS_A_STEP = 2048
_FEWEST_EPISODES = 16
_MOST_CELLS = 2**21
_HUGE = 1e12  # float32 can still square it


class ScaledSet(NamedTuple):
    """A training set, rescaled for gradient ascent, with the prices of cost to train it at.

    Its arrays are [instances, stages, ...]. The cost so far, `spent`, and `reward` are relative to
    the first stage's. A shorter trace is padded with its last row.
    """

    names: tuple[str, ...]
    scaling: tuple[Curve, ...]
    inputs: NDArray[np.float32]
    spent: NDArray[np.float32]
    reward: NDArray[np.float32]
    groups: int
    prices: NDArray[np.float32]
    """The price of cost for each training run, in the set's own units."""
    logits: NDArray[np.float32]
    """How far each run starts from its prior, in the logit of stopping."""


def scaled_set(decisions: DecisionRows, price: float, most_stages: int | None) -> ScaledSet:
    """Rescale a training set for gradient ascent, and choose each training run's price and start.

    The goal's `price` gets two runs: one starts from a policy that stops early, and one from a
    policy that stops late. Long traces are thinned to `most_stages`, and large tables to some of
    their instances.
    """
    traces, scaling = decisions.traces.with_stage_and_cost(), normal_scores(decisions)
    stages = spread_stages(traces.lengths, most_stages or decisions.longest)
    room = _most_instances(_padded_length(len(stages)), len(scaling))
    kept = np.unique(np.linspace(0, len(traces.lengths) - 1, room).astype(int))
    rows = traces.starts[kept, None] + np.minimum(stages, traces.lengths[kept, None]) - 1

    weights = decisions.weights[kept, None]
    headroom = (decisions.best_reward - traces.reward[traces.starts]) * decisions.weights
    reward_unit = max(headroom.std(), 0.1 * headroom.mean()) or 1.0
    cost_unit = decisions.cost.sum() / len(headroom) or 1.0
    prices, late, spent = decisions.few_prices(price), -np.log(len(stages)), decisions.traces.spent
    return ScaledSet(
        traces.feature_names,
        scaling,
        # The rows that are left with a NaN are last ones, where nothing is decided.
        _float32(np.nan_to_num(rescale(scaling, traces.features[rows]))),
        _float32((spent[rows] - spent[rows[:, :1]]) * weights / cost_unit),
        _float32((traces.reward[rows] - traces.reward[rows[:, :1]]) * weights / reward_unit),
        len(np.unique(traces.groups)),
        _float32(np.r_[price, prices] * cost_unit / reward_unit),
        _float32(np.r_[0, np.full(len(prices), late)]),
    )


def as_tables(sets: Sequence[ScaledSet]) -> tuple[Callable[[ScaledSet], PaddedTable], int]:
    """Return a function that pads any of these training sets to one shared shape.

    Also return how many episodes each gradient step should sample.
    """
    most, stages = np.max([each.reward.shape for each in sets], axis=0).tolist()
    stages = _padded_length(stages)
    # Shapes do not follow the table's size, so that its parts share one compilation.
    instances = max(_most_instances(stages, len(sets[0].scaling)), most)

    def table_of(scaled: ScaledSet) -> PaddedTable:
        count, length = scaled.reward.shape
        # A stage that repeats the last costs nothing and changes nothing.
        margins = [(0, instances - count), (0, stages - length), (0, 0)]
        inputs, spent, reward = (
            np.pad(x, margins[: x.ndim], "edge")
            for x in (scaled.inputs, scaled.spent, scaled.reward)
        )
        return PaddedTable(
            scaled.names, count, inputs, np.diff(spent, prepend=spent[:, :1]), reward
        )

    # A long trace holds many decisions, so fewer rows give as steady a gradient.
    rows = _ROWS_A_STEP if stages <= MOST_STAGES_TO_UNROLL else _ROWS_A_STEP // 2
    episodes = max(rows // stages, _FEWEST_EPISODES)
    return table_of, min(episodes, 2 << (most - 1).bit_length())


def _padded_length(stages: int) -> int:
    """Round a number of stages up to a multiple of 4, unless a loop over so few is unrolled."""
    return stages + -stages % 4 if stages > MOST_STAGES_TO_UNROLL else stages


def _most_instances(stages: int, inputs: int) -> int:
    """Return how many instances a set of this shape may keep, within a fixed number of cells."""
    return max(_MOST_CELLS // (stages * inputs), 256)


def _float32(values: NDArray[np.float64]) -> NDArray[np.float32]:
    """Convert to float32, clipped so that the squares are finite too."""
    return values.clip(-_HUGE, _HUGE).astype(np.float32)

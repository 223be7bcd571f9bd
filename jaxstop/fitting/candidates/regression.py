"""Predict what an action is worth, by ridge regression on a `Basis`.

The value families, for stopping and for routing, both use this. The basis has a slope for each
input, an indicator for each *level* (category), hinges at knots (its `bends`) and random Fourier
features (its `waves`). The regression has a closed form, so one factorisation serves every price,
every penalty and every leave-one-out prediction.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.normal_scores import normal_curve
from jaxstop.policies.basis import Basis
from jaxstop.runtime import Curve
from jaxstop.stats.groups import effective_count
from jaxstop.traces.table import Traces

FOURIER_FEATURES = 48  # random Fourier features
MOST_LEVELS = 64
_MOST_LEVELS_IN_ALL = 256
_FEWEST_OF_A_LEVEL = 5
_MOST_CURVED = 24  # inputs: the others only get a slope
_MOST_INSTANCES = 20_000
_BENDS = 0.1, 0.26, 0.5, 0.74, 0.9  # the quantiles at which the knots go
_PENALTIES = np.geomspace(1, 1e6, 25)
# How large each kind of weight is expected to be, beside a slope's.
_LEVEL, _BEND, _WAVES_TOGETHER, _LEVEL_IN_A_WAVE = 0.5, 0.5, 3 * 2**0.5, 0.7


class Scale(NamedTuple):
    """How a regression reads one input: its scaling, and whether it is a number or categories."""

    curve: Curve
    levels: tuple[float, ...]
    """The scaled values that are categories of their own, most frequent first."""
    is_ordered: bool
    is_continuous: bool


def scale_of(
    values: NDArray[np.float64],
    regret: NDArray[np.float64],
    *,
    is_category: bool = False,
    most_levels: int = MOST_LEVELS,
) -> Scale:
    """Decide from an input's `values` how a regression should read it.

    Whole numbers with at most `most_levels` values are read both as numbers and as categories. A
    missing value is a category too.
    """
    gaps = np.isnan(values)
    distinct, counts = np.unique(values[~gaps], return_counts=True)
    is_few = (
        2 < len(distinct) <= most_levels
        and (distinct == distinct.round()).all()
        and np.abs(distinct).max() < 2**50
    )
    if is_category:
        ends = -2.0, distinct.max(initial=0) + 1
        curve = Curve(ends, ends, missing=-2)
    else:
        curve = normal_curve(values, regret, every_value=bool(is_few))
    order = np.argsort(-counts, kind="stable")[: MOST_LEVELS * bool(is_category or is_few)]
    raw = np.r_[[np.nan] * int(gaps.any()), distinct[order[counts[order] >= _FEWEST_OF_A_LEVEL]]]
    return Scale(
        curve,
        tuple(curve(raw).tolist()),
        not is_category,
        not (is_category or is_few) and len(distinct) > 2,
    )


class Layout(NamedTuple):
    """Which inputs of a regression get indicator terms, hinge terms and random Fourier features.

    The hinges' knots and the frequencies depend on the training rows, so `basis` sets those.
    """

    scales: Sequence[Scale]
    curved: list[int]
    level_columns: NDArray[np.intp]
    levels: NDArray[np.float64]
    bend_columns: NDArray[np.intp]

    @classmethod
    def of(
        cls, scales: Sequence[Scale], inputs: NDArray[np.float64], targets: np.ndarray
    ) -> "Layout":
        """Choose the terms for these scaled `inputs`, an array of [rows, inputs].

        Of many inputs, only those most correlated with a column of `targets` get nonlinear terms.
        """
        curved = list(range(len(scales)))
        if len(scales) > _MOST_CURVED:
            x, y = (_standardised(each) for each in (inputs, targets))
            strength = np.abs(x.T @ y).max(axis=1) + np.abs(_standardised(x**2).T @ y).max(axis=1)
            strength[[not each.is_ordered for each in scales]] = np.inf
            curved = np.sort(np.argsort(-strength, kind="stable")[:_MOST_CURVED]).tolist()
        room = _MOST_LEVELS_IN_ALL // max(sum(len(scales[x].levels) > 2 for x in curved), 1)
        pairs = np.reshape(
            [(x, level) for x in curved for level in scales[x].levels[:room]], (-1, 2)
        )
        bent = np.array([x for x in curved if scales[x].is_continuous], int)
        return cls(scales, curved, pairs[:, 0].astype(int), pairs[:, 1], bent.repeat(len(_BENDS)))

    def basis(
        self, inputs: NDArray[np.float64], waves: int = FOURIER_FEATURES
    ) -> tuple[Basis, NDArray[np.float64]]:
        """Build a basis that suits these rows, and give the prior scale of each term's weight."""
        ordered, continuous = np.array([(x.is_ordered, x.is_continuous) for x in self.scales]).T
        varies = np.ptp(inputs, axis=0) > 0
        slope = varies * ordered / np.where(continuous & varies, inputs.std(axis=0), 1)
        has_levels = np.bincount(self.level_columns, minlength=len(slope)) > 1
        blended = np.isin(np.arange(len(slope)), self.curved) & ~has_levels
        reach = np.r_[slope * blended, _LEVEL_IN_A_WAVE * varies[self.level_columns]]
        reach /= max(varies[self.curved].sum(), 1) ** 0.5

        random = np.random.default_rng(0)
        frequencies = (random.standard_normal((waves, len(reach))) * reach).round(4)
        phases = random.uniform(0, 2 * np.pi, waves).round(4)
        bends = np.quantile(inputs[:, self.bend_columns[:: len(_BENDS)]], _BENDS, axis=0).T.ravel()
        basis = Basis(
            self.level_columns, self.levels, self.bend_columns, bends, frequencies, phases
        )
        sizes = slope, _LEVEL * varies[self.level_columns], _BEND * slope[self.bend_columns]
        return basis, np.concatenate(
            [*sizes, np.full(waves, _WAVES_TOGETHER / waves**0.5 * reach.any())]
        )


class Regression(NamedTuple):
    """A fitted ridge regression of several targets, with its leave-one-out predictions."""

    weights: NDArray[np.float64]
    """[targets, terms]"""
    bias: NDArray[np.float64]
    left_out: NDArray[np.float64]
    """[targets, rows]: each row's prediction, had it been left out."""


def regress(
    terms: NDArray[np.float64],
    sizes: NDArray[np.float64],
    targets: np.ndarray,
    weights: NDArray[np.float64],
    groups: NDArray[np.intp],
) -> Regression:
    """Fit a weighted ridge regression to each target.

    Each target gets its own penalty, by generalised cross-validation.

    Args:
        terms: [rows, terms], the design matrix.
        sizes: [terms], the prior scale of each term's weight.
        targets: [targets, rows].
        weights: [rows], how much each row counts.
        groups: [rows], the group of each. The effective sample size counts these.

    Returns:
        The weights, the biases and the leave-one-out predictions.
    """
    root = np.sqrt(weights / weights.mean())
    shares = weights / weights.sum()
    centre, means = shares @ terms, targets @ shares
    design = np.subtract(terms, centre, dtype=np.float32)
    design *= sizes.astype(np.float32)
    design *= root[:, None].astype(np.float32)
    wanted = (targets - means[:, None]) * root
    unit = np.maximum(np.abs(wanted).max(axis=1, keepdims=True), 1e-300)  # so that float32 will do
    wanted = (wanted / unit).astype(np.float32)
    variances, axes = np.linalg.eigh((design.T @ design).astype(np.float64))
    variances, turned = variances.clip(min=0), design @ axes.astype(np.float32)
    along = (wanted @ turned).astype(np.float64)

    shrunk = 1 / (variances + _PENALTIES[:, None])
    explained = along**2 @ (shrunk * (1 + _PENALTIES[:, None] * shrunk)).T
    unexplained = (np.einsum("ij,ij->i", wanted, wanted)[:, None] - explained).clip(min=0)
    # Counted in groups, as if repeats of a question told nothing new.
    room = 1 - (1 + shrunk @ variances) / effective_count(np.bincount(groups, weights))
    error = np.where(room > 0.1, unexplained / room.clip(min=0.1) ** 2, np.inf)
    penalty = len(_PENALTIES) - 1 - error[:, ::-1].argmin(axis=1)

    along *= shrunk[penalty]
    leverage = (shrunk.astype(np.float32) @ (turned**2).T)[penalty].clip(max=0.9)
    left_out = (along.astype(np.float32) @ turned.T - leverage * wanted) / (1 - leverage)
    left_out /= root.astype(np.float32)
    found = along @ axes.T * sizes * unit
    return Regression(found, means - found @ centre, left_out * unit + means[:, None])


def quick_cos(angles: NDArray[np.float64]) -> NDArray[np.float32]:
    """Compute cosines in float32, which is ten times as fast and near enough for training."""
    return np.cos(angles.astype(np.float32))


def sample_of(traces: Traces) -> Traces:
    """Thin a log evenly to the most instances that a regression needs."""
    count = len(traces.lengths)
    return (
        traces
        if count <= _MOST_INSTANCES
        else traces.take(np.linspace(0, count - 1, _MOST_INSTANCES).astype(int))
    )


def _standardised(columns: np.ndarray) -> NDArray[np.float64]:
    """Centre each column, and scale it to unit length."""
    centred = columns - columns.mean(axis=0)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)

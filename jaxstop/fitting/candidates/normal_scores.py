"""Scale inputs by rank to about a standard normal, so that units and outliers do not matter.

The gradient and value families learn these curves on each training set, and a fitted policy keeps
them as its `scaling`.
"""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.answer_rules import ANSWER_COLUMN
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.runtime import Curve

_QUANTILES = np.r_[0.002, 0.02, np.arange(1, 16) / 16, 0.98, 0.998]


def normal_scores(decisions: DecisionRows) -> tuple[Curve, ...]:
    """Fit, for each input, the curve that takes its quantiles to those of a standard normal.

    An answer that is read for recall or precision stays as it is, since it picks the threshold.
    """
    curves = [normal_curve(values, decisions.regret) for values in decisions.inputs.T]
    if decisions.traces.seeks_a_class:
        curves[ANSWER_COLUMN] = Curve([-1, 0], [-1, 0])
    return tuple(curves)


def normal_curve(
    values: NDArray[np.float64], regret: NDArray[np.float64], *, every_value: bool = False
) -> Curve:
    """Fit the curve that takes the quantiles of `values` to those of a standard normal.

    `regret` is what stopping at each row gives up, and decides what a missing value becomes. With
    `every_value`, each distinct value is a knot, and no other number is scaled to what one of them
    is.
    """
    missing = np.isnan(values)
    seen = np.sort(values[~missing])
    if len(seen) == 0:
        return Curve([0], [0], missing=0)
    knots = np.unique(seen if every_value else seen[(_QUANTILES * len(seen)).astype(int)])
    if len(knots) == 1:  # a rare flag is still worth having
        knots = np.unique([seen[0], knots[0], seen[-1]])
    ranks = (seen.searchsorted(knots) + seen.searchsorted(knots, side="right")) / 2
    scores = np.vectorize(NormalDist().inv_cdf)(ranks / len(seen)).round(4)
    if every_value:
        knots = np.r_[knots[0] - 1, knots, knots[-1] + 1]
        scores = (np.pad(scores, 1, "edge") + 1e-3 * np.arange(len(knots))).round(4)
    if not missing.any():
        return Curve(knots.tolist(), scores.tolist())
    if len(knots) == 1:
        return Curve(knots.tolist(), scores.tolist(), missing=1)
    scaled = np.interp(values[~missing], knots, scores)
    return Curve(
        knots.tolist(), scores.tolist(), _stand_in(scaled, regret[~missing], regret[missing])
    )


def _stand_in(
    scaled: NDArray[np.float64], regret: NDArray[np.float64], when_missing: NDArray[np.float64]
) -> float:
    """Choose the scaled value that a policy reads in place of a missing input.

    A missing value often means something, such as "no answer yet". So `regret`, what stopping at a
    row gives up, is regressed on the known `scaled` values. The result is where that line reaches
    the mean of `when_missing`, the regrets of the rows that lack the input. It is shrunk towards
    the mean by the noise in that estimate, so a gap that means nothing reads as a typical value.
    """
    slope = np.mean((scaled - scaled.mean()) * regret) / scaled.var()
    excess = when_missing.mean() - regret.mean()
    noise = regret.var() / len(when_missing)
    if slope**2 + noise == 0:
        return 3.0 * float(excess != 0)
    return round(float(np.clip(scaled.mean() + slope * excess / (slope**2 + noise), -3, 3)), 4)

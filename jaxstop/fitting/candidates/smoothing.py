"""Spread a few mistakes over the rows that resemble them.

With a rare class, a rule that is trained on the mistakes themselves learns to step between them. A
logistic regression for each answer and stage says instead where mistakes are likely.
"""

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.answer_rules import sides_of
from jaxstop.fitting.candidates.decision_rows import DecisionRows, spread_stages
from jaxstop.fitting.candidates.normal_scores import normal_curve
from jaxstop.stats.logistic import logistic_weights

_MOST_BANDS = 12
_MOST_INPUTS = 12
_RIDGES = 0.3, 4.0  # on an input's slope, and on the change of slope at its median
_PREDICTED = 0.9  # the rest stays as it was seen, for whatever the regression cannot express


def smoothed(
    decisions: DecisionRows, changes: NDArray[np.float64], inside: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Move what stopping at each decision `changes` towards what is expected at such a row.

    Only the decisions that are `inside` count, and the others get 0.
    """
    from scipy.special import expit  # on first use, as in `stats.intervals`

    band = spread_stages(decisions.traces.lengths, _MOST_BANDS).searchsorted(decisions.stage + 1)
    cells, expected = 2 * band + sides_of(decisions.scores), np.zeros(len(changes))
    for cell in np.unique(cells[inside & (changes != 0)]):
        here = inside & (cells == cell)
        terms, ridge = _terms(decisions.inputs[here], changes[here])
        for sign in (1, -1):  # gains, and then losses
            if (most := (sizes := sign * changes[here]).max()) > 0:
                share, some = sizes.clip(min=0) / most, sizes > 0
                signed, shares = np.r_[terms[some], -terms], np.r_[share[some], 1 - share]
                weights = logistic_weights(signed, 0 * ridge, ridge, shares)
                expected[here] += sign * most * expit(terms @ weights)
    return _PREDICTED * expected + (1 - _PREDICTED) * changes * inside


def _terms(inputs: np.ndarray, changes: np.ndarray) -> tuple[np.ndarray, NDArray[np.float64]]:
    """Build a regression's terms from the most telling inputs, and give each term's penalty."""
    sizes = np.abs(changes)
    scaled = np.column_stack([normal_curve(values, sizes)(values) for values in inputs.T])
    scaled = scaled[:, np.ptp(scaled, axis=0) > 0]
    kept = scaled[:, np.argsort(-np.abs((sizes - sizes.mean()) @ scaled))[:_MOST_INPUTS]]
    terms = np.c_[np.ones(len(kept)), kept, kept.clip(min=0)]
    return terms, np.r_[1e-3, np.repeat(_RIDGES, kept.shape[1])]

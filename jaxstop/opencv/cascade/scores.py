"""The scores that a policy may read at each stage: weighted sums of the stages' sums so far.

The argument `score` of `CascadeProblem` names one of `SCORES`.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jaxstop.stats.logistic import logistic_weights

_RIDGE = 10.0  # on weights of raw sums, which boosting already puts on a scale like log-odds


def _logistic(sums: np.ndarray, label: np.ndarray) -> NDArray[np.float64]:
    """Fit, for each stage of a cascade, weights that predict the label from the stage sums so far.

    Row k of the [stages, stages] result is a ridge logistic regression on the first k + 1 sums,
    without its intercept.
    """
    sign, stages = 2.0 * label - 1, sums.shape[1]
    signed = sign[:, None] * np.c_[np.ones(len(sums)), sums - sums.mean(axis=0)]
    ridge = np.r_[0, np.full(stages, _RIDGE)]  # the intercept is free
    weights, line = np.zeros((stages, stages)), np.zeros(1)
    for stage in range(stages):
        line = logistic_weights(signed[:, : stage + 2], np.append(line, 0), ridge[: stage + 2])
        weights[stage, : stage + 1] = line[1:]
    return weights


SCORES: dict[str, Callable[[np.ndarray, np.ndarray], NDArray[np.float64]]] = {
    "stage": lambda sums, label: np.eye(sums.shape[1]),
    "running_sum": lambda sums, label: np.tri(sums.shape[1]),
    "logistic": _logistic,
}
"""Each maps sums of [images, stages], and labels, to triangular weights of [stages, stages]."""

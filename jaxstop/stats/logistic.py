"""Ridge logistic regression by Newton's method, in NumPy alone.

The OpenCV tools use it to combine the responses of a cascade's stages, and `traces/censoring.py` to
look for the linear rule that cut a log short.
"""

import numpy as np
from numpy.typing import NDArray

_MOST_STEPS = 100
_CONVERGED = 1e-10  # the fall in the loss that a further step promises, as a share of the loss


def logistic_weights(
    signed: np.ndarray,
    start: np.ndarray,
    ridge: float | np.ndarray,
    shares: float | np.ndarray = 1.0,
) -> NDArray[np.float64]:
    """Fit a ridge logistic regression.

    It minimises Σ share · log(1 + exp(−signed · w)) + Σ ridge · w² / 2.

    Args:
        signed: [examples, inputs], negated for the negative examples.
        start: The first guess at the weights, such as those of a similar fit.
        ridge: The penalty, for all inputs or for each.
        shares: The weight of each example.

    Returns:
        A weight for each input.
    """

    def loss(weights: np.ndarray) -> float:
        return (shares * np.logaddexp(0, -signed @ weights)).sum() + (ridge * weights) @ weights / 2

    weights, penalty = np.array(start, float), np.eye(len(start)) * ridge
    now = loss(weights)
    for _ in range(_MOST_STEPS):
        wrong = (1 - np.tanh(signed @ weights / 2)) / 2  # each example's chance of the other class
        downhill = (shares * wrong) @ signed - ridge * weights
        curvature = (signed.T * (shares * wrong * (1 - wrong))) @ signed + penalty
        step = np.linalg.lstsq(curvature, downhill)[0]
        if step @ downhill <= _CONVERGED * now:
            break
        while (then := loss(weights + step)) > now:  # far from the optimum, a step can overshoot
            step /= 2
        weights, now = weights + step, then
    return weights

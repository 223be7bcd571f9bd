"""Ridge logistic regression, for a model that grows by one input at a time."""

import numpy as np
from numpy.typing import NDArray


def logistic_weights(
    signed: np.ndarray,
    before: np.ndarray,
    ridge: float | np.ndarray,
    shares: float | np.ndarray = 1.0,
) -> NDArray[np.float64]:
    """A weight for each input, starting from those fitted `before` the last one was added.

    `signed` is [examples, inputs], negated for the negative examples. `ridge` is for all inputs or
    for each, and `shares` weighs the examples.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margin, pull = signed @ weights, ridge * weights
        value = (shares * np.logaddexp(0, -margin)).sum() + pull @ weights / 2
        return value, pull - (shares * expit(-margin)) @ signed

    return minimize(loss, np.append(before, 0), jac=True, method="L-BFGS-B").x

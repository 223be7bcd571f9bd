"""Ridge logistic regression, for a model that grows by one input at a time.

The OpenCV tools use it to combine the responses of a cascade's stages. Each fit starts from the one
before.
"""

import numpy as np
from numpy.typing import NDArray


def logistic_weights(
    signed: np.ndarray,
    before: np.ndarray,
    ridge: float | np.ndarray,
    shares: float | np.ndarray = 1.0,
) -> NDArray[np.float64]:
    """Fit a ridge logistic regression by L-BFGS, starting from a fit with one input fewer.

    It minimises Σ share · log(1 + exp(−signed · w)) + Σ ridge · w² / 2.

    Args:
        signed: [examples, inputs], negated for the negative examples.
        before: The weights that were fitted before the last input was added.
        ridge: The penalty, for all inputs or for each.
        shares: The weight of each example.

    Returns:
        A weight for each input.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margin, pull = signed @ weights, ridge * weights
        value = (shares * np.logaddexp(0, -margin)).sum() + pull @ weights / 2
        return value, pull - (shares * expit(-margin)) @ signed

    return minimize(loss, np.append(before, 0), jac=True, method="L-BFGS-B").x

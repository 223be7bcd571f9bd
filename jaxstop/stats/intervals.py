"""The two 95% confidence intervals that every reported figure is built from.

SciPy is imported on first use, since that would be a sixth of a sweep's dry run.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_NEXT_TO_NONE = 1e-7  # of a coin flip, as the beta distribution needs some of each side


def student_half_width(error: ArrayLike, count: ArrayLike) -> NDArray[np.float64]:
    """Compute the half-width of Student's interval for a mean of `count` independent values.

    `error` is the mean's standard error. With fewer than two values, the result is NaN.
    """
    from scipy.special import stdtrit

    return stdtrit(np.where(np.greater(count, 1), np.subtract(count, 1), np.nan), 0.975) * error


def clopper_pearson(share: float, flips: float) -> NDArray[np.float64]:
    """Compute the ends of Clopper and Pearson's interval for a `share` of so many coin flips.

    `flips` need not be whole, so that an effective count can stand for dependent outcomes.
    """
    from scipy.special import betaincinv

    heads, tails = (max(flips * each, _NEXT_TO_NONE) for each in (share, 1 - share))
    return np.array([betaincinv(heads, tails + 1, 0.025), betaincinv(heads + 1, tails, 0.975)])

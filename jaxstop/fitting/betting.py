"""A test by betting that the mean of bounded variables is above zero.

After Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting". If the
mean is at most zero, wealth from bets that depend only on the past is a supermartingale, and by
Ville's inequality its chance of ever growing by 1/δ is at most δ.
"""

import numpy as np
from numpy.typing import NDArray

_LARGEST_STAKE = 0.9  # of the wealth, on the worst outcome


def log_wealth(outcomes: NDArray[np.float64], delta: float, variance: float) -> NDArray[np.float64]:
    """After each of the outcomes, which are independent and at least −1.

    Each bet would be best for this many outcomes, were their variance that of those before. A
    first guess of the `variance` weighs as much as two outcomes of −1. Any guess is valid.
    """
    seen = np.arange(len(outcomes))
    means = np.cumsum(outcomes) / (seen + 1)
    squares = np.r_[0, np.cumsum((outcomes - means) ** 2)[:-1]]
    variances = (squares + 2) / (seen + 2 / max(variance, 1e-9))
    bets = np.sqrt(2 * np.log(1 / delta) / (len(outcomes) * variances))
    return np.log1p(np.minimum(bets, _LARGEST_STAKE) * outcomes).cumsum()


def is_positive(outcomes: NDArray[np.float64], delta: float, variance: float) -> bool:
    """If the true mean is at most zero, this is true with probability at most `delta`."""
    if len(outcomes) == 0:
        return False
    wealth = log_wealth(outcomes, delta, variance)
    # Validity does not need the mean. It keeps a lucky start from overruling the rest.
    return bool(wealth.max() >= np.log(1 / delta) and outcomes.mean() > 0)


def outcomes_needed(outcomes: NDArray[np.float64], delta: float) -> float:
    """About how many like these `is_positive` would take. It is infinite if none would do."""
    bets = _LARGEST_STAKE * np.geomspace(1e-4, 1, 50)
    growth = max(np.log1p(bet * outcomes).mean() for bet in bets)
    return float(np.log(1 / delta) / growth) if growth > 0 else np.inf

"""An exact non-inferiority test for paired answers that are each right or wrong.

Certificates use it to show that a policy's accuracy is less than a limit below a reference's. Each
pair is a loss, a gain or neither. The chance of a gain is unknown, so the test's critical value is
set for the worst one, as in Barnard's test. With no gains, it is the binomial test.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

MOST_PAIRS = 10_000
"""Beyond this it is slow, and betting is nearly as strong."""

_CHANCES_OF_A_GAIN = 120
_BETWEEN_THE_CHANCES = 0.99  # of δ: the size may peak between those that are tried
_NEGLIGIBLE = 1e-6  # of δ


def loses_less(drops: NDArray[np.float64], limit: float, delta: float) -> NDArray[np.bool_]:
    """Test at level `delta` whether the true mean of each row of `drops` is below `limit`.

    `drops` is [tests, pairs], with 1 for a loss, −1 for a gain and 0 for neither.
    """
    pairs, losses, gains = drops.shape[1], (drops > 0).sum(axis=1), (drops < 0).sum(axis=1)
    return losses <= most_losses(pairs, limit, delta)[gains]


@lru_cache(64)
def most_losses(pairs: int, limit: float, delta: float) -> NDArray[np.float64]:
    """Compute the critical values of a test that a mean paired drop in reward is below `limit`.

    Each of the `pairs` is a loss (a drop of 1), a gain (−1) or neither. Entry g of the result, for
    g from 0 to `pairs`, is the most losses that pass the test when there are g gains.

    The boundary is a number of standard errors below the limit. That number is found by bisection,
    so that a wrong pass has a chance below δ whatever the chance of a gain.
    """
    from scipy.special import bdtr, gammaln, xlog1py, xlogy  # on first use, as in `intervals`

    counts = np.arange(pairs + 1)
    gain = (1 - limit) / 2 * np.linspace(0, 1, _CHANCES_OF_A_GAIN)[:, None] ** 3
    ways = gammaln(pairs + 1) - gammaln(counts + 1) - gammaln(pairs - counts + 1)
    likelihood = np.exp(ways + xlogy(counts, gain) + xlog1py(pairs - counts, -gain))
    case, gains = np.nonzero(likelihood > _NEGLIGIBLE * delta)
    likelihood, loss = likelihood[case, gains], np.minimum((gain + limit) / (1 - gain), 1)[case, 0]

    def allowed(errors: float) -> NDArray[np.float64]:
        spread = np.sqrt(2 * counts + pairs * limit * (1 - limit))
        return np.ceil(counts + pairs * limit - errors * spread) - 1

    def size(most: NDArray[np.float64]) -> float:
        passes = bdtr(most[gains].clip(0, pairs - gains), pairs - gains, loss) * (most[gains] >= 0)
        return float(np.bincount(case, likelihood * passes).max())

    low, high = 0.0, 8.0 + pairs**0.5
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (
            (low, middle)
            if size(allowed(middle)) <= _BETWEEN_THE_CHANCES * delta
            else (middle, high)
        )
    return allowed(high)

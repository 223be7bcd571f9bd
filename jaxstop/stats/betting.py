"""A test by betting that the mean of bounded variables is above zero.

Certificates use it to test their guarantees. It follows Waudby-Smith and Ramdas, "Estimating means
of bounded random variables by betting". If the mean is at most zero, wealth from bets that depend
only on the past is a supermartingale, and by Ville's inequality its chance of ever growing by 1/δ
is at most δ.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

_LARGEST_STAKE = 0.95  # of the wealth, on the worst outcome
_SPARE = 1.3
_STAKES = 200  # set afresh at most this often


def wins_bet(
    outcomes: NDArray[np.float64], delta: float, usual_loss: float, usual_gain: float
) -> NDArray[np.bool_]:
    """Test at level `delta` whether the mean of each row of outcomes is above zero.

    This is testing by betting: it stakes part of its wealth on each outcome in turn, and passes if
    the wealth grows by a factor of 1/`delta`. Ending above that target, or with wealth left but
    short of it, wastes statistical power. So the stakes are those that would hedge a binary option,
    which pays the target or nothing after the last outcome. With many outcomes, that is as powerful
    as a z-test.

    Args:
        outcomes: [tests, outcomes], independent within a row, and each at least −1.
        delta: The greatest chance of passing a row whose true mean is at most zero.
        usual_loss: A guess at the size of a negative outcome. It guides the first stakes, and any
            guess is valid.
        usual_gain: A guess at the size of a positive outcome, used in the same way.

    Returns:
        For each row, whether it passed.
    """
    from scipy.special import ndtri  # on first use, as in `intervals`

    count = outcomes.shape[1]
    # More often towards the end, where the right stake changes fastest.
    starts = np.unique((count * (1 - np.linspace(1, 0, _STAKES + 1) ** 2)).astype(int))
    before = np.pad(outcomes[:, :-1], [(0, 0), (1, 0)])
    # The guesses weigh as much as one loss, and the gains that would make up for it.
    seen = np.arange(count) + usual_loss / usual_gain
    variances = ((before**2).cumsum(axis=1) + usual_loss**2) / seen
    share, won = np.full(len(outcomes), delta), np.zeros(len(outcomes), bool)  # of the target
    for start, end in pairwise(starts):
        held, left = share.clip(1e-300, 1 - 1e-9), count - start
        slope = np.exp(-(ndtri(held) ** 2) / 2) / np.sqrt(2 * np.pi * left * variances[:, start])
        enough = np.expm1(-np.log(held) / left) / usual_gain  # if nothing more is lost
        stake = np.minimum(np.maximum(slope / held, _SPARE * enough), _LARGEST_STAKE)
        path = np.log(held)[:, None] + np.log1p(stake[:, None] * outcomes[:, start:end]).cumsum(
            axis=1
        )
        won |= path.max(axis=1) >= 0
        share = np.exp(path[:, -1].clip(max=0))
    # Validity does not need the mean. It keeps a lucky start from overruling the rest.
    return won & (outcomes.sum(axis=1) > 0)


def outcomes_needed(outcomes: NDArray[np.float64], delta: float) -> float:
    """Estimate the sample size for 50% power in `wins_bet`, a test that a mean is positive.

    `outcomes` is a pilot sample. The size is what a z-test would need, plus enough to rule out a
    rare outcome of −1, the worst possible. It is infinite if the sample's mean is not positive.
    """
    from scipy.special import ndtri  # on first use, as in `intervals`

    if len(outcomes) == 0 or (mean := outcomes.mean()) <= 0:
        return np.inf
    noise = max(ndtri(1 - delta), 0) ** 2 * outcomes.var() / mean**2
    return float(noise + np.log(1 / delta) / np.log1p(_LARGEST_STAKE * mean))

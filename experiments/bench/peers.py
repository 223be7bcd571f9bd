"""The million-policy rollouts as a careful user would write them in Numba."""

import numba
import numpy as np
from textbook import BINS, OVERHEAD, STAGES


@numba.njit(parallel=True, fastmath=True)
def parallel_numba(thetas: np.ndarray, episodes: int) -> np.ndarray:
    """A parallel loop that takes each sigmoid once and leaves an episode as soon as it stops."""
    rates = np.empty(len(thetas), np.float32)
    for index in numba.prange(len(thetas)):
        go = 1 / (1 + np.exp(-thetas[index]))
        reward, time = 0, 0.0
        for _ in range(episodes):
            shown = np.random.random()
            time += OVERHEAD
            for k in range(1, STAGES):
                if np.random.random() >= go[k - 1, min(int(shown * BINS), BINS - 1)]:
                    break
                shown = min(shown + 0.1, 1.0)
                time += 0.002 + 0.2495 * k
            reward += np.random.random() < np.sqrt(shown)
        rates[index] = reward / time
    return rates

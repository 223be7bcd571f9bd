"""How the features that a policy reads are distributed.

A fit stores these profiles in its evidence, and `drift` compares newer logs with them.
"""

import numpy as np
from numpy.typing import NDArray

from jaxstop.runtime.deployed import Deployed, Seen
from jaxstop.runtime.evidence import Profile
from jaxstop.stats.groups import mean_and_error, numbered
from jaxstop.traces.table import Traces

_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9, 1)


def feature_profiles(fitted: Deployed, traces: Traces) -> dict[str, Profile]:
    """Summarise the distribution of each feature that a policy reads, for later drift checks.

    Only the values at the stages that the policy would run on `traces` are counted.
    """
    profiles = {}
    for seen in fitted.features_seen(traces):
        cuts = _cuts(seen.values)
        shares, errors = shares_below(cuts, seen, traces).round(6).tolist()
        profiles[seen.name] = Profile(cuts=cuts, shares=shares, errors=errors)
    return profiles


def shares_below(cuts: list[float], seen: Seen, traces: Traces) -> NDArray[np.float64]:
    """Compute the share of a feature's values that are missing, and the share below each cut.

    Returns:
        An array of [2, 1 + cuts]: the shares, and their standard errors, which are clustered by
        group.
    """
    groups, weights = numbered(traces.groups[seen.instances]), traces.weights[seen.instances]
    marks = [np.isnan(seen.values), *(seen.values < cut for cut in cuts)]
    return np.transpose([mean_and_error(marked, groups, weights) for marked in marks])


def _cuts(values: NDArray[np.float64]) -> list[float]:
    """Choose the cut points at which a feature's distribution is saved for drift checks.

    They lie near fixed quantiles, but between observed values, so that rounding moves no value
    across one.
    """
    if not len(known := np.sort(values[~np.isnan(values)])):
        return []
    levels = np.quantile(known, _QUANTILES, method="lower")
    following = known.take(known.searchsorted(levels, side="right"), mode="clip")
    margin = 0.01 * (known[-1] - known[0] or abs(known[0]) or 1)
    between = np.where(following > levels, (levels + following) / 2, levels + margin)
    return np.unique([known[0] - margin, *between]).tolist()

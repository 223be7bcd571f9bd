"""How the features that a policy sees are spread, for drift checks to compare."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.groups import mean_and_error, numbered
from jaxstop.runtime.executor import FittedPolicy
from jaxstop.runtime.replay import policy_inputs, routes_taken, stopping_rows
from jaxstop.runtime.route_table import RouteTable
from jaxstop.runtime.router import Router
from jaxstop.traces import Traces

_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9, 1)
_FEWEST_RUNS = 30  # of a stage: fewer show no spread to speak of


class Seen(NamedTuple):
    """A feature's values on the stages that a policy runs."""

    values: NDArray[np.float64]
    groups: NDArray[np.intp]
    weights: NDArray[np.float64]

    def shares(self, cuts: list[float]) -> np.ndarray:
        """[2, 1 + cuts]: the shares missing and below each cut, and their standard errors."""
        marks = [np.isnan(self.values), *(self.values < cut for cut in cuts)]
        return np.transpose([mean_and_error(marked, self.groups, self.weights) for marked in marks])


def feature_profiles(fitted: FittedPolicy | Router, traces: Traces) -> dict[str, Any]:
    profiles = {}
    for name, seen in features_seen(fitted, traces):
        known = np.sort(seen.values[~np.isnan(seen.values)])
        cuts = []
        if len(known):
            levels = np.quantile(known, _QUANTILES, method="lower")
            following = known.take(known.searchsorted(levels, side="right"), mode="clip")
            # Between observed values, so that logging with other rounding moves nothing.
            margin = 0.01 * (known[-1] - known[0] or abs(known[0]) or 1)
            between = np.where(following > levels, (levels + following) / 2, levels + margin)
            cuts = np.unique([known[0] - margin, *between]).tolist()
        shares, errors = seen.shares(cuts).round(6).tolist()
        profiles[name] = {"cuts": cuts, "shares": shares, "errors": errors}
    return profiles


def features_seen(fitted: FittedPolicy | Router, traces: Traces) -> Iterator[tuple[str, Seen]]:
    """A router's stages are unlike each other, so each has its own."""

    def seen(values: NDArray[np.float64], instances: NDArray[np.intp]) -> Seen:
        return Seen(values, numbered(traces.groups[instances]), traces.weights[instances])

    if isinstance(fitted, Router):
        table, ran = RouteTable(traces, fitted.categories), routes_taken(fitted, traces)[0]
        for reading in fitted.readings:
            ran_it = np.flatnonzero(ran[:, reading.stage - 1] | (reading.stage == 0))
            if len(ran_it) >= _FEWEST_RUNS and not reading.earlier:
                place = f" at stage {reading.stage}" * bool(reading.stage)
                yield reading.name + place, seen(table(reading)[ran_it], ran_it)
        return
    kept = traces.stage <= np.repeat(traces.stage[stopping_rows(fitted, traces)], traces.lengths)
    instances = np.repeat(np.arange(len(traces.lengths)), traces.lengths)[kept]
    inputs, every = policy_inputs(fitted, traces)[kept], seen(np.zeros(0), instances)
    for column, name in enumerate(fitted.features):
        yield name, every._replace(values=inputs[:, column])

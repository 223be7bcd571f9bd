"""Regroup a table of votes as if its samples had been asked for in other waves.

A *wave* is the samples that one stage of a vote asks for together, so that the prompt is paid for
once. `fit` compares schedules of waves on one table through these views, and a fitted vote is
replayed through them. `thinking` does the same for chunks of tokens.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxstop.errors import InputError
from jaxstop.traces.requests import (
    prices_requests,
    requests_for,
    samples_before,
    samples_undivided,
    spent_at_once,
)
from jaxstop.traces.table import Traces, own_costs
from jaxstop.traces.thinking import with_fewer_probes

_MEAN_COST = "log_mean_tokens"


def in_waves(traces: Traces, waves: Sequence[int]) -> Traces:
    """Merge a logged vote's stages into waves of these sizes, and recompute their costs.

    Samples beyond the last wave make one more, since an audit would ask for them. A table that
    records nothing about waves or requests is returned as it is.
    """
    if not (len(waves) and traces.has_waves):
        return traces
    ends, samples = np.cumsum(waves), traces.samples
    traces.refuse(
        ends.searchsorted(samples_undivided(traces))
        > ends.searchsorted(samples_before(traces), side="right"),
        f"this wave cannot be split into the policy's, which are {list(waves)}. Give a table of "
        "single samples, or of those waves",
    )
    kept = np.isin(samples, ends)
    kept[traces.ends] = True
    if traces.thinking is not None:
        return with_fewer_probes(traces, kept, ends)
    if kept.all():
        return traces
    lengths = np.add.reduceat(kept.astype(np.intp), traces.starts)
    starts = np.cumsum(lengths) - lengths
    first = np.bincount(starts, minlength=lengths.sum()) > 0

    def own(totals: np.ndarray) -> np.ndarray:
        return totals - np.where(first, 0, np.roll(totals, 1))

    request, sizes = np.repeat(request_cost_of(traces), lengths), own(samples[kept])
    of_samples = own(spent_at_once(traces)[kept] - request * requests_for(traces, samples[kept]))
    joined = replace(
        traces,
        features=traces.features[kept],
        cost=np.maximum(of_samples, 0) + request * requests_for(traces, sizes),
        reward=traces.reward[kept],
        lengths=lengths,
        wave_sizes=sizes,
        source_rows=None if traces.source_rows is None else traces.source_rows[kept],
        second_cost=None,
        answer_codes=None,
        truth_codes=None,
        classes=None,
    )
    if _MEAN_COST in joined.feature_names:  # the one feature that the requests change
        mean = np.maximum(joined.spent / joined.samples, 1e-300)
        joined.features[:, joined.feature_names.index(_MEAN_COST)] = np.log(mean)
    return joined


def waves_of(traces: Traces) -> tuple[int, ...]:
    """Return the sizes of the waves in which a table of votes was recorded.

    A question that ran out of samples may have a shorter last wave than these.
    """
    ends = np.zeros(traces.lengths.max(), np.intp)
    np.maximum.at(ends, traces.stage, traces.samples)
    return tuple(np.diff(np.unique(ends), prepend=0).tolist())


def at_once(traces: Traces) -> Traces:
    """Recompute a vote's costs as if the samples up to each stage had come in a single request."""
    if not prices_requests(traces):
        return traces
    cost = own_costs(spent_at_once(traces), traces.stage > 0)
    return replace(traces, cost=np.maximum(cost, 0), request_cost=None, thinking=None)


def request_cost_of(traces: Traces) -> np.ndarray:
    """Return each instance's cost of one request, or raise if the table does not give it."""
    if traces.request_cost is None:
        raise InputError(
            f"{traces.source} does not say what a request costs, so its waves cannot be compared "
            "with one request. Add the column vote_request_cost, as a run does that is given "
            "request_cost."
        )
    return traces.request_cost

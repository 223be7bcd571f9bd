"""A table of thinking: its features, and what it would have cost with fewer probes.

A *chain* is one reply of a reasoning model. Each stage is a *chunk* of its tokens and then a
*probe*, which asks for the answer so far. The last stage has the model's own answer instead. Such a
table is in waves, as a vote is, and its samples are tokens.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError
from jaxstop.traces.requests import samples_before
from jaxstop.traces.table import Traces

TO_THE_END = 10**9
"""A count of tokens that no chain reaches."""

COLUMNS = (
    "think_tokens",
    "think_request_cost",
    "think_probe_cost",
    "think_catch_up_cost",
    "think_probed",
    "think_answer_tokens",
)
"""What a table's file calls its `wave_sizes` and its `thinking`."""

OF_THE_ANSWERS = ("no_answer", "run_length", "settled_tokens", "answer_share", "n_changes")
FEATURES = ("confidence", "chunk_logprob", *OF_THE_ANSWERS)


def answer_features(
    codes: np.ndarray, tokens: np.ndarray, stage: np.ndarray
) -> dict[str, NDArray[np.float64]]:
    """Compute what each probe's answer and those before it say of whether a chain has settled.

    Each argument is [rows]: the answers' codes or NaN, the tokens so far, and the stage from 0.
    """
    row, has = np.arange(len(codes)), ~np.isnan(codes)
    is_new = (stage == 0) | (codes != np.roll(codes, 1))
    since, start = np.maximum.accumulate(row * is_new), row - stage
    changes = np.cumsum(is_new & has & (stage > 0))
    order = np.lexsort((codes, start))
    is_first = (start != np.roll(start[order], 1)) | (codes[order] != np.roll(codes[order], 1))
    times = np.empty(len(codes))
    times[order] = row - np.maximum.accumulate(row * is_first) + 1
    values = (
        ~has,
        row - since + 1,
        tokens - tokens[since],
        times / (stage + 1),
        changes - changes[start],
    )
    kept = True, has, has, has, True
    return {x: np.float64(1) * y * z for x, y, z in zip(OF_THE_ANSWERS, values, kept, strict=True)}


def with_fewer_probes(traces: Traces, kept: NDArray[np.bool_], ends: np.ndarray) -> Traces:
    """Merge chunks, so that a chain is stopped only at these `ends`, in tokens.

    `kept` marks the rows that end a merged chunk. Its features know nothing of the probes skipped.
    """
    assert traces.thinking is not None
    firsts = np.flatnonzero(np.roll(kept, 1))
    request, probe, catch_up, probed, answering = traces.thinking.T
    tokens, before = traces.samples[kept], samples_before(traces)[firsts]
    # A chain that is writing its answer when a chunk ends takes one more request to finish it.
    overruns = tokens > np.r_[ends, TO_THE_END][ends.searchsorted(before, "right")]
    closing = np.maximum(probed[kept], overruns) * (
        probe[kept] + np.add.reduceat(catch_up, firsts) - catch_up[firsts]
    )
    generating = np.add.reduceat(traces.cost - request - probe, firsts).clip(min=0)
    joined = replace(
        traces,
        features=traces.features[kept],
        cost=request[firsts] + generating + closing,
        reward=traces.reward[kept],
        lengths=np.add.reduceat(kept.astype(np.intp), traces.starts),
        wave_sizes=(tokens - before).astype(float),
        thinking=np.column_stack(
            [request[firsts], closing, catch_up[firsts], probed[kept], answering[kept]]
        ),
        source_rows=None if traces.source_rows is None else traces.source_rows[kept],
        second_cost=traces.second_cost if kept.all() else None,
        answer_codes=None if traces.answer_codes is None else traces.answer_codes[kept],
    )
    for name, values in ({} if kept.all() else _features(traces, joined, firsts)).items():
        if name in traces.feature_names:
            joined.features[:, traces.feature_names.index(name)] = values
    return joined


def _features(traces: Traces, joined: Traces, firsts: np.ndarray) -> dict[str, np.ndarray]:
    """Compute those features of merged chunks that the merging changes."""
    found = {}
    if "chunk_logprob" in traces.feature_names:
        tokens = traces.samples - samples_before(traces)
        total = np.add.reduceat(traces.column("chunk_logprob") * tokens, firsts)
        found["chunk_logprob"] = total / np.add.reduceat(tokens, firsts)
    if joined.answer_codes is not None:
        return found | answer_features(joined.answer_codes, joined.samples, joined.stage)
    if needing := [name for name in OF_THE_ANSWERS[1:] if name in traces.feature_names]:
        raise InputError(
            f"{traces.source}: {needing[0]!r} depends on which probes are made. Keep its answers."
        )
    return found

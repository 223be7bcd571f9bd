"""Shuffle a table's groups, and divide them into folds.

Every split keeps a group on one side. By default groups are ordered by a hash of their content
before they are shuffled, so neither ids nor units change a result.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop.traces.table import Traces

_INNER_FOLDS = 4
_ROUNDING = 1e-12  # more than a change of units makes, in a share of the largest value


def shuffled(
    traces: Traces, seed: int, *, by_content: bool = True, in_units: bool = False
) -> Traces:
    """Put a table's groups in a random order, and number them from 0 in that order.

    With `by_content`, the groups are first sorted by a hash of their rows, so the result does not
    depend on their ids. That hash depends on the units of rewards and costs only with `in_units`,
    which reproduces the splits of studies saved in format 1.
    """
    group = np.unique(traces.groups, return_inverse=True)[1]
    number = np.random.default_rng(seed).permutation(group.max() + 1)
    instances = _fingerprints_in_units(traces) if in_units else _fingerprints(traces)
    if by_content:
        groups = np.zeros(len(number), np.uint64)
        np.add.at(groups, group, instances)
        number[np.argsort(groups, kind="stable")] = number.copy()
    return replace(traces, groups=number[group]).take(np.lexsort((instances, number[group])))


def _fingerprints(traces: Traces) -> NDArray[np.uint64]:
    """Hash each instance, in a way that does not depend on the units of rewards and costs.

    It uses the features, and the rank of its rewards and costs among instances with equal features.
    """
    rows = _hash_rows(traces, traces.features.T)
    features = _mix(np.add.reduceat(rows, traces.starts))
    blend = np.zeros(len(rows))
    for column in (traces.reward, traces.cost):
        rows = _mix(rows)  # arbitrary weights, so that unlike outcomes do not tie
        blend += rows / 2.0**64 * (column / (np.abs(column).max() or 1.0))
    outcomes = np.add.reduceat(blend, traces.starts)
    order = np.lexsort((outcomes, features))
    differs = (np.diff(features[order]) != 0) | (np.diff(outcomes[order]) > _ROUNDING)
    ranks = np.zeros(len(order), np.uint64)
    ranks[order[1:]] = np.cumsum(differs)
    return _mix(_mix(ranks))


def _fingerprints_in_units(traces: Traces) -> NDArray[np.uint64]:
    """Hash each instance by its features, rewards and costs, in their logged units."""
    rows = _hash_rows(traces, (traces.reward, traces.cost, *traces.features.T))
    return _mix(np.add.reduceat(rows, traces.starts))


def _hash_rows(traces: Traces, columns: Iterable[np.ndarray]) -> NDArray[np.uint64]:
    """Hash each row's stage and its values in these `columns` to 64 bits."""
    rows = _mix(traces.stage.astype(np.uint64))
    for column in columns:
        # As float32, so that a table stored in either precision gets the same folds.
        plain = np.nan_to_num(column, nan=-1e38).clip(-1e38, 1e38).astype(np.float32) + 0
        rows = _mix(rows + plain.view(np.uint32))
    return rows


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble 64-bit integers, as one round of a hash."""
    bits = (bits + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(29))


def split_before(traces: Traces, firsts: ArrayLike) -> list[Traces]:
    """Split `shuffled` traces into parts, with a new part starting at each group in `firsts`."""
    part = np.searchsorted(firsts, traces.groups, side="right")
    return [traces.take(np.flatnonzero(part == index)) for index in np.unique(part)]


def outer_folds(groups: NDArray[np.intp], count: int) -> list[NDArray[np.bool_]]:
    """Divide the instances into `count` folds, as masks, by their `shuffled` groups' numbers."""
    return [groups % count == fold for fold in range(count)]


def inner_folds(
    groups: NDArray[np.intp], training: NDArray[np.bool_], outer_count: int
) -> list[NDArray[np.bool_]]:
    """Divide the `training` instances into folds, as masks, or into none if they are one group.

    The outer folds serve again where they are about the right size. Leaving out folds i and j then
    trains once for both, so five nested folds need 16 training sets and not 31.
    """
    if abs(outer_count - 1 - _INNER_FOLDS) <= 1 or (outer_count == 3 and training.all()):
        label = groups % outer_count
    else:
        label = np.unique(groups[training]).searchsorted(groups) % _INNER_FOLDS
    folds = [training & (label == fold) for fold in np.unique(label[training])]
    return folds if len(folds) > 1 else []

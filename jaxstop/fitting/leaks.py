"""Detect label leakage: features that give the reward or the right answer away.

A policy that reads one looks better than it will be in service. Sure cases are refused, and
`warnings` reports the likely ones.
"""

import re

import numpy as np
from numpy.typing import NDArray

from jaxstop._util.advice import keywords
from jaxstop.errors import InputError
from jaxstop.io.formats.sheet import canonical
from jaxstop.traces.table import Traces

_MOST_ROWS = 50_000
_FEWEST_PAIRS = 20
_UNEXPLAINED = 0.25
_GRADE = re.compile(r"(is_?)?correct")
_RIGHT_ANSWER = re.compile(r"(y|(y|ground|gold|true)_?(true|truth|label|class)|gold|label|target)")


def refuse_right_answers(traces: Traces) -> None:
    """Refuse a feature that is the truth or the reward under another name.

    A log of classes needs no column named reward, so such a column is easily left as a feature.
    """
    has_classes = traces.seeks_a_class or traces.truth_codes is not None
    for name, values in _logged_features(traces):
        key, firsts = canonical(name), values[traces.starts]
        is_fixed = np.array_equal(values, np.repeat(firsts, traces.lengths), equal_nan=True)
        is_truth = key == "truth" or (
            has_classes and is_fixed and (_RIGHT_ANSWER.fullmatch(key) or _copies(firsts, traces))
        )
        if is_truth or (has_classes and _GRADE.fullmatch(key)):
            role = "truth" if is_truth else "reward"
            raise InputError(
                f"{traces.source}: the feature {name!r} looks like the {role}, which no policy can "
                f"read in service. Leave it out with `ignore`, or say that it is, as in "
                f"{keywords(columns={role: name})}."
            )


def _copies(values: NDArray[np.float64], traces: Traces) -> bool:
    """Tell whether these values of [instances] are the log's truths, numbered in another way."""
    if traces.truth_codes is None or np.isnan(values).any():
        return False
    _, first, counts = np.unique(values, return_index=True, return_counts=True)
    truths = traces.truth_codes[first]
    is_plain = len(first) > 1 and counts.min() >= _FEWEST_PAIRS
    return bool(
        is_plain
        and len(set(truths)) == len(first)
        and (truths[np.sort(values[first]).searchsorted(values)] == traces.truth_codes).all()
    )


def giveaways(traces: Traces) -> list[str]:
    """Name the features that leak the reward: that of their own stage, or of the last one.

    A feature leaks if, within a stage, rows with neighbouring values of it have nearly the same
    reward, while two rows taken at random do not. This catches any function of the label, even with
    some noise.
    """
    early = np.delete(np.arange(len(traces.cost)), traces.ends)
    rows = np.random.default_rng(0).permutation(early)[:_MOST_ROWS]
    stage, group = traces.stage[rows], np.repeat(traces.groups, traces.lengths)[rows]
    last = np.repeat(traces.reward[traces.ends], traces.lengths)
    rewards = np.array([traces.reward[rows], last[rows]])

    def disagreement(order: NDArray[np.intp]) -> NDArray[np.float64]:
        """Repeats of one question agree for a better reason, so those pairs are left out."""
        pairs = (np.diff(stage[order]) == 0) & (np.diff(group[order]) != 0)
        steps = np.diff(rewards[:, order])[:, pairs]
        return (steps**2).mean(axis=1) if pairs.sum() >= _FEWEST_PAIRS else np.full(2, np.nan)

    def differing(values: NDArray[np.float64]) -> bool:
        return int(np.count_nonzero(np.diff(values))) >= _FEWEST_PAIRS / 2

    by_stage = np.argsort(stage, kind="stable")
    # With only a few odd rewards, they could be neighbours by chance.
    limits = _UNEXPLAINED * disagreement(by_stage) * [differing(r[by_stage]) for r in rewards]
    return [
        name
        for name, values in _logged_features(traces)
        if (disagreement(np.lexsort((values[rows], stage))) < limits).any()
    ]


def _logged_features(traces: Traces) -> list[tuple[str, NDArray[np.float64]]]:
    """Pair each feature's name with its values, but for the answer that a class's goal adds."""
    pairs = list(zip(traces.feature_names, traces.features.T, strict=True))
    return pairs[:-1] if traces.seeks_a_class else pairs

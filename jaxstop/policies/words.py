"""Helpers with which the policy families describe their rules in plain English.

They serve `Policy.in_words` and `Policy.conditions_by_stage`, whose text goes into reports.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

_MOST_TERMS = 5
_MOST_SPANS = 6

NEVER, ALWAYS = "never", "always"

Conditions = list[tuple[str, str]]
"""Spans of stages, each with the condition on which the policy stops there."""


class Input(NamedTuple):
    """One input of a deployed policy, with the name and the units by which its user knows it."""

    name: str
    varies: bool
    unscaled: Callable[[float], float]
    """Converts a scaled value to the user's units. The result is infinite if it is out of reach."""


def passes(given: Input, threshold: float, *, above: bool) -> str:
    """Word a threshold in the user's units, as in "above 0.8", or as "never" or "always"."""
    raw = given.unscaled(threshold)
    if abs(raw) < 1e200:
        return f"{'above' if above else 'below'} {raw:.7g}"
    return NEVER if (raw > 0) == above else ALWAYS


def by_span(conditions: Iterable[str]) -> Conditions:
    """Merge equal conditions of neighbouring stages into pairs such as ("2 to 4", "above 0.8")."""
    spans, first = [], 1
    for condition, run in groupby(conditions):
        last = first + len(list(run)) - 1
        spans.append((f"{first}" if first == last else f"{first} to {last}", condition))
        first = last + 1
    return spans


def sentence(given: Input, spans: Conditions, otherwise: str) -> str:
    """Write a sentence such as "Stop when x is above 0.8", for a policy that reads one input.

    `spans` pairs ranges of stages with their conditions, as in ("2 to 4", "above 0.8"). If there
    are too many to list, it uses `otherwise`, which is the condition in general terms.
    """
    if len(spans) > _MOST_SPANS:
        return f"Stop when {given.name} is {otherwise}."
    listed = [
        condition.replace(ALWAYS, "any number") + f" at stage {stages}" * (len(spans) > 1)
        for stages, condition in spans
        if condition != NEVER
    ]
    return f"Stop when {given.name} is {', '.join(listed)}." if listed else "Never stop early."


def weightiest(sizes: np.ndarray, inputs: Sequence[Input]) -> list[int]:
    """Return the indices of up to five inputs with the largest `sizes`, in descending order.

    An input that does not vary counts as size 0, and any under a tenth of the largest is left out.
    """
    sizes = sizes * [each.varies for each in inputs]
    order = np.argsort(-sizes, kind="stable")[:_MOST_TERMS]
    return [index for index in order if sizes[index] >= 0.1 * sizes.max()]

"""What the families share in describing themselves."""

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
    """One input of a deployed policy, as its user knows it."""

    name: str
    varies: bool
    unscaled: Callable[[float], float]
    """From a value that the policy sees to the user's units. It is infinite if out of reach."""


def passes(given: Input, threshold: float, *, above: bool) -> str:
    raw = given.unscaled(threshold)
    if abs(raw) < 1e200:
        return f"{'above' if above else 'below'} {raw:.7g}"
    return NEVER if (raw > 0) == above else ALWAYS


def by_span(conditions: Iterable[str]) -> Conditions:
    """Merge the conditions of neighbouring stages where they are equal."""
    spans, first = [], 1
    for condition, run in groupby(conditions):
        last = first + len(list(run)) - 1
        spans.append((f"{first}" if first == last else f"{first} to {last}", condition))
        first = last + 1
    return spans


def sentence(given: Input, spans: Conditions, otherwise: str) -> str:
    """`otherwise` is the condition in general terms, for when there are too many to list."""
    if len(spans) > _MOST_SPANS:
        return f"Stop when {given.name} is {otherwise}."
    listed = [
        condition.replace(ALWAYS, "any number") + f" at stage {stages}" * (len(spans) > 1)
        for stages, condition in spans
        if condition != NEVER
    ]
    return f"Stop when {given.name} is {', '.join(listed)}." if listed else "Never stop early."


def weightiest(sizes: np.ndarray, inputs: Sequence[Input]) -> list[int]:
    """The inputs that matter most, of those that vary."""
    sizes = sizes * [each.varies for each in inputs]
    order = np.argsort(-sizes, kind="stable")[:_MOST_TERMS]
    return [index for index in order if sizes[index] >= 0.1 * sizes.max()]

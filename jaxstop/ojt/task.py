"""`Task`: the points, their true labels, the queries and the trainer that an agent works with.

`run` and `Ideal.solve` take one, and `generated` draws them at random.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxstop._util.node import STATIC, Node
from jaxstop.errors import InputError, require_count
from jaxstop.ojt.neighbours import NONE
from jaxstop.policies.base import Array

MOST_POINTS = 10_000
"""A run keeps the distance between every two."""


class Trainer(NamedTuple):
    """A trainer who may be away, slow to reply, or give facts unasked.

    Each argument is one value, or an array by round.

    Args:
        present: While away, the trainer takes no question and gives no fact.
        delay: How many rounds pass before the fact for that round's question.
        unsolicited: A point that the trainer labels unasked, at no cost.
    """

    present: Any = True
    delay: Any = 0
    unsolicited: Any = NONE


@dataclass(frozen=True)
class Task(Node):
    """Points to learn about, and the queries that come among them.

    Args:
        points: [points, features]. Distances are Euclidean, so scale the features first.
        labels: By point, its true class, counted from 0.
        in_pool: By point, whether the agent has it from the start.
        queries: By round, a point or `NONE`.
        trainer: None is one who is always there, and prompt.
        classes: How many there are.
    """

    points: Array
    labels: Array
    in_pool: Array
    queries: Array
    trainer: Trainer | None = None
    classes: int = field(default=2, metadata=STATIC)

    def __post_init__(self) -> None:
        require_count("classes", self.classes, least=2)
        points = _as_array(self.points)
        if points.ndim != 2 or points.size == 0 or points.dtype.kind not in "fiub":
            raise InputError("points must be numbers, of shape [points, features].")
        require_count("The number of points", len(points), most=MOST_POINTS)
        if _holds(~points.__array_namespace__().isfinite(values := points * 1.0)):
            raise InputError("points must be finite. Fill in what is missing.")
        count, rounds = len(points), max(np.size(self.queries), 1)
        vars(self).update(
            points=values,
            labels=_whole(
                f"With classes={self.classes}, labels", self.labels, count, 0, self.classes - 1
            ),
            in_pool=_whole("in_pool, a mask by point,", self.in_pool, count, 0, 1).astype(bool),
            queries=_whole("queries", self.queries, rounds, NONE, count - 1),
        )
        if self.trainer is not None:
            present, delay, unsolicited = (
                _as_array(x) + np.zeros(rounds, int) if np.ndim(x) == 0 else x for x in self.trainer
            )
            vars(self)["trainer"] = Trainer(
                _whole("present", present, rounds, 0, 1).astype(bool),
                _whole("delay", delay, rounds, 0, 10**9),
                _whole("unsolicited", unsolicited, rounds, NONE, count - 1),
            )


def _as_array(values: Any) -> Array:
    """Convert to a NumPy array, unless it is already an array of some library."""
    try:
        return values if hasattr(values, "__array_namespace__") else np.asarray(values)
    except ValueError:  # ragged, which the caller's check of the shape names
        return np.empty(0)


def _holds(condition: Array) -> bool:
    """Tell whether a condition is true anywhere. A traced array cannot be read, so gives False."""
    try:
        return bool(condition.any())
    except TypeError:
        return False


def _whole(name: str, values: Any, length: int, least: int, most: int) -> Array:
    """Return `values` as integers, checked to be `length` whole numbers from `least` to `most`."""
    values = _as_array(values)
    typed = values.shape == (length,) and values.dtype.kind in "iub"
    if not typed or _holds((values < least) | (values > most)):
        raise InputError(f"{name} must be {length} whole numbers from {least} to {most}.")
    return values.astype(int)

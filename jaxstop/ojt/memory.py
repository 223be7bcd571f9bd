"""Hold the points of a live agent: a bounded number, and all those that have labels.

`Apprentice` keeps its points and its belief here. Distances are computed when they are needed,
since the points change.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.distance import cdist, pdist

from jaxstop._util.node import STATIC
from jaxstop.ojt.neighbours import NONE, Belief, Model, Neighbour, nearest_labelled
from jaxstop.policies.base import Array

MOST_POOL, MOST_QUERIES = 1000, 200
_ENOUGH_FOR_SIGMA = 100


@dataclass(frozen=True)
class _OnDemand(Model):
    """The nearest-neighbour label model for points that change, so that no distances are stored."""

    points: Array
    sigma: float
    classes: int = field(metadata=STATIC)

    def distances(self, points: Array | None = None) -> Array:
        return (
            cdist(self.points if points is None else self.points[points], self.points) / self.sigma
        )


class Memory:
    """The points that a live agent has met, and what it believes about their labels.

    Each distinct point has a numbered slot. When too many points have come to be classified, the
    oldest gives its slot to the next, unless `keep` was called for it.
    """

    belief: Belief
    classes: int

    def __init__(self, pool: Array) -> None:
        self.slots = {key: slot for slot, key in enumerate(dict.fromkeys(map(bytes, pool)))}
        self.points = np.frombuffer(b"".join(self.slots)).reshape(-1, pool.shape[1]).copy()
        self.pool_size = len(self.points)
        self._passing: dict[int, None] = {}
        self._rescale(np.full(self.pool_size, NONE))

    @property
    def model(self) -> Model:
        return _OnDemand(self.points, self._sigma, self.classes)

    def hold(self, point: Array) -> int:
        """Return a point's slot, and give it one if it is new."""
        if (slot := self.slots.get(bytes(point))) is not None:
            return slot
        slot = len(self.points)
        if len(self._passing) == MOST_QUERIES:
            del self._passing[slot := next(iter(self._passing))]
            del self.slots[bytes(self.points[slot])]
        self.slots[bytes(point)], self._passing[slot] = slot, None
        self.belief = _put(self.belief, slot, self.belief_about(point[None]))
        self.points = _put(self.points, slot, point[None])
        if len(self.points) <= _ENOUGH_FOR_SIGMA:
            self._rescale(self.belief.labels)
        return slot

    def keep(self, slot: int) -> None:
        """Keep the point in this slot for good."""
        self._passing.pop(slot, None)

    def add(self, slot: int, label: int) -> None:
        """Update the belief with the label of a point that had none."""
        self.classes = max(self.classes, label + 1)
        self.belief = self.model.add(self.belief, slot, label)

    def relabel(self, labels: Array) -> None:
        """Rebuild the belief from a label, or `NONE`, for each slot."""
        self.classes = max(labels.max(initial=0) + 1, 2)
        self.belief = self.belief_about(self.points, labels)._replace(labels=labels)

    def belief_about(self, points: Array, labels: Array | None = None) -> Belief:
        """Compute the belief about any points. One that equals a labelled point has its label."""
        labels = self.belief.labels if labels is None else labels
        labelled = np.flatnonzero(labels != NONE)
        # One more, with no label, so that there is always something to search.
        known, slots = (
            np.vstack([self.points[labelled], np.zeros(points.shape[1])]),
            np.r_[labelled, NONE],
        )

        def apart(one: Array, other: Array) -> Array:
            return np.linalg.norm(known[one] - known[other], axis=1) / self._sigma

        distances = cdist(points, known) / self._sigma
        first, second, *rest = nearest_labelled(distances, np.r_[labels[labelled], NONE], apart)
        first, second = (Neighbour(slots[each.index], *each[1:]) for each in (first, second))
        return Belief(np.where(first.distance == 0, first.label, NONE), first, second, *rest)

    def _rescale(self, labels: Array) -> None:
        """Set σ to a quarter of the mean distance between points, and rebuild the belief."""
        self._sigma = pdist(self.points[:500]).mean() / 4 if len(self.points) > 1 else 1.0
        self.relabel(labels)


def _put(whole: Array, slot: int, one: Array) -> Array:
    """Store the one-row array `one` as row `slot` of `whole`. A slot just past the end appends it.

    Given named tuples of arrays, it does so for each field.
    """
    if isinstance(whole, tuple):
        return type(whole)(*(_put(each, slot, new) for each, new in zip(whole, one, strict=True)))
    if slot == len(whole):
        return np.concatenate([whole, one])
    whole[slot] = one[0]
    return whole

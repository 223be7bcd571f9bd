"""The nearest-neighbour model of Lindenbaum, Markovitch and Rusakov (2004), on NumPy or JAX.

Every agent answers by it, and judges questions by it. Two points' labels have the correlation
exp(−d/σ) at a distance d, and each point is predicted from its two nearest labelled ones. *Unc* is
the paper's name for the chance of a wrong answer.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from jaxstop._util.node import STATIC, Node
from jaxstop.errors import require_count
from jaxstop.policies.base import Array

NONE = -1
"""In place of a point or a label: no query, no question, or not known."""

_COINCIDENT = 1e-5


class Neighbour(NamedTuple):
    """A labelled neighbour for each point, which is infinitely far if there is none."""

    index: Array
    label: Array
    distance: Array


class Belief(NamedTuple):
    """What the labels so far say about each point: its two nearest labelled neighbours.

    A model makes and updates it. It does not depend on the order of the labels. Each field has an
    entry for each point.

    Args:
        labels: Its known label, or `NONE`.
        first: The `index`, `label` and `distance` of its nearest labelled point.
        second: Those of the next nearest.
        between: The distance between those two.
        rival: The distance to the nearest point whose label is not that of `first`.
    """

    labels: Array
    first: Neighbour
    second: Neighbour
    between: Array
    """The distance from the first neighbour to the second."""
    rival: Array
    """The distance to the nearest point whose label is not the first neighbour's."""

    @property
    def answers(self) -> Array:
        """A point's own label if it is known, and otherwise its nearest neighbour's."""
        xp = self.labels.__array_namespace__()
        return xp.where(self.labels == NONE, self.first.label, self.labels)


class Model(Node):
    """The nearest-neighbour model, as pure functions of a `Belief`.

    A subclass says where distances come from.
    """

    classes: int

    def distances(self, points: Array | None = None) -> Array:
        """Return distances in units of σ, as [`points`, all points]. None stands for all."""
        raise NotImplementedError

    def empty(self) -> Belief:
        """Return the belief before any point has a label."""
        distance = self.distances(np.zeros(1, int))[0]
        xp = distance.__array_namespace__()
        none, far = xp.full(len(distance), NONE, dtype=int), xp.full_like(distance, xp.inf)
        return Belief(none, Neighbour(none, none, far), Neighbour(none, none, far), far, far)

    def belief(self, labels: Array) -> Belief:
        """Compute the belief that follows from each point's label, or `NONE`."""
        distances = self.distances()
        return Belief(labels, *nearest_labelled(distances, labels, lambda i, j: distances[i, j]))

    def add(self, belief: Belief, point: Array, label: Array) -> Belief:
        """Add one fact to a belief, which is the paper's Add.

        Args:
            belief: Before the fact.
            point: One that has no label yet. `NONE` changes nothing.
            label: Its class.

        Returns:
            The new belief.
        """
        xp = belief.labels.__array_namespace__()
        distance = self.distances(xp.reshape(xp.asarray(point), (1,)))[0]
        new = Neighbour(point, label, xp.where(point == NONE, xp.inf, distance))
        first, second = belief.first, belief.second
        leads, follows = _is_nearer(new, first), _is_nearer(new, second)
        contender = xp.where(leads, first.distance, xp.minimum(new.distance, belief.rival))
        return Belief(
            labels=xp.where(xp.arange(len(distance)) == point, label, belief.labels),
            first=_either(leads, new, first),
            second=_either(leads, first, _either(follows, new, second)),
            between=xp.where(
                follows & (first.index != NONE), distance[first.index], belief.between
            ),
            rival=xp.where(label == first.label, belief.rival, contender),
        )

    def remove(self, belief: Belief, point: Array) -> Belief:
        """Take one fact out of a belief, which is the paper's Remove.

        Args:
            belief: With the fact.
            point: The one whose label to forget.

        Returns:
            The new belief.
        """
        xp = belief.labels.__array_namespace__()
        return self.belief(xp.where(xp.arange(len(belief.labels)) == point, NONE, belief.labels))

    def probability(self, belief: Belief, label: Array) -> Array:
        """Compute P(label | x) for each point x.

        Args:
            belief: The facts so far.
            label: Classes that broadcast against the points, which are on the last axis.

        Returns:
            The probabilities, which are 0 or 1 for a labelled point.
        """
        xp, first, second = belief.labels.__array_namespace__(), belief.first, belief.second
        near, far, between = (xp.exp(-d) for d in (first.distance, second.distance, belief.between))
        agree = (first.label == second.label) | (second.index == NONE)
        of_first = xp.where(agree, *_chances(near, far, between, self.classes))
        of_second = xp.where(agree, 0, _chances(far, near, between, self.classes)[1])
        others = xp.maximum(self.classes - xp.where(agree, 1, 2), 1)
        of_another = (xp.maximum(1 - of_first - of_second, 0) / others).astype(near.dtype)
        chance = xp.where(
            label == first.label, of_first, xp.where(label == second.label, of_second, of_another)
        )
        return xp.where(belief.labels == NONE, chance, label == belief.labels)

    def uncertainty(self, belief: Belief) -> Array:
        """Compute each point's chance of being answered wrongly, which is the paper's Unc."""
        return 1 - self.probability(belief, belief.answers)

    def uncertainty_given(self, belief: Belief, questions: Array | None = None) -> Array:
        """Compute Unc(x|Q): the expected uncertainty of each point x after a question Q.

        It is the mean, over Q's possible labels, of Unc(x) after Add(Q).

        Args:
            belief: The facts so far.
            questions: The points that might be asked about. By default they all might.

        Returns:
            An array of [points, questions].
        """
        xp, everyone = belief.labels.__array_namespace__(), np.arange(len(belief.labels))
        # With the questions on the last axis every lookup is of a whole row, which vectorises.
        which = slice(None) if questions is None else questions
        asked = xp.asarray(everyone)[which]
        distance = self.distances() if questions is None else self.distances(questions).T
        first, second = (Neighbour(*(x[:, None] for x in each)) for each in belief[1:3])
        to_question, to_first = xp.exp(-distance), xp.exp(-first.distance)
        # Q can only displace the second neighbour, so all that matters of its label is whether it
        # is the first neighbour's.
        agreed, disputed = _chances(
            xp.maximum(to_question, to_first),
            xp.minimum(to_question, to_first),
            xp.where(first.index == NONE, 0, to_question[belief.first.index]),
            self.classes,
        )
        chances = self.probability(belief, xp.arange(self.classes)[:, None])[:, which]
        after = 1 - disputed - chances[belief.first.label] * (agreed - disputed)
        unknown, itself = belief.labels == NONE, everyone[:, None] == asked
        moves = _is_nearer(Neighbour(asked, NONE, distance), second) | itself
        changed = moves & unknown[:, None] & unknown[which]
        return xp.where(changed, xp.where(itself, 0, after), self.uncertainty(belief)[:, None])


@dataclass(frozen=True)
class NearestNeighbours(Model):
    """The nearest-neighbour model over a fixed set of points, with every distance in a table.

    Make one with `NearestNeighbours.of`.

    Args:
        table: [points, points], the distances in units of σ.
        classes: How many there are.

    Examples:
        >>> model = NearestNeighbours.of(np.array([[0.0], [1.0], [5.0]]))
        >>> model.belief(np.array([0, NONE, 1])).answers.tolist()
        [0, 0, 1]
    """

    table: Array
    classes: int = field(default=2, metadata=STATIC)

    def __post_init__(self) -> None:
        require_count("classes", self.classes, least=2)

    @classmethod
    def of(cls, points: Array, classes: int = 2, in_pool: Array | None = None) -> Self:
        """Build the model of some points, with σ a quarter of the mean distance in the pool.

        Args:
            points: [points, features].
            classes: How many there are.
            in_pool: A mask of the pool. By default, or if it has under two, every point counts.

        Returns:
            The model.
        """
        xp = points.__array_namespace__()
        # Differences, because the usual product would not put duplicates at exactly 0.
        table = xp.sqrt(sum((column[:, None] - column) ** 2 for column in points.T))
        member = (
            xp.ones(len(table), dtype=bool) if in_pool is None else in_pool | (in_pool.sum() < 2)
        )
        pairs = xp.maximum(member.sum() * (member.sum() - 1), 1)
        mean = xp.where(member[:, None] & member, table, 0).sum() / pairs
        return cls(table / xp.where(mean > 0, mean / 4, 1), classes)

    def distances(self, points: Array | None = None) -> Array:
        return self.table if points is None else self.table[points]


def nearest_labelled(
    distances: Array, labels: Array, apart: Callable[[Array, Array], Array]
) -> tuple[Neighbour, Neighbour, Array, Array]:
    """Find each point's two nearest labelled neighbours.

    `distances` is [points, others], and `labels` holds the others' labels, or `NONE`. `apart(i, j)`
    gives the distances between others. The result is the nearest, the second nearest, the distance
    between those two, and the distance to the nearest whose label differs from the first's.
    """
    xp = distances.__array_namespace__()

    def nearest(allowed: Array) -> Neighbour:
        masked = xp.where(allowed & (labels != NONE), distances, xp.inf)
        index, distance = masked.argmin(axis=1), masked.min(axis=1)
        found = distance < xp.inf
        return Neighbour(
            xp.where(found, index, NONE), xp.where(found, labels[index], NONE), distance
        )

    first = nearest(True)
    second = nearest(xp.arange(len(labels)) != first.index[:, None])
    between = xp.where(second.index == NONE, xp.inf, apart(first.index, second.index))
    return first, second, between, nearest(labels != first.label[:, None]).distance


def _chances(own: Array, other: Array, between: Array, classes: int) -> tuple[Array, Array]:
    """Compute the chance that a point has the label of one of its two nearest labelled neighbours.

    It returns two: the chance if the two neighbours' labels agree, and if they differ. The
    arguments are correlations, exp(−d/σ), each the chance that no class boundary lies between two
    points: the point and its `own` neighbour, the point and the `other`, and `between` the
    neighbours. For two classes the chance is ½ + (l₁γ₁ + l₂γ₂) / (½ + 2 l₁l₂γ₁₂), where γ is a
    quarter of a correlation, and l is 1 for the label in question and −1 for the other.
    """
    xp = own.__array_namespace__()
    # No boundary among all three, on the tree that joins them. With two classes it cancels.
    together = xp.sqrt(own * other * between) if classes > 2 else 0
    apart = (1 - own - other - between + 2 * together) / classes - together
    agreed = 1 - (classes - 1) * (between + apart) / (1 + (classes - 1) * between)
    gap = 1 - between
    disputed = xp.where(gap > _COINCIDENT, (own + apart) / xp.maximum(gap, _COINCIDENT), 0.5)
    return xp.clip(agreed, 0, 1), xp.clip(disputed, 0, 1)


def _is_nearer(new: Neighbour, old: Neighbour) -> Array:
    """Mark the points whose `new` labelled neighbour is nearer than their `old` one.

    Ties go to the lower index, so that the order in which labels arrive does not matter.
    """
    return (new.distance < old.distance) | (
        (new.distance == old.distance) & (new.index < old.index)
    )


def _either(condition: Array, one: Neighbour, other: Neighbour) -> Neighbour:
    """Take `one` neighbour for the points where `condition` holds, and the `other` elsewhere."""
    xp = condition.__array_namespace__()
    return Neighbour(*(xp.where(condition, a, b) for a, b in zip(one, other, strict=True)))

"""`Apprentice`: run an agent inside another program, one query at a time.

It gives an agent the same `View` that a simulation does, from the points that `memory` holds. It
needs no JAX.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxstop.errors import LARGEST, InputError, require_count
from jaxstop.ojt.agents import Agent, View, check_roles
from jaxstop.ojt.learned import Learned
from jaxstop.ojt.memory import MOST_POOL, Memory
from jaxstop.ojt.metrics import Metric
from jaxstop.ojt.neighbours import NONE
from jaxstop.ojt.signals import shortlist
from jaxstop.policies.base import Array

_SUGGESTIONS_WEIGHED = 128
_DISTANCES_AT_ONCE = 2_000_000


class Question(NamedTuple):
    """A point whose label the agent wants, as `Apprentice.ask` and `suggest` return it.

    Args:
        point: Its features.
        number: Which point it is: the pool's count from 0, and the queries follow in their order.
    """

    point: Array
    number: int
    """Which point it is: the pool's count from 0, and the queries follow in their order."""


class Answer(NamedTuple):
    """A point's likeliest label, and how unsure the model is of it.

    Args:
        label: The label, or None before the first fact.
        uncertainty: From 0 to 1. It ranks answers, and is not a calibrated chance.
    """

    label: Any
    """None before the first fact."""
    uncertainty: float
    """The model's Unc. It ranks answers, and is not a calibrated chance."""


class Apprentice:
    """A live learner that labels a stream of queries, and asks a trainer about a few points.

    Call `ask` with each query, `tell` with each fact whenever it comes, and `answer` for a label.

    A point is known by its exact values, so give back the `Question` or its `point` unchanged.

    Args:
        pool: [points, features] that it may ask about. It keeps a seeded sample of 1,000. Distances
            are Euclidean, so scale the features first. `np.empty((0, features))` is no pool.
        metric: `budget(...)` or `utility(...)`, with the number of `queries` to expect.
        agent: `Learned()` by default.
        seed: For the sample of the pool.

    Examples:
        >>> from jaxstop.ojt import AlwaysAsk, budget
        >>> apprentice = Apprentice([[0.0], [10.0]], budget(2, queries=3), AlwaysAsk())
        >>> for query, truth in [([1.0], "low"), ([9.0], "high")]:
        ...     if question := apprentice.ask(query):
        ...         apprentice.tell(question, truth)
        >>> apprentice.ask([8.0]), apprentice.answer([8.0]).label
        (None, 'high')
    """

    def __init__(
        self, pool: Any, metric: Metric, agent: Agent | None = None, seed: int = 0
    ) -> None:
        pool = _as_points("The pool", pool)
        self.metric, self.agent = metric, Learned() if agent is None else agent
        check_roles(self.agent, metric)
        require_count("seed", seed, least=0)
        if metric.queries is None:
            raise InputError("Say about how many queries will come, as in budget(20, queries=500).")
        if metric.question_cost.shape[1] > 1 or metric.wrong_cost.shape[1] > 1:
            raise InputError("An apprentice's costs are numbers, or arrays by round: [rounds, 1].")
        self.questions_left = int(metric.questions)
        sample = np.random.default_rng(seed).permutation(len(pool))[:MOST_POOL]
        self._memory = Memory(pool[sample])
        self._numbers = {self._memory.hold(pool[index]): int(index) for index in sample}
        self._first_query, self._round = len(pool), 0
        self._facts: dict[int, Hashable] = {}
        self._classes: dict[Hashable, int] = {}
        self._arrived: set[int] = set()
        self._asked: set[int] = set()
        self._skipped: set[int] = set()

    def ask(self, query: Any) -> Question | None:
        """Take a query, and return the question worth asking before it is answered, or None."""
        slot = self._hold(query)
        self._arrived.add(slot)
        self._numbers[slot] = self._first_query + self._round
        self._round += 1
        if self.questions_left <= 0:
            return None
        view = self._view(slot)
        return self._put_question(view, int(self.agent.question(view)))

    def suggest(self) -> Question | None:
        """Return the question that would teach most, for a trainer with time to spare, or None."""
        if self.questions_left <= 0 or not (view := self._view(NONE)).askable.any():
            return None
        slots = shortlist(view, _SUGGESTIONS_WEIGHED)
        after = view.mean(view.model.uncertainty_given(view.belief, slots).T)
        return self._put_question(view, int(slots[after.argmin()]))

    def tell(self, point: Any, label: Hashable) -> None:
        """Give a point's true label, or correct it. A fact that was not asked for is free.

        Args:
            point: A `Question`, or a point's features.
            label: A name or a number.
        """
        try:
            usable = label is not None and label in {label} and label == label
        except TypeError:
            usable = False
        if not usable:
            raise InputError(f"A label is a name or a number, not {label!r}. Use skip for none.")
        slot = self._hold(point)
        self._drop_fact(slot)
        self._facts[slot] = label
        self._memory.keep(slot)
        self._memory.add(slot, self._classes.setdefault(label, len(self._classes)))

    def skip(self, point: Any) -> None:
        """Never ask about this point. If it was asked about, the question is given back."""
        self.forget(point)
        self._skipped.add(slot := self._hold(point))
        self._memory.keep(slot)

    def forget(self, point: Any) -> None:
        """Take back a fact or a skip, and the question that it cost."""
        slot = self._hold(point)
        self._drop_fact(slot)
        self.questions_left += slot in self._asked
        self._asked.discard(slot)
        self._skipped.discard(slot)

    def answer(self, point: Any) -> Answer:
        """Return one point's likeliest label and its uncertainty, by all the facts so far."""
        return self.answer_all([point.point if isinstance(point, Question) else point])[0]

    def answer_all(self, points: Any) -> list[Answer]:
        """Answer each row of [points, features], by all the facts so far."""
        if isinstance(points, list) and not points:
            return []
        points, memory = self._checked(points), self._memory
        names = [*self._classes, None]
        answers: list[Answer] = []
        step = max(_DISTANCES_AT_ONCE // (len(memory.points) + points.shape[1]), 1)
        for start in range(0, len(points), step):
            belief = memory.belief_about(points[start : start + step])
            uncertainty = memory.model.uncertainty(belief).tolist()
            answers += map(Answer, [names[label] for label in belief.answers], uncertainty)
        return answers

    def _drop_fact(self, slot: int) -> None:
        """Remove a point's fact, and renumber the classes so that a mistyped one is gone."""
        if self._facts.pop(slot, None) is not None:
            self._classes, labels = {}, np.full(len(self._memory.points), NONE)
            for other, label in self._facts.items():
                labels[other] = self._classes.setdefault(label, len(self._classes))
            self._memory.relabel(labels)

    def _view(self, query: int) -> View:
        memory = self._memory
        slots = np.arange(len(memory.points))
        pool, arrived = slots < memory.pool_size, np.isin(slots, list(self._arrived))
        closed = np.isin(slots, [*self._asked, *self._skipped]) | (memory.belief.labels != NONE)
        return View(
            model=memory.model,
            belief=memory.belief,
            metric=self.metric,
            round=np.array(max(self._round - 1, 0)),
            query=np.array(query),
            intervention=np.array(True),
            in_pool=pool,
            arrived=arrived,
            askable=(pool | arrived) & ~closed,
            questions_left=np.array(self.questions_left),
            queries_left=np.array(max(self.metric.queries - self._round, 0)),
        )

    def _put_question(self, view: View, slot: int) -> Question | None:
        """Spend a question on the point in this slot, if it may be asked about."""
        if slot == NONE or not view.askable[slot]:
            return None
        self._memory.keep(slot)
        self._asked.add(slot)
        self.questions_left -= 1
        return Question(self._memory.points[slot].copy(), self._numbers[slot])

    def _hold(self, point: Any) -> int:
        """Return the memory's slot for a point or a question, storing the point if it is new."""
        point = point.point if isinstance(point, Question) else point
        (point,) = self._checked([point])
        is_new, slot = bytes(point) not in self._memory.slots, self._memory.hold(point)
        if is_new:
            self._arrived.discard(slot)
        return slot

    def _checked(self, points: Any) -> Array:
        points, features = _as_points("Points", points), self._memory.points.shape[1]
        if points.shape[1] != features:
            raise InputError(
                f"A point has {points.shape[1]} features, and the pool has {features}."
            )
        return points


def _as_points(name: str, given: Any) -> Array:
    """Convert to finite floats of [points, features], or raise an `InputError` about `name`."""
    try:
        points = np.array(given, float, order="C") + 0.0  # −0 would be a different point
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.ndim != 2 or points.shape[1] == 0 or not (np.abs(points) < LARGEST).all():
        raise InputError(f"{name} must be finite numbers, with a list of features for each point.")
    return points

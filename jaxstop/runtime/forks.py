"""The decisions of a router, one for each route that it can have taken so far."""

from collections.abc import Callable, Mapping, Sequence
from operator import mul
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jaxstop.policies.basis import Basis, plain_terms
from jaxstop.runtime.scaling import Curve, along_curve, rescale

Route: TypeAlias = tuple[int, ...]
"""The stages that have run, in order, counted from 1."""


class Reading(NamedTuple):
    """A feature or the "cost" of a stage, or whether its "answer" is that of an `earlier` one.

    Stage 0 holds what is known before any stage.
    """

    stage: int
    name: str
    earlier: int = 0


class Fork(NamedTuple):
    """An action s runs stage s, and −s gives its answer. With no readings, there is just one.

    With a `basis`, the action of the highest value is taken. Without, the second is taken if the
    one reading passes a threshold: if its product with the one weight, plus the bias, is above 0.
    """

    actions: tuple[int, ...]
    readings: tuple[Reading, ...] = ()
    weights: Any = ()
    """[actions, terms]"""
    bias: Any = ()
    scaling: tuple[Curve, ...] = ()
    basis: Basis | None = None

    def act(self, values: list[float]) -> int:
        if self.basis is None:
            return self.actions[bool(values and values[0] * self.weights[0] + self.bias[0] > 0)]
        pairs = zip(values, self.scaling, strict=True)
        seen = np.array(
            [along_curve(x, curve.knots, curve.values, curve.missing) for x, curve in pairs]
        )
        return self.actions[(self.weights @ self.basis.terms(seen) + self.bias).argmax()]

    def act_on_many(self, values: NDArray[np.float64], cos: Any = None) -> NDArray[np.intp]:
        """`values` is [instances, readings]."""
        if self.basis is None:
            places = (values @ np.array(self.weights) + sum(self.bias) > 0).astype(int)
        else:
            terms = self.basis.terms(rescale(self.scaling, values), cos)
            places = (terms @ self.weights.T + self.bias).argmax(axis=1)
        return np.array(self.actions)[places]


def plain_act(fork: Mapping[str, Any], values: list[float]) -> int:
    """`Fork.act` on what a file holds, which `export` copies."""
    actions, weights, bias = fork["actions"], fork["weights"], fork["bias"]
    if fork["basis"] is None:
        return actions[bool(values and values[0] * weights[0] + bias[0] > 0)]
    seen = [along_curve(x, **curve) for x, curve in zip(values, fork["scaling"], strict=False)]
    terms = plain_terms(fork["basis"], seen)
    worth = [sum(map(mul, terms, row)) + each for row, each in zip(weights, bias, strict=False)]
    return actions[worth.index(max(worth))]


def agreement(own: np.ndarray, theirs: np.ndarray) -> NDArray[np.float64]:
    """Of two stages' coded answers. It is missing if either is."""
    return np.where(np.isnan(own + theirs), np.nan, own == theirs)


def follow(
    forks: Mapping[Route, Fork],
    read: Callable[[Reading], NDArray[np.float64]],
    shape: Sequence[int],
    cos: Any = None,
) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """On a table of this `shape`, which stages each instance runs, and whose answer it gives."""
    ran, answering = np.zeros(shape, bool), np.zeros(shape[0], np.intp)
    waiting: list[tuple[Route, NDArray[np.intp]]] = [((), np.arange(shape[0]))]
    while waiting:
        route, instances = waiting.pop()
        fork = forks[route]
        values = np.reshape([read(x)[instances] for x in fork.readings], (-1, len(instances)))
        actions = fork.act_on_many(values.T, cos)
        for action in fork.actions:
            if len(taking := instances[actions == action]) and action > 0:
                ran[taking, action - 1] = True
                waiting.append(((*route, action), taking))
            else:
                answering[taking] = -action
    return ran, answering

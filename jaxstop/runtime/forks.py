"""The decision nodes of a router, one for each route that it can have taken so far.

A *route* is the stages that have run, a *fork* is the decision node after a route, and its
*readings* are that node's inputs. `fit` trains them, and `Router` holds them.
"""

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
    """Names one input of a router's decision node: the value called `name` at a `stage`.

    `name` is a feature, or "cost" for the stage's cost, or "answer" for whether the stage gave the
    same answer as the stage `earlier`. Stage 0 holds what is known before any stage runs.
    """

    stage: int
    name: str
    earlier: int = 0


class Fork(NamedTuple):
    """A router's decision node, which chooses the next stage to run or the answer to give.

    The action s runs stage s, and −s ends with stage s's answer. `readings` names the node's
    inputs, and a node with none has just one action. With a regression `basis`, it takes the action
    of the highest predicted value. Without, it has one input x, and takes the second of two actions
    if weight · x + bias > 0.
    """

    actions: tuple[int, ...]
    readings: tuple[Reading, ...] = ()
    weights: Any = ()
    """[actions, terms]"""
    bias: Any = ()
    scaling: tuple[Curve, ...] = ()
    basis: Basis | None = None

    def act(self, values: list[float]) -> int:
        """Return the action for one instance, given the value of each reading."""
        if self.basis is None:
            return self.actions[bool(values and values[0] * self.weights[0] + self.bias[0] > 0)]
        pairs = zip(values, self.scaling, strict=True)
        seen = np.array(
            [along_curve(x, curve.knots, curve.values, curve.missing) for x, curve in pairs]
        )
        return self.actions[(self.weights @ self.basis.terms(seen) + self.bias).argmax()]

    def act_on_many(self, values: NDArray[np.float64], cos: Any = None) -> NDArray[np.intp]:
        """Return each instance's action, given `values` of [instances, readings]."""
        if self.basis is None:
            places = (values @ np.array(self.weights) + sum(self.bias) > 0).astype(int)
        else:
            terms = self.basis.terms(rescale(self.scaling, values), cos)
            places = (terms @ self.weights.T + self.bias).argmax(axis=1)
        return np.array(self.actions)[places]


def plain_act(fork: Mapping[str, Any], values: list[float]) -> int:
    """Return a decision node's action for one instance, from the node's stored form.

    This is `Fork.act` without NumPy, for exported files.
    """
    actions, weights, bias = fork["actions"], fork["weights"], fork["bias"]
    if fork["basis"] is None:
        return actions[bool(values and values[0] * weights[0] + bias[0] > 0)]
    seen = [along_curve(x, **curve) for x, curve in zip(values, fork["scaling"], strict=False)]
    terms = plain_terms(fork["basis"], seen)
    worth = [sum(map(mul, terms, row)) + each for row, each in zip(weights, bias, strict=False)]
    return actions[worth.index(max(worth))]


def agreement(own: np.ndarray, theirs: np.ndarray) -> NDArray[np.float64]:
    """Return 1 where two stages' coded answers agree, 0 where not, and NaN if either is missing."""
    return np.where(np.isnan(own + theirs), np.nan, own == theirs)


def follow(
    forks: Mapping[Route, Fork],
    read: Callable[[Reading], NDArray[np.float64]],
    shape: Sequence[int],
    cos: Any = None,
) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """Walk every instance of a table through a router's decision nodes.

    Args:
        forks: The node after each route.
        read: Gives a reading's value for every instance.
        shape: The table's numbers of instances and of stages.
        cos: The cosine for `Basis.terms` to use, if not its default.

    Returns:
        A mask of [instances, stages] that are run, and the stage, from 1, that answers for each.
    """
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

"""Rank policies by their mean reward and mean cost, to choose one from a Pareto front.

A goal of `fit` chooses by a `Criterion`, and so does each point of a report's frontier.
"""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from numpy.typing import NDArray

from jaxstop.core.objectives import Means, Objective, price, rate, reward
from jaxstop.fitting.candidates.pareto import ParetoFront


@jax.jit
def _gradient(objective: Objective, means: Means) -> Means:
    """Differentiate an objective with respect to the mean reward and the mean time."""
    return jax.grad(objective)(means)


@dataclass(frozen=True)
class Criterion:
    """A way to choose among policies: maximise an objective of mean reward and mean time.

    The time is the `overhead` plus the cost. A subclass adds a constraint by overriding `allows`.
    """

    objective: Objective
    overhead: float = 0.0

    def value(self, mean_reward: Any, cost: Any) -> Any:
        """Evaluate the objective at these means, which may be arrays."""
        return self.objective(Means(mean_reward, self.overhead + cost))

    def allows(self, mean_reward: Any, cost: Any) -> Any:
        """Tell whether these means, which may be arrays, meet any constraint that it has."""
        return np.full(np.shape(cost), True)

    def slopes(self, mean_reward: float, cost: float) -> NDArray[np.float64]:
        """Differentiate `value` by the mean reward and the mean cost, for the delta method."""
        with jax.enable_x64():
            means = Means(np.float64(mean_reward), np.float64(self.overhead + cost))
            return np.array(jax.device_get(_gradient(Partial(self.objective), means)))

    def choose(self, front: ParetoFront) -> int:
        """Return the index of the best candidate that it allows, and the cheapest of equals.

        If it allows none, that is the cheapest of all.
        """
        means = front.reward, front.cost
        return int(np.argmax(np.where(self.allows(*means), self.value(*means), -np.inf)))

    def price_near(self, front: ParetoFront) -> float:
        """Estimate the price of cost at which this criterion's choice is also the best."""
        best = self.choose(front)
        if not self.allows(front.reward, front.cost).all():  # a constraint sets it
            return _chord(front, front.cost[best])
        by_reward, by_cost = self.slopes(front.reward[best], front.cost[best])
        return max(float(-by_cost / by_reward), 0.0) if by_reward else 0.0


def best_rate(overhead: float) -> Criterion:
    """Make the criterion that maximises E[reward] / (overhead + E[cost])."""
    return Criterion(rate, overhead)


def best_at_price(per_unit: float) -> Criterion:
    """Make the criterion that maximises E[reward] − per_unit · E[cost]."""
    return Criterion(price(per_unit))


@dataclass(frozen=True, init=False)
class WithinBudget(Criterion):
    """The criterion that maximises E[reward], with E[cost] ≤ `budget` on the training set.

    If no candidate is within the budget, it chooses the cheapest.
    """

    budget: float = 0.0

    def __init__(self, budget: float) -> None:
        vars(self).update(objective=reward, budget=budget)

    def allows(self, mean_reward: Any, cost: Any) -> Any:
        return cost <= self.budget * (1 + 1e-13)  # sums are rounded

    def price_near(self, front: ParetoFront) -> float:
        return _chord(front, self.budget)


def _chord(front: ParetoFront, cost: float) -> float:
    """Estimate a Pareto front's slope, in reward per unit of cost, at this `cost`.

    The slope between neighbouring candidates is too noisy. So if `cost` is d above the cheapest
    candidate's, this is the slope of the chord from d / 2 to 2d above it.
    """
    costs = front.cost[0] + (cost - front.cost[0]) * np.array([0.5, 2])
    gain = np.diff(np.interp(costs, front.cost, front.reward))[0]
    return float(gain / np.diff(costs)[0]) if costs[1] > costs[0] else 0.0

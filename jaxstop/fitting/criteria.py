"""Ways to rank policies by their mean reward and mean cost.

A goal of `fit` chooses by one of these, and so does each point of a report's frontier.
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
    return jax.grad(objective)(means)


@dataclass(frozen=True)
class Criterion:
    """The most of an objective, whose time is the overhead plus the cost."""

    objective: Objective
    overhead: float = 0.0

    def value(self, mean_reward: Any, cost: Any) -> Any:
        return self.objective(Means(mean_reward, self.overhead + cost))

    def slopes(self, mean_reward: float, cost: float) -> NDArray[np.float64]:
        """The derivatives of `value`, which turn noise in the two means into noise in it."""
        with jax.enable_x64():
            means = Means(np.float64(mean_reward), np.float64(self.overhead + cost))
            return np.array(jax.device_get(_gradient(Partial(self.objective), means)))

    def choose(self, front: ParetoFront) -> int:
        """The best entry: of equals, the cheapest."""
        return int(np.argmax(self.value(front.reward, front.cost)))

    def price_near(self, front: ParetoFront) -> float:
        """The price of a unit of cost at which this criterion's choice is also the best."""
        best = self.choose(front)
        by_reward, by_cost = self.slopes(front.reward[best], front.cost[best])
        return max(float(-by_cost / by_reward), 0.0)


def best_rate(overhead: float) -> Criterion:
    return Criterion(rate, overhead)


def best_at_price(per_unit: float) -> Criterion:
    return Criterion(price(per_unit))


@dataclass(frozen=True, init=False)
class WithinBudget(Criterion):
    """E[r], among policies with E[cost] ≤ budget on the instances that they are trained on."""

    budget: float = 0.0

    def __init__(self, budget: float) -> None:
        vars(self).update(objective=reward, budget=budget)

    def choose(self, front: ParetoFront) -> int:
        affordable = np.count_nonzero(front.cost <= self.budget * (1 + 1e-13))  # sums are rounded
        return max(int(affordable) - 1, 0)

    def price_near(self, front: ParetoFront) -> float:
        # A chord from half the spare budget to twice it: neighbouring entries are too noisy.
        costs = front.cost[0] + (self.budget - front.cost[0]) * np.array([0.5, 2])
        gain = np.diff(np.interp(costs, front.cost, front.reward))[0]
        return float(gain / np.diff(costs)[0]) if costs[1] > costs[0] else 0.0

"""What `fit` can be asked for. Each goal ranks policies by their mean reward and mean cost."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxstop.fitting.menu import Menu


class Goal(ABC):
    @abstractmethod
    def value(self, reward: Any, cost: Any) -> Any:
        """The number to maximise."""

    @abstractmethod
    def slopes(self, reward: float, cost: float) -> tuple[float, float]:
        """The derivatives of `value`, which turn noise in the two means into noise in it."""

    @abstractmethod
    def price_near(self, menu: Menu) -> float:
        """The price at which the best of the menu is also the best for this goal."""

    def choose(self, menu: Menu) -> int:
        """The best entry: of equals, the cheapest."""
        return int(np.argmax(self.value(menu.reward, menu.cost)))


@dataclass(frozen=True)
class Rate(Goal):
    """E[r] / (overhead + E[cost])"""

    overhead: float

    def value(self, reward: Any, cost: Any) -> Any:
        return reward / (self.overhead + cost)

    def slopes(self, reward: float, cost: float) -> tuple[float, float]:
        time = self.overhead + cost
        return 1 / time, -reward / time / time

    def price_near(self, menu: Menu) -> float:
        return max(float(self.value(menu.reward, menu.cost).max()), 0.0)


@dataclass(frozen=True)
class Priced(Goal):
    """E[r] − price·E[cost]"""

    price: float

    def value(self, reward: Any, cost: Any) -> Any:
        return reward - self.price * cost

    def slopes(self, reward: float, cost: float) -> tuple[float, float]:
        return 1.0, -self.price

    def price_near(self, menu: Menu) -> float:
        return self.price


@dataclass(frozen=True)
class Budget(Goal):
    """E[r], among policies with E[cost] ≤ budget on the instances that they are trained on."""

    budget: float

    def value(self, reward: Any, cost: Any) -> Any:
        return reward

    def slopes(self, reward: float, cost: float) -> tuple[float, float]:
        return 1.0, 0.0

    def price_near(self, menu: Menu) -> float:
        # A chord from half the spare budget to twice it: neighbouring entries are too noisy.
        costs = menu.cost[0] + (self.budget - menu.cost[0]) * np.array([0.5, 2])
        gain = np.diff(np.interp(costs, menu.cost, menu.reward))[0]
        return float(gain / np.diff(costs)[0]) if costs[1] > costs[0] else 0.0

    def choose(self, menu: Menu) -> int:
        affordable = np.count_nonzero(menu.cost <= self.budget * (1 + 1e-13))  # sums are rounded
        return max(int(affordable) - 1, 0)

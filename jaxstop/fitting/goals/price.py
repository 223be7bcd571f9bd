"""The goal of a user who can say what a unit of cost is worth.

`fit(price=...)` selects it. It ranks policies by `criteria.best_at_price`.
"""

from dataclasses import dataclass

from jaxstop.fitting.criteria import Criterion, best_at_price
from jaxstop.fitting.goals.base import Goal


@dataclass(frozen=True, kw_only=True)
class Price(Goal):
    """Maximise E[reward] − price · E[cost]."""

    name = "price"
    to_think_more = "To think more, try a lower `price`."
    to_think_less = "To think less, try a higher `price`."

    price: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_amount("price")

    def criterion(self) -> Criterion:
        return best_at_price(self.price)

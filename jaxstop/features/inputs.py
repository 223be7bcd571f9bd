"""The order of a stopping policy's inputs, which no other code knows.

Live runs, batches, replays of a log and training all build their inputs here, so they cannot
disagree. `export` copies this file, so it imports only the standard library: arrays bring their
own functions.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

STAGE_COLUMN = -2
"""Where the stage's number is, in inputs that have no history."""


class InputLayout(NamedTuple):
    """How a policy's inputs are laid out: its features, the stage, the cost so far, and a history.

    The stage is counted from 1, and the cost so far includes this stage's. The history holds the
    features of earlier stages, latest first. Until there have been so many, the first stage's
    features stand in for them.
    """

    features: Sequence[str]
    history: int = 0
    """How many earlier stages' features follow."""
    stage_and_cost: bool = True
    """Whether the policy reads the stage and the cost. They are in every row regardless."""

    @property
    def width(self) -> int:
        """The number of leading inputs that the policy reads."""
        return len(self.features) * (1 + self.history) + 2 * self.stage_and_cost

    def names(self) -> list[str]:
        """Name each input that the policy reads, for a description of it."""
        names = [*map(repr, self.features), "the stage", "the cost so far"]
        names += [f"{x!r} {lag + 1} before" for lag in range(self.history) for x in self.features]
        return names[: self.width]

    def row(self, values: list[Any], stage: int, spent: Any, previous: Sequence[Any]) -> list[Any]:
        """Lay out one stage's inputs. Each is a float for a run, or an array for a batch.

        Args:
            values: The features, in the order of their names.
            stage: Counted from 0.
            spent: The cost so far.
            previous: What this gave for the stage before, if there was one.
        """
        if not self.history:
            return [*values, stage + 1.0, spent]
        count = len(values)
        earlier = [*previous[:count], *previous[count + 2 :]] if stage else values * self.history
        return [*values, stage + 1.0, spent, *earlier[: count * self.history]]

    def table(self, columns: Sequence[Any], stage: Any, spent: Any) -> Any:
        """Lay out the inputs of every row of a log, as an array of [rows, inputs].

        Args:
            columns: An array of [rows] for each feature. An instance's rows are in order.
            stage: [rows], counted from 0.
            spent: [rows], the cost so far.
        """
        xp = stage.__array_namespace__()
        rows = xp.arange(len(stage))
        lagged = (rows - xp.minimum(stage, lag + 1) for lag in range(self.history))
        earlier = [column[before] for before in lagged for column in columns]
        return xp.column_stack([*columns, stage + 1, spent, *earlier])

    def with_history(self, inputs: Any) -> Any:
        """Add this layout's history to a `table` that was laid out with none."""
        if not self.history:
            return inputs
        *columns, stage, spent = inputs.T
        return self.table(columns, stage.astype(int) - 1, spent)

"""`Column`: one setting's value in each of a study's configurations, as codes for a few values.

Plans, tables and plots all hold their settings so. This imports no JAX, for the plots' sake.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.sweep.spec.values import Range


class Column(NamedTuple):
    """One varied setting, as a list of values and indices into it."""

    values: list[Any]
    codes: NDArray[np.intp]
    """[configurations]: indices into `values`, or −1 where the configuration lacks the setting."""
    span: Range | None = None
    """The range that the values were drawn from, or None for a grid."""

    @classmethod
    def of(cls, cells: Sequence[Any], span: Range | None = None) -> "Column":
        """Code a value, or None, for each configuration. Numbers are put in order."""
        values = _in_order(dict.fromkeys(cells).keys() - {None}, cells)
        place = {value: code for code, value in enumerate(values)} | {None: -1}
        return cls(values, np.array([place[cell] for cell in cells], np.intp), span)

    @classmethod
    def joined(cls, parts: Sequence["Column"]) -> "Column":
        """Put columns end to end."""
        if len(parts) == 1:
            return parts[0]
        cells = [value for part in parts for value in part.values]
        span = next((part.span for part in parts if part.span), None)
        values = _in_order(set(cells), cells)
        return cls(values, np.concatenate([part.codes_among(values) for part in parts]), span)

    @property
    def applies(self) -> NDArray[np.bool_]:
        """[configurations]: whether each has this setting."""
        return self.codes >= 0

    def take(self, configurations: np.ndarray) -> "Column":
        """Keep these configurations."""
        return self._replace(codes=self.codes[configurations])

    def codes_among(self, values: Sequence[Any]) -> NDArray[np.intp]:
        """Give its codes as indices into other values, with −2 for one that is not among them."""
        place = {value: code for code, value in enumerate(values)}
        return np.array([*(place.get(value, -2) for value in self.values), -1])[self.codes]


def number_by(codes: Iterable[np.ndarray], count: int) -> NDArray[np.intp]:
    """Number `count` configurations from 0, alike for those that agree in all these codes."""
    number = np.zeros(count, np.intp)
    for each in codes:
        number = np.unique(number * (each.max() + 3) + each, return_inverse=True)[1]
    return number


def members_of(number: np.ndarray) -> list[NDArray[np.intp]]:
    """List the indices that have each value of `number`, keeping their order."""
    order = np.argsort(number, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(number[order])) + 1) if len(order) else []


def settings_in(columns: dict[str, Column], configuration: int) -> dict[str, Any]:
    """Return one configuration's values of those settings that it has."""
    codes = {key: column.codes[configuration] for key, column in columns.items()}
    return {key: columns[key].values[code] for key, code in codes.items() if code >= 0}


def _in_order(values: set[Any], cells: Sequence[Any]) -> list[Any]:
    """Sort distinct values if they are numbers, or else order them as they come in `cells`."""
    if all(type(value) in (int, float) for value in values):
        return sorted(values)
    return [cell for cell in dict.fromkeys(cells) if cell in values]

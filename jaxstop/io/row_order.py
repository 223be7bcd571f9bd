"""Sorting a table's rows by instance and stage, and reading columns in that order."""

import logging
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from jaxstop.io.formats.numbers import look_missing
from jaxstop.io.formats.sheet import Sheet, plain_id
from jaxstop.io.label_columns import read_segments
from jaxstop.traces.table import own_costs

logger = logging.getLogger(__name__)


class RowOrder(NamedTuple):
    """The rows of a sheet, instance after instance, with each one's stages in order."""

    order: NDArray[np.intp]
    """[rows]: the place in the sheet of each sorted row."""
    continues: NDArray[np.bool_]
    """[rows]: whether a sorted row has the same instance as the row before."""
    lengths: NDArray[np.intp]
    """[instances]: the number of rows of each."""

    @classmethod
    def of(cls, instance: NDArray[np.intp], stage: NDArray[np.float64]) -> "RowOrder":
        """Sort by the number of each row's instance, and then by its stage."""
        order = np.lexsort((stage, instance))
        return cls(order, np.diff(instance[order], prepend=-1) == 0, np.bincount(instance))

    @property
    def last_rows(self) -> NDArray[np.intp]:
        """[instances]: the place in the sheet of each one's last stage."""
        return self.order[~np.roll(self.continues, -1)]

    def groups(self, sheet: Sheet) -> NDArray[np.intp]:
        """Number each instance's group. Without a column of them, each instance is its own."""
        if "group" not in sheet.columns:
            return np.arange(len(self.lengths))
        group = number_ids(sheet, "group")
        if (unknown := look_missing(sheet.text("group"))).any():
            row = int(unknown.argmax())
            note = f"group is {sheet.quote('group', row)}. All such rows are one group."
            logger.warning("%s", sheet.error(row, note))
        advice = "Give each instance one group, and an id that no other group uses."
        return self._one_each(sheet, "group", group, advice)

    def segments(self, sheet: Sheet, column: str) -> NDArray[np.str_]:
        """Give each instance's label in a column."""
        distinct, number = read_segments(sheet, column)
        return distinct[self._one_each(sheet, column, number, "Give each instance one segment.")]

    def costs(
        self, sheet: Sheet, column: str, values: NDArray[np.float64], *, cumulative: bool
    ) -> NDArray[np.float64]:
        """Give each sorted row's own cost, from `values` that may be running totals."""
        sheet.refuse(column, values < 0, ". A cost cannot be negative.")
        own = own_costs(values[self.order], self.continues) if cumulative else values[self.order]
        if (own < 0).any():
            before, index = self.order[np.argmax(own < 0) + np.array([-1, 0])]
            raise sheet.error(
                index,
                f"{sheet.names[column]} falls to {sheet.quote(column, index)} from "
                f"{sheet.quote(column, before)} on row {sheet.rows[before]}, so it is not a "
                "running total. If it is each stage's own cost, leave out `cumulative_cost`.",
            )
        return own

    def _one_each(
        self, sheet: Sheet, column: str, values: NDArray[np.intp], advice: str
    ) -> NDArray[np.intp]:
        """Give each instance's value, and refuse an instance whose rows differ in it."""
        values = values[self.order]
        if (moved := self.continues & (values != np.roll(values, 1))).any():
            before, index = self.order[moved.argmax() + np.array([-1, 0])]
            raise sheet.error(
                index,
                f"instance {sheet.quote('instance', index)} is in {column.strip()} "
                f"{sheet.quote(column, index)}, but in {sheet.quote(column, before)} on row "
                f"{sheet.rows[before]}. {advice}",
            )
        return values[~self.continues]


def number_ids(sheet: Sheet, column: str) -> NDArray[np.intp]:
    """Replace each row's id by its rank among the distinct ids, sorted by length and then text.

    So "9" comes before "10".
    """
    cells = sheet.text(column)
    sheet.refuse(column, pc.utf8_length(cells).to_numpy() == 0, ". Fill it in on every row.")
    encoded = cells.dictionary_encode()
    ids = list(map(plain_id, encoded.dictionary.to_pylist()))
    ranks = {text: rank for rank, text in enumerate(sorted(set(ids), key=lambda t: (len(t), t)))}
    return np.array([ranks[text] for text in ids])[encoded.indices.to_numpy()]

"""Reading and writing the columns in which a table of thinking gives its tokens and its costs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError
from jaxstop.io.formats.numbers import read_numbers
from jaxstop.io.formats.sheet import Sheet
from jaxstop.traces.table import Traces
from jaxstop.traces.thinking import COLUMNS


def think_columns_in(sheet: Sheet) -> list[str]:
    """List the columns that describe thinking. Without `think_probe_cost`, they are features."""
    if "think probe cost" in sheet.columns:  # as features, they would leave every probe in the bill
        raise InputError(f"{sheet.source}: write think_probe_cost and its like with underscores.")
    if "think_probe_cost" not in sheet.columns:
        return []
    if lacking := [name for name in COLUMNS if name not in sheet.columns]:
        raise InputError(f"{sheet.source} has think_probe_cost, and no {lacking[0]}. Keep it too.")
    return list(COLUMNS)


def read_thinking(sheet: Sheet, order: NDArray[np.intp]) -> dict[str, Any]:
    """Read a table's `think_` columns as the `wave_sizes` and `thinking` of `Traces`, if any."""
    if not think_columns_in(sheet):
        return {}
    numbers = read_numbers(sheet, list(COLUMNS), [])
    tokens, *costs = (numbers[name][order] for name in COLUMNS)
    return {"wave_sizes": tokens, "thinking": np.column_stack(costs)}


def thinking_columns(traces: Traces) -> dict[str, Any]:
    """Build the `think_` columns that save a table of thinking, or none for other traces."""
    if traces.thinking is None:
        return {}
    return dict(zip(COLUMNS, [traces.wave_sizes, *traces.thinking.T], strict=True))

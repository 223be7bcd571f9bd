"""Reading tables whose columns already have types: DataFrames, Arrow tables and dicts."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxstop._util.floats import as_array, as_python
from jaxstop.errors import InputError, check_memory
from jaxstop.io.formats.sheet import Sheet, Wanted, check_size

logger = logging.getLogger(__name__)


def read_arrow(source: str, table: pa.Table, wanted: Wanted) -> Sheet:
    """Read the wanted columns of an Arrow table from a file. Messages count its rows from 1."""
    flat = flattened(table)
    return _sheet(source, flat.column_names, flat.columns, wanted, first_row=1)


def read_in_memory(table: Any, wanted: Wanted) -> Sheet:
    """Read a DataFrame, an Arrow table or a dict of columns. Messages count its rows from 0."""
    # Arrow refuses a whole pandas table for one mixed column.
    if hasattr(table, "reset_index") and hasattr(table, "columns"):
        named_levels = [name for name in table.index.names if name not in (None, *table.columns)]
        items = list((table.reset_index(named_levels) if named_levels else table).items())
    elif isinstance(table, Mapping):
        items = list(table.items())
    elif hasattr(table, "__arrow_c_stream__"):
        try:
            flat = flattened(pa.table(table))
        except pa.ArrowException as error:
            check_memory("The table", error)
            raise InputError(f"Arrow cannot read this as a table: {error}") from None
        items = list(zip(flat.column_names, flat.columns, strict=True))
    else:
        raise InputError(
            "Give a path, a DataFrame, an Arrow table or a dict of columns, not a "
            f"{type(table).__name__}. For arrays of [instances, stages], use Traces.from_arrays."
        )
    header, columns = [str(name) for name, _ in items], [column for _, column in items]
    return _sheet("The table", header, columns, wanted, first_row=0)


def flattened(table: pa.Table) -> pa.Table:
    """Replace each column of structs by its fields, named as `outer.inner`."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _sheet(
    source: str, header: Sequence[str], columns: Sequence[Any], wanted: Wanted, first_row: int
) -> Sheet:
    """Build a `Sheet` from the wanted ones of these typed `columns`, dropping empty rows.

    `first_row` is the number that error messages give to the first row.
    """
    named = wanted.positions(source, header)
    try:
        counts = {len(columns[position]) for position in named.values()}
    except TypeError:
        counts = set()
    if len(counts) != 1:
        raise InputError(f"{source} needs columns that each have an entry for every row.")
    check_size(source, max(counts), len(named))
    cells = {name: _plain(_as_arrow(columns[position])) for name, position in named.items()}
    filled = np.zeros(max(counts), bool)
    for column in cells.values():
        filled |= column.is_valid().to_numpy(zero_copy_only=False)
    if not filled.any():
        raise InputError(f"{source} has no rows. Add them.")
    return Sheet(
        source,
        {name: header[position].strip() for name, position in named.items()},
        {name: column if filled.all() else column.filter(filled) for name, column in cells.items()},
        np.flatnonzero(filled) + first_row,
    )


def _as_arrow(column: Any) -> pa.Array:
    """Convert any library's column to one Arrow array, which is of text if its types are mixed."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if hasattr(column, "__dlpack__") and not hasattr(column, "filled"):  # Arrow keeps a mask itself
        column = as_array(column)
    try:
        return _as_arrow(pa.array(column, from_pandas=True))
    except (pa.ArrowException, OverflowError) as error:
        check_memory("The table", error)
        cells = map(as_python, as_python(column))
        return pa.array([None if cell is None else str(cell) for cell in cells])


def _plain(cells: pa.Array) -> pa.Array:
    """Convert a column to whole numbers, float64 or trimmed text, with null for NaN."""
    if pa.types.is_dictionary(cells.type):
        return _plain(cells.dictionary).take(cells.indices)
    if pa.types.is_duration(cells.type):
        logger.warning("Durations are read as seconds.")
        per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[cells.type.unit]
        return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)
    if pa.types.is_integer(cells.type):
        return cells
    if pa.types.is_floating(cells.type):
        if cells.type == pa.float32():  # by way of its digits, so that 0.1 is the 0.1 of a CSV
            cells = pc.cast(cells, pa.string())
        cells = pc.cast(cells, pa.float64())
        return pc.if_else(pc.is_nan(cells), None, cells)
    try:
        return pc.utf8_trim_whitespace(pc.cast(cells, pa.large_string()))
    except pa.ArrowException:
        return pa.array(
            [None if cell is None else repr(cell) for cell in cells.to_pylist()], pa.large_string()
        )

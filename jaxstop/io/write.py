"""Writing trace tables, and any other table, as CSV or Parquet."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxstop.errors import InputError
from jaxstop.io.class_columns import class_columns
from jaxstop.io.formats.header import as_spreadsheet_text
from jaxstop.io.formats.sheet import canonical
from jaxstop.io.think_columns import thinking_columns
from jaxstop.io.vote_columns import voting_columns
from jaxstop.storage.files import PathLike, check_writable, write_atomically
from jaxstop.traces.table import Traces


class Coded(NamedTuple):
    """A column with few different values, as indices into a list of them."""

    labels: list[Any]
    codes: np.ndarray
    applies: np.ndarray
    """Where this is false, the cell is empty."""


def write_traces(traces: Traces, path: PathLike) -> None:
    """Write a trace table, which `read_traces` reads back exactly.

    Args:
        traces: With one reward a row.
        path: Ending in .csv or .parquet.
    """
    if traces.reward.ndim > 1:
        raise InputError("A trace table has one reward a row, and these traces have several.")
    columns = {
        "instance": np.repeat(np.arange(len(traces.lengths)), traces.lengths),
        "group": np.repeat(traces.groups, traces.lengths),
        "stage": traces.stage + 1,
        "cost": traces.cost,
        "reward": traces.reward,
    }
    if traces.classes and traces.classes.ungraded:
        del columns["reward"]
    if traces.stopped is not None:
        columns["stopped"] = np.bincount(traces.ends, traces.stopped).astype(int)
    for name in ("audit_chance", "audit_share"):
        if (values := getattr(traces, name)) is not None:
            columns[name] = np.repeat(values, traces.lengths)
    columns |= voting_columns(traces) | thinking_columns(traces)
    own = [
        (name, _as_labels(values, traces.categories[name]) if name in traces.categories else values)
        for name, values in zip(traces.feature_names, traces.features.T, strict=True)
    ]
    further: dict[str, Any] = {
        name: np.repeat(x, traces.lengths) for name, x in traces.segments.items()
    }
    if traces.second_cost is not None:
        further[traces.second_cost_name] = traces.second_cost
    further |= class_columns(traces)
    written = set(map(canonical, traces.feature_names))
    own += [each for each in further.items() if canonical(each[0]) not in written]
    for name, values in own:
        if canonical(name) in ("", *map(canonical, columns)):
            raise InputError(f"The feature {name!r} needs a name that no other column has.")
        columns[name] = values
    write_table(columns, path)


def _as_labels(codes: np.ndarray, labels: Sequence[str]) -> Any:
    """Turn a category's codes back into its labels. NaN becomes a missing value."""
    return pa.array(labels, pa.string()).take(pa.array(codes, from_pandas=True).cast(pa.int64()))


def check_table_path(path: PathLike) -> None:
    """Refuse a path that a table cannot be written to, before any long work is done."""
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: end the name with .csv or .parquet.")
    check_writable(path)


def write_table(columns: Mapping[str, Any], path: PathLike) -> None:
    """Write columns atomically, as CSV or Parquet by the ending of the path."""
    from pyarrow import parquet

    check_table_path(path)
    if Path(path).suffix.lower() == ".csv":
        return write_csv(columns, path)
    table, content = pa.table({name: _cells(x) for name, x in columns.items()}), io.BytesIO()
    parquet.write_table(table, content)
    return write_atomically(path, content.getvalue())


def write_csv(columns: Mapping[str, Any], path: PathLike) -> None:
    """Write columns atomically as CSV, whatever the ending of the path."""
    write_atomically(path, as_csv(columns))


def as_csv(columns: Mapping[str, Any]) -> bytes:
    """Encode columns as CSV in which numbers read back exactly, and text runs as no formula."""
    from pyarrow import csv

    table = {as_spreadsheet_text(name): _cells(values) for name, values in columns.items()}
    for name, cells in table.items():
        if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
            coded = cells.dictionary_encode()
            safe = list(map(as_spreadsheet_text, coded.dictionary.to_pylist()))
            table[name] = _cells(safe).take(coded.indices) if safe else cells
    content = io.BytesIO()
    csv.write_csv(pa.table(table), content)
    return content.getvalue()


def _cells(values: Any) -> pa.Array:
    """Convert a column to Arrow. NaN is missing, and a list of mixed types becomes text."""
    if isinstance(values, Coded):
        codes = _cells(values.codes)
        return _cells(values.labels).take(
            _from_buffers(codes.type, values.applies, *codes.buffers()[1:])
        )
    if isinstance(values, list) and len({type(v) for v in values if v is not None}) > 1:
        values = [None if value is None else str(value) for value in values]
    # `pa.array` imports pandas if that is installed, which takes longer than a small sweep trains.
    if isinstance(values, list) and set(map(type, values)) == {str}:
        texts = [value.encode() for value in values]
        ends = np.cumsum([0, *map(len, texts)], dtype=np.int64)
        return _from_buffers(pa.large_string(), np.ones(len(texts), bool), ends, b"".join(texts))
    if isinstance(values, list) and set(map(type, values)) in ({int}, {float}):
        values = np.array(values)
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "iuf":
        kind = pa.from_numpy_dtype(values.dtype)
        return _from_buffers(kind, ~np.isnan(values), np.ascontiguousarray(values))
    return values if isinstance(values, pa.Array) else pa.array(values, from_pandas=True)


def _from_buffers(kind: pa.DataType, is_present: np.ndarray, *content: Any) -> pa.Array:
    """Make an Arrow array from the memory of its values, with nulls where they are not present."""
    buffers = map(pa.py_buffer, (np.packbits(is_present, bitorder="little"), *content))
    return pa.Array.from_buffers(kind, len(is_present), list(buffers))

"""Saving traces as a table that `read_traces` reads back exactly."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa

from jaxstop._files import PathLike, write_atomically
from jaxstop.errors import InputError
from jaxstop.io.delimited import as_spreadsheet_text
from jaxstop.io.sheet import canonical
from jaxstop.traces import Traces


def write_traces(traces: Traces, path: PathLike) -> None:
    """As .csv or .parquet, by the end of the name. Instances are numbered from 0, stages from 1."""
    from pyarrow import csv, parquet

    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise InputError(f"{path}: end the name with .csv or .parquet.")
    if traces.reward.ndim > 1:
        raise InputError("A trace table has one reward a row, and these traces have several.")
    columns = {
        "instance": np.repeat(np.arange(len(traces.lengths)), traces.lengths),
        "group": np.repeat(traces.groups, traces.lengths),
        "stage": traces.stage + 1,
        "cost": traces.cost,
        "reward": traces.reward,
    }
    for name, values in zip(traces.feature_names, traces.features.T, strict=True):
        if canonical(name) in ("", *map(canonical, columns)):
            raise InputError(f"The feature {name!r} needs a name that no other column has.")
        columns[name] = values
    table = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
    content = io.BytesIO()
    if suffix == ".csv":
        csv.write_csv(table.rename_columns(list(map(as_spreadsheet_text, columns))), content)
    else:
        parquet.write_table(table, content)
    write_atomically(path, content.getvalue())

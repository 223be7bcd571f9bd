"""Parquet files, folders of them, and Arrow files."""

import os
from pathlib import Path

import pyarrow as pa

from jaxstop.errors import InputError
from jaxstop.io.compression import unpacking
from jaxstop.io.sheet import MOST_BYTES, Sheet, Wanted, check_size
from jaxstop.io.typed import flattened, read_arrow

_PARQUET_SUFFIXES = ("", ".parquet", ".parq", ".pq")


def read_parquet(path: str, content: bytes, wanted: Wanted) -> Sheet:
    from pyarrow import parquet

    with unpacking(path, "Parquet file"):
        # A thread that outlived a failure would abort Python as it exits.
        file = parquet.ParquetFile(pa.BufferReader(content), pre_buffer=False)
        columns = _columns(path, file.schema_arrow, file.metadata.num_rows, wanted)
        table = file.read(columns, use_threads=False)
    return read_arrow(path, table, wanted)


def read_feather(path: str, content: bytes, wanted: Wanted) -> Sheet:
    with unpacking(path, "Arrow file"):
        table = pa.ipc.open_file(content).read_all()
    return read_arrow(path, table, wanted)


def read_parquet_folder(folder: str, wanted: Wanted) -> Sheet:
    """A subfolder such as `stage=2` gives a column."""
    from pyarrow import dataset, parquet

    parts, schemas = list(map(str, parquet_parts(folder))), []
    for part in parts:
        with unpacking(part, "Parquet file"):
            schemas.append(parquet.read_schema(part))
    layout = {"partitioning": "hive", "partition_base_dir": str(Path(folder))}
    try:
        schemas.append(dataset.dataset(parts, **layout).schema)
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise InputError(f"{folder}: its parts disagree ({error}). Give one table's.") from None
    with unpacking(folder, "folder of Parquet files"):
        whole = dataset.dataset(parts, schema, **layout)
        columns = _columns(folder, schema, whole.count_rows(), wanted)
        holders = [n for n in schema.names if any(f"{c}.".startswith(f"{n}.") for c in columns)]
        table = whole.to_table(holders)
    return read_arrow(folder, table, wanted)


def parquet_parts(folder: str | Path) -> list[Path]:
    """Writers keep their own notes in files whose names start with _ or a dot."""
    if os.path.exists(Path(folder, "_delta_log")):
        raise InputError(f"{folder} is a Delta table, with its old rows too. Export it to Parquet.")
    parts = [
        path
        for path in sorted(Path(folder).rglob("*"))
        if path.suffix.lower() in _PARQUET_SUFFIXES
        and not any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
        and path.is_file()
    ]
    if not parts:
        raise InputError(f"{folder} is a folder with no Parquet file. Give the table's own file.")
    if sum(part.stat().st_size for part in parts) > MOST_BYTES:
        raise InputError(f"{folder} is over the limit of {MOST_BYTES / 1e6:,.0f} MB.")
    return parts


def _columns(path: str, schema: pa.Schema, rows: int, wanted: Wanted) -> list[str]:
    """The names of those to read, which are checked before any row is."""
    header = flattened(schema.empty_table()).column_names
    named = wanted.positions(path, header)
    check_size(path, rows, len(named))
    return [header[position] for position in named.values()]

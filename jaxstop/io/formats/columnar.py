"""Reading Parquet and Arrow files, and the folders of them that Spark or `datasets` write."""

import json
import os
from pathlib import Path

import pyarrow as pa

from jaxstop.errors import InputError
from jaxstop.io.formats.compression import read_unpacked, unpacking
from jaxstop.io.formats.sheet import MOST_BYTES, Sheet, Wanted, check_size
from jaxstop.io.formats.typed import flattened, read_arrow
from jaxstop.storage.files import read_bytes

_PARQUET_SUFFIXES = ("", ".parquet", ".parq", ".pq")
_ARROW_FILE, _ARROW_STREAM = b"ARROW1", b"\xff\xff\xff\xff"
ARROW_FORMATS = (_ARROW_FILE, _ARROW_STREAM)
_SHARDS, _SPLITS = "state.json", "dataset_dict.json"  # of Hugging Face's `save_to_disk`


def read_parquet(path: str, content: bytes, wanted: Wanted) -> Sheet:
    """Read the wanted columns of a Parquet file's content. The others are never decoded."""
    from pyarrow import parquet

    with unpacking(path, "Parquet file"):
        # A thread that outlived a failure would abort Python as it exits.
        file = parquet.ParquetFile(pa.BufferReader(content), pre_buffer=False)
        columns = _columns(path, file.schema_arrow, file.metadata.num_rows, wanted)
        table = file.read(columns, use_threads=False)
    return read_arrow(path, table, wanted)


def read_arrow_file(path: str, content: bytes, wanted: Wanted) -> Sheet:
    """Read the wanted columns of an Arrow file or stream."""
    return read_arrow(path, _arrow_table(path, content), wanted)


def _arrow_table(path: str | Path, content: bytes) -> pa.Table:
    """Decode an Arrow file or stream, and check that its buffers are sound."""
    reader = pa.ipc.open_file if content.startswith(_ARROW_FILE) else pa.ipc.open_stream
    with unpacking(str(path), "Arrow file"):
        table = reader(content).read_all()
        table.validate(full=True)  # or a damaged offset could crash Python
    return table


def read_folder(folder: str, wanted: Wanted) -> Sheet:
    """Read a folder of Parquet files, or a saved Hugging Face dataset, as one table."""
    parts = folder_parts(folder)
    if parts[0].suffix != ".arrow":
        return _read_parquet_parts(folder, list(map(str, parts)), wanted)
    shards = [_arrow_table(part, read_unpacked(str(part))) for part in parts]
    with unpacking(folder, "dataset"):
        table = pa.concat_tables(shards)
    return read_arrow(folder, table, wanted)


def _read_parquet_parts(folder: str, parts: list[str], wanted: Wanted) -> Sheet:
    """Read Parquet files as one table, in which a subfolder such as `stage=2` gives a column."""
    from pyarrow import dataset, parquet

    schemas = []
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


def folder_parts(folder: str | Path) -> list[Path]:
    """List the files in a folder that hold the table's rows, and refuse a folder that has none."""
    if os.path.exists(Path(folder, "_delta_log")):
        raise InputError(f"{folder} is a Delta table, with its old rows too. Export it to Parquet.")
    is_dataset = any(Path(folder).glob("*.arrow")) and Path(folder, _SHARDS).exists()
    saved = is_dataset or Path(folder, _SPLITS).exists()
    if not (parts := _shards(Path(folder)) if saved else _parquet_parts(Path(folder))):
        raise InputError(
            f"{folder} is a folder with no Parquet file, and no rows that `datasets` saved. Give "
            "the table's own file."
        )
    if sum(part.stat().st_size for part in parts) > MOST_BYTES:
        raise InputError(f"{folder} is over the limit of {MOST_BYTES / 1e6:,.0f} MB.")
    return parts


def _shards(folder: Path) -> list[Path]:
    """List the Arrow files of a saved Hugging Face dataset, as its own metadata names them.

    The folder may also hold caches and older shards, which are not part of it.
    """
    with unpacking(str(folder), "dataset"):
        if (folder / _SPLITS).exists():
            splits = json.loads(read_bytes(folder / _SPLITS, MOST_BYTES))["splits"]
            if len(splits) > 1:
                raise InputError(
                    f"{folder} holds the splits {', '.join(splits)}. Give the folder of one, such "
                    f"as {folder / splits[0]}."
                )
            folder /= splits[0]
        listed = json.loads(read_bytes(folder / _SHARDS, MOST_BYTES))["_data_files"]
        shards = [folder / Path(each["filename"]).name for each in listed]
    if lost := [shard for shard in shards if not shard.is_file()]:
        raise InputError(f"{lost[0]} is missing from its dataset. Copy the whole folder.")
    return shards


def _parquet_parts(folder: Path) -> list[Path]:
    """List the Parquet files under a folder, skipping names that start with _ or a dot."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _PARQUET_SUFFIXES
        and not any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
        and path.is_file()
    ]


def _columns(path: str, schema: pa.Schema, rows: int, wanted: Wanted) -> list[str]:
    """List the wanted columns of an Arrow schema, and check them before any row is decoded.

    A missing or repeated column is refused, as is a table that is too large.
    """
    header = flattened(schema.empty_table()).column_names
    named = wanted.positions(path, header)
    check_size(path, rows, len(named))
    return [header[position] for position in named.values()]

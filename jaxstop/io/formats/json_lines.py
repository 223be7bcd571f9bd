"""Reading rows that are JSON objects, as JSON Lines or as one array.

Arrow's own reader is not used, because it refuses a key whose type changes, as ids and rewards do.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxstop.errors import InputError
from jaxstop.io.formats.compression import read_unpacked
from jaxstop.io.formats.sheet import Sheet, Wanted, canonical, check_size
from jaxstop.io.formats.text import as_lines, as_text
from jaxstop.storage.files import PathLike

_Objects: TypeAlias = Iterable[tuple[int, Iterable[tuple[str, str | None]]]]

_ROWS_IN_BATCH = 4096
# Numbers stay as they are written. Objects stay as pairs, so that a repeated key shows.
_DECODER = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=tuple
)


def read_json_lines(path: str, lines: Iterable[str], wanted: Wanted) -> Sheet:
    """Read the wanted keys of a file that has one JSON object on each line."""
    return _read(path, _parsed(path, lines, partial(_cells, lists=wanted.whole)), wanted)


def read_json_array(path: str, text: str, wanted: Wanted) -> Sheet:
    """Read a JSON array of objects as a table. Error messages number the objects from 1."""
    objects = _array(path, text, _DECODER.decode)
    plain = json.loads(text) if wanted.whole else [{}] * len(objects)
    return _read(path, enumerate(map(_flatten, objects, plain), start=1), wanted)


def _array(path: str, text: str, parse: Callable[[str], Any]) -> list[Any]:
    """Parse a JSON array with `parse`, and refuse any entry that is not an object."""
    try:
        objects = parse(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not one JSON array ({error}). Mend it there.") from None
    for row, each in enumerate(objects, start=1):
        if not isinstance(each, tuple | dict):
            raise InputError(f"{path}, row {row}: it is no JSON object. Write one for each row.")
    return objects


def _read(path: str, objects: _Objects, wanted: Wanted) -> Sheet:
    """Gather flattened JSON objects into a table, with a row for each and a column for each key.

    A key that an object lacks gives an empty cell. A nested key's column is named `outer.inner`.
    """
    kept = (
        None if wanted.optional is None else {*map(canonical, (*wanted.required, *wanted.optional))}
    )
    spellings: dict[str, str] = {}
    batches: dict[str, list[pa.Array]] = {}
    rows: list[int] = []
    records = _records(path, objects, spellings)
    while batch := list(islice(records, _ROWS_IN_BATCH)):
        if len(rows) + len(batch) == 1 and wanted.missing(list(spellings)):
            raise InputError(
                f"{path} is one JSON object, without the keys {', '.join(wanted.required)}. Write "
                'an object on each line, as pandas does with orient="records", lines=True.'
            )
        names = [name for name in spellings if kept is None or name in kept]
        check_size(path, len(rows) + len(batch), len(names))
        for name in names:
            cells = [record.get(name) for _, record in batch]
            parts = batches.setdefault(name, [pa.nulls(len(rows), pa.large_string())])
            parts.append(pa.array(cells, pa.large_string()))
        rows.extend(row for row, _ in batch)
    named = wanted.positions(path, list(spellings.values()))
    return Sheet(
        path,
        {name: spellings[name] for name in named},
        {n: pc.utf8_trim_whitespace(pa.concat_arrays(batches[n])).fill_null("") for n in named},
        np.array(rows),
    )


def _records(
    path: str, objects: _Objects, spellings: dict[str, str]
) -> Iterator[tuple[int, dict[str, str | None]]]:
    """Yield each JSON object's row number, and a dict of its values by normalised key.

    The first spelling met of each key is added to `spellings`.
    """
    names: dict[str, str] = {}
    for row, cells in objects:
        record = {}
        for key, cell in cells:
            if key not in names:
                names[key] = canonical(key)
                spellings.setdefault(names[key], key.strip())
            if names[key] in record:
                raise InputError(f"{path}, row {row}: two keys are named {key!r}. Remove one.")
            record[names[key]] = cell
        yield row, record


def read_objects(path: PathLike, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the number and the dict of each object in a JSON Lines file, or in a JSON array."""
    name = os.fspath(path)
    text = as_text(name, read_unpacked(name), encoding)
    if re.match(r"\s*\[\s*\{", text):
        return enumerate(_array(name, text, json.loads), start=1)
    return _parsed(name, as_lines(text), json.loads)


def _parsed(
    path: str, lines: Iterable[str], parse: Callable[[str], Any]
) -> Iterator[tuple[int, Any]]:
    """Yield the number of each filled line with what `parse` makes of it, or name the bad line."""
    for row, line in enumerate(lines, start=1):
        if not line.strip(" \t\r\n\x1a"):
            continue
        try:
            if not line.lstrip().startswith("{"):
                raise ValueError("it does not start with {")
            parsed = parse(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}, row {row}: it is not one JSON object ({getattr(error, 'msg', error)}). "
                "Write each row whole, on a line of its own."
            ) from None
        yield row, parsed


def _cells(line: str, lists: bool) -> list[tuple[str, str | None]]:
    """Parse one line of JSON into (key, value as text) pairs, with dots for nested keys.

    A value that is a list becomes its JSON text if `lists` is true, and otherwise "[…]".
    """
    return list(_flatten(_DECODER.decode(line), json.loads(line) if lists and "[" in line else {}))


def _flatten(
    pairs: Iterable[tuple[str, Any]], plain: Any, prefix: str = ""
) -> Iterator[tuple[str, str | None]]:
    """Flatten a JSON object's key-value `pairs`, so {"a": {"b": 1}} yields ("a.b", "1").

    `plain` is the same object as `json.loads` parses it, and is used to write each list as JSON
    text. If it is empty, a list becomes the placeholder "[…]".
    """
    for key, value in pairs:
        same = plain.get(key) if isinstance(plain, dict) else None
        if isinstance(value, tuple):
            yield from _flatten(value, same, f"{prefix}{key}.")
        elif value is None or (isinstance(value, str) and value.isascii()):
            yield prefix + key, value
        else:
            if isinstance(value, list):
                value = "[…]" if same is None else json.dumps(same, ensure_ascii=False)
            # JSON can hold half of a surrogate pair, as a cut-off model output does.
            yield prefix + key, str(value).encode(errors="backslashreplace").decode()

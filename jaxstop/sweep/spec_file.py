"""A spec as it was given: a TOML file, or a dict of the same shape."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxstop.errors import InputError
from jaxstop.io.text import decoded
from jaxstop.storage.files import read_bytes

_MOST_BYTES = 10_000_000


def read_document(source: Any) -> tuple[str, Path, Mapping[str, Any]]:
    """A spec's name for messages, the folder that its paths start from, and its content."""
    if isinstance(source, Mapping):
        return "The spec", Path(), source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give the spec as a path or a dict, not a {type(source).__name__}.")
    with decoded(name := str(source), read_bytes(source, _MOST_BYTES)) as file:
        text = file.read().replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    try:
        return name, Path(source).parent, tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{name} is not valid TOML: {error}. Mend that line.") from None

"""Reading a spec's raw document, from a TOML file or from a dict of the same shape.

`sections.read_spec` then checks it.
"""

import io
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxstop.errors import InputError
from jaxstop.io.formats.text import as_text
from jaxstop.storage.files import read_bytes

_MOST_BYTES = 10_000_000


def read_document(source: Any, encoding: str | None) -> tuple[str, Path, Mapping[str, Any]]:
    """Load a spec without checking its keys.

    Returns:
        Its name for messages, the folder that its paths start from, and its content.
    """
    if isinstance(source, Mapping):
        return "The spec", Path(), source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give the spec as a path or a dict, not a {type(source).__name__}.")
    text = as_text(name := str(source), read_bytes(source, _MOST_BYTES), encoding)
    try:
        document = tomllib.loads(io.StringIO(text, newline=None).read().rstrip("\x1a"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{name} is not valid TOML: {error}. Mend that line.") from None
    return name, Path(source).parent, document

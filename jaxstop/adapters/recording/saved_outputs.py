"""Convert a stage's output to what a recording can save, and strip API keys from its errors.

Outputs go through the `pack` of `storage`, extended here to the pydantic models that SDKs return.
"""

import os
import re
import sys
from contextlib import suppress
from functools import reduce
from importlib import import_module
from typing import Any

from jaxstop.storage.values import pack, unpack

_KEY_HEADERS = ("authorization", "api-key", "x-api-key")
_KEY = re.compile(r"\bsk-[\w*.-]{6,}|(?i:(?<=\bbearer )|(?<=key=)|(?<=token=))[^\s&'\"]+")
_LONGEST_ERROR = 2000


def save_output(output: Any) -> Any:
    """Convert a stage's output to data that JSON can hold, or raise `TypeError`."""
    return pack(output, _pack_response)


def restore_output(saved: Any) -> Any:
    """Rebuild a stage's output from what `save_output` gave."""
    return unpack(saved, _unpack_response)


def as_json(response: Any) -> Any:
    """Convert an SDK's pydantic response to the JSON that its server sent. Pass all else on."""
    if not hasattr(response, "model_dump"):
        return response
    return response.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)


def error_without_keys(error: BaseException) -> str:
    """Describe an error as text, with anything that may be an API key replaced by "[key]".

    Servers and proxies quote the key that they refuse.
    """
    text = f"{type(error).__name__}: {error}"
    keys = [value for name, value in os.environ.items() if name.endswith("API_KEY")]
    with suppress(AttributeError, RuntimeError, TypeError):
        headers = error.request.headers  # type: ignore[attr-defined]
        keys += [headers.get(name, "").removeprefix("Bearer ") for name in _KEY_HEADERS]
    return _KEY.sub("[key]", reduce(without_key, keys, text))[:_LONGEST_ERROR]


def without_key(text: str, key: Any) -> str:
    """Replace `key` in a text by "[key]", if it is a string of more than three characters."""
    return text.replace(key, "[key]") if isinstance(key, str) and len(key) > 3 else text


def _pack_response(value: Any) -> dict[str, Any]:
    """Store a pydantic model as its class's name and its fields, or raise `TypeError`."""
    if not hasattr(value, "model_dump"):
        raise TypeError(type(value).__name__)
    try:
        fields = as_json(value)
    except ValueError as error:
        raise TypeError(type(value).__name__) from error
    return {"model": [type(value).__module__, type(value).__name__], "fields": fields}


def _unpack_response(packed: dict[str, Any]) -> Any:
    """Rebuild a stored pydantic model, or return its fields if its class is not found.

    The file names the class, so only a package that the program has imported is looked in.
    """
    (module, name), fields = packed["model"], packed["fields"]
    kind: Any = None
    if module in sys.modules or (module.partition(".")[0] in sys.modules and "._" not in module):
        with suppress(ImportError):
            kind = getattr(import_module(module), name, None)
    if not hasattr(kind, "model_validate"):
        return fields
    try:
        return kind.model_validate(fields)
    except ValueError:  # an SDK is as lenient with a server that strays from its schema
        return kind.model_construct(**fields)

"""Validating part of a JSON document as a typed record, with msgspec.

The runtime must work with NumPy alone, so it cannot use this module.
"""

from typing import Annotated, Any, TypeVar

import msgspec

from jaxstop.errors import InputError

Record = TypeVar("Record")

Whole = Annotated[int, msgspec.Meta(ge=0)]
Finite = Annotated[float, msgspec.Meta(ge=-1e308, le=1e308)]


def as_record(document: Any, record: type[Record]) -> Record:
    """Convert parsed JSON to the type `record`, or raise an `InputError` naming the bad field."""
    try:
        return msgspec.convert(document, record, str_keys=True)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).replace("`", "").partition(" - at $")
        raise InputError(
            f"{place.lstrip('.')}{': ' * bool(place)}{fault[0].lower()}{fault[1:]}"
        ) from None

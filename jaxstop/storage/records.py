"""Reading part of a file as a typed record. The runtime, which needs NumPy alone, cannot use it."""

from typing import Annotated, Any, TypeVar

import msgspec

from jaxstop.errors import InputError

Record = TypeVar("Record")

Whole = Annotated[int, msgspec.Meta(ge=0)]
Finite = Annotated[float, msgspec.Meta(ge=-1e308, le=1e308)]


def as_record(document: Any, record: type[Record]) -> Record:
    try:
        return msgspec.convert(document, record, str_keys=True)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).replace("`", "").partition(" - at $")
        raise InputError(
            f"{place.lstrip('.')}{': ' * bool(place)}{fault[0].lower()}{fault[1:]}"
        ) from None

"""JSON files that carry the name and the version of their format.

Each kind of saved file declares a `DocumentFormat`, so that all refuse a foreign, damaged or newer
file in the same words.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from jaxstop.errors import InputError
from jaxstop.storage.files import PathLike, decode, read_bytes

Content = TypeVar("Content")

_LIST_OF_NUMBERS = re.compile(r"\[\n([-+.,\de\s]+)\]")  # no JSON string holds a raw line break


class Unsuitable(InputError):
    """An error for a file that is sound, but does not fit the program that reads it.

    `DocumentFormat.read` puts the file's name before the message.
    """


class DocumentFormat(NamedTuple):
    """One kind of versioned JSON file, with the methods that encode and read it.

    `name` and `version` are stored in the file. `description` names the kind in messages, as in "a
    saved learner", and a file larger than `most_bytes` is refused.
    """

    name: str
    version: int
    description: str
    writer: str
    """What makes such a file, for messages."""
    most_bytes: int = 1_000_000_000

    def encode(self, fields: dict[str, Any], indent: int | None = None) -> bytes:
        """Encode fields as JSON. Arrays become lists, whose numbers read back exactly."""
        document = {"format": self.name, "version": self.version, **fields}
        text = json.dumps(document, indent=indent, ensure_ascii=False, default=lambda x: x.tolist())
        text = _LIST_OF_NUMBERS.sub(lambda found: f"[{' '.join(found[1].split())}]", text)
        return f"{text}\n".encode()

    def is_format_of(self, path: PathLike) -> bool:
        """Tell whether a file declares this format, for a command that accepts several.

        It raises nothing: whatever is wrong with the file is left for `read` to say.
        """
        with suppress(InputError, ValueError, RecursionError, AttributeError):
            if os.path.isfile(path):  # a pipe can be read only once
                return json.loads(read_bytes(path, self.most_bytes)).get("format") == self.name
        return False

    def read(
        self,
        path: PathLike,
        parse: Callable[[dict[str, Any]], Content],
        encoding: str | None = None,
    ) -> Content:
        """Read a file, check its format and version, and return what `parse` makes of it.

        A missing key or a bad value that `parse` meets becomes an `InputError` that names the file.
        """
        content = read_bytes(path, self.most_bytes)
        text = content if encoding is None else decode(path, content, encoding)
        fix = f"Give a whole file that {self.writer} wrote."
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path} is not {self.description}, or is cut short ({error}). {fix}"
            ) from None
        if not isinstance(document, dict) or document.get("format") != self.name:
            raise InputError(f"{path} is not {self.description}. {fix}")
        version = document.get("version")
        if not (isinstance(version, int) and version >= 1):
            raise InputError(f"{path} is damaged: it has no format version. {fix}")
        if version > self.version:
            raise InputError(
                f"{path} has format version {version}, and this jaxstop reads version "
                f"{self.version}. Upgrade jaxstop."
            )
        try:
            return parse(document)
        except Unsuitable as error:
            raise InputError(f"{path} {error}") from None
        except KeyError as error:
            raise InputError(f"{path} is damaged: {error} is missing. {fix}") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{path} is damaged: {str(error).rstrip('.')}. {fix}") from None

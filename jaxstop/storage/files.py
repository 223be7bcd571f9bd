"""Reading and atomically writing whole files, with errors that name the fix.

The rest of `storage` builds on this, and commands call `check_writable` before they start work.
"""

import os
from pathlib import Path

from jaxstop.errors import InputError
from jaxstop.storage.scratch import scratch_file

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike, most: int) -> bytes:
    """Read a whole file, and raise `InputError` if it is unreadable or has over `most` bytes."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > most:
                raise InputError(f"{path} is over the limit of {most / 1e6:,.0f} MB.")
            return file.read()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a readable file.") from error


def decode(path: PathLike, content: bytes, encoding: str) -> str:
    """Decode a file's bytes, less any byte-order mark. An error names `path` and the bad line."""
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: it is not {encoding} text. Name its encoding with `encoding`, "
            "or save it as UTF-8."
        ) from None
    except (LookupError, ValueError):
        raise InputError(
            f"{path}: no encoding is named {encoding!r}. Give `encoding` a name such as utf-8, "
            "cp1251 or shift_jis."
        ) from None


def check_writable(path: PathLike, *inputs: PathLike) -> None:
    """Refuse an output path that cannot be written, or is one of `inputs`, before any work."""
    target = Path(os.path.realpath(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise InputError(f"{path} is not a regular file. Give the name of a file to write.")
    if not os.path.isdir(target.parent):
        raise InputError(f"{path}: the folder {Path(path).parent} does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"{path}: its folder is read-only. Write somewhere else.")
    if os.path.exists(target) and any(os.path.exists(p) and target.samefile(p) for p in inputs):
        raise InputError(f"{path} is also an input. Write to another file.")


def is_private(folder: Path) -> bool:
    """Tell whether only this user can write to a folder. On Windows that is assumed."""
    status = folder.stat()
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def write_atomically(path: PathLike, content: bytes) -> None:
    """Replace a file whole, or leave it as it was.

    The content is synced to a temporary file in the same folder, which is then renamed. Symbolic
    links are followed, and an existing file's permissions are kept.
    """
    check_writable(path)
    target = Path(os.path.realpath(path))
    try:
        with scratch_file(target.parent) as scratch:
            with open(scratch, "r+b") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                scratch.chmod(target.stat().st_mode)
            scratch.replace(target)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Nothing was written.") from error

"""Reading and writing whole files, with errors that name the fix."""

import os
from pathlib import Path

from jaxstop.errors import InputError
from jaxstop.storage.scratch import scratch_file

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike, most: int) -> bytes:
    """The file's content, if it has at most `most` bytes."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > most:
                raise InputError(f"{path} is over the limit of {most / 1e6:,.0f} MB.")
            return file.read()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a readable file.") from error


def decode(path: PathLike, content: bytes, encoding: str) -> str:
    """Without any byte-order mark."""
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
    """Refuse a hopeless output path, or one of `inputs`, before any work is spent on it."""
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
    """Whether this user alone can write there."""
    status = folder.stat()
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def write_atomically(path: PathLike, content: bytes) -> None:
    """Replace the file whole, or leave it as it was."""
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

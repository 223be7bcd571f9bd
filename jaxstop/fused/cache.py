"""A disk cache that keeps compiled kernels between processes.

It is a folder inside JAX's own compilation cache, if JAX has been given one. It holds object code,
PTX and the verdicts on GPUs, and is used only if no other user can write to it.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
from platformdirs import user_cache_path

from jaxstop.errors import InputError
from jaxstop.storage.files import is_private, write_atomically

_FORMAT = b"jaxstop-kernel 1\n"
_MOST_BYTES = 200_000_000


def cached(key: str, make: Callable[[], bytes], *, always: bool = False) -> bytes:
    """Return the bytes stored on disk for `key`, or else call `make` and store its result.

    `key` must hold all that the result depends on. A damaged entry is made anew.

    Entries go inside JAX's compilation cache. If JAX has none, nothing is stored, unless `always`
    asks for the user's cache folder instead. A cache path that is set but empty turns off both.
    """
    if (folder := _folder(always)) is None:
        return make()
    path = folder / hashlib.sha256(key.encode()).hexdigest()
    with suppress(OSError):
        entry = path.read_bytes()
        if entry == _entry(path, content := entry[len(_entry(path, b"")) :]):
            os.utime(path)
            return content
    content = make()
    with suppress(OSError, InputError):  # a full disk only costs time
        write_atomically(path, _entry(path, content))
        _drop_least_used(folder)
    return content


def is_on() -> bool:
    """Tell whether `cached` keeps anything between processes."""
    return _folder(always=False) is not None


def _entry(path: Path, content: bytes) -> bytes:
    """Build a cache file: a format line, a checksum of its name and content, and the content."""
    return _FORMAT + hashlib.sha256(path.name.encode() + content).digest() + content


def _folder(always: bool) -> Path | None:
    """Return the folder for cached kernels, creating it if need be.

    The result is None if caching is off, or if another user could write there. With `always`, the
    user's cache folder is used if JAX has been given no compilation cache.
    """
    config: Any = jax.config
    parent = config.jax_compilation_cache_dir
    if parent is None and always:
        parent = str(user_cache_path("jaxstop") / "compiled")
    if not parent or "://" in parent or not (always or config.jax_enable_compilation_cache):
        return None
    with suppress(OSError):
        Path(parent).mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder := Path(parent, "fused")).mkdir(mode=0o700, exist_ok=True)
        if is_private(folder) and is_private(folder.parent):  # whoever writes there runs code here
            return folder
    return None


def _drop_least_used(folder: Path) -> None:
    """Delete the kernel cache's least recently used files, until the rest fit its size limit."""
    entries, total = [(path.stat(), path) for path in folder.iterdir()], 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (total := total + status.st_size) > _MOST_BYTES:
            path.unlink()

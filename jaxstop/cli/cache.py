"""Keeping compiled code between commands, in JAX's persistent cache."""

import logging
import os
import re
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from jaxstop.storage.files import is_private

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_FAULT = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)': (.*)")

logger = logging.getLogger(__name__)


def cache_compilations() -> None:
    """Keep JAX's compilation cache in the user's cache folder, unless they have set another.

    Call this before JAX is imported, as it reads these settings only then.
    """
    warnings.showwarning = partial(_show_or_mend, warnings.showwarning)
    if _FOLDER in os.environ:
        return
    from platformdirs import user_cache_path

    with suppress(OSError, RuntimeError):  # a read-only home only costs time
        folder: Path = user_cache_path("jaxstop") / "compiled"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Whoever can write there can run code here.
        if os.access(folder, os.W_OK) and is_private(folder):
            os.environ[_FOLDER] = str(folder)
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(10**9))


def _show_or_mend(show: Any, message: Any, *details: Any) -> None:
    """Pass a Python warning to `show`, unless it reports a damaged entry in JAX's compile cache.

    Then delete that entry, which JAX never does, and log a short note instead.
    """
    folder = os.environ.get(_FOLDER, "")
    if not (fault := _FAULT.match(str(message))) or not os.path.isdir(folder):
        return show(message, *details)
    with suppress(OSError):
        for entry in Path(folder).glob("*-cache"):
            used = entry.with_name(entry.name.removesuffix("cache") + "atime")
            # An entry with no time of use, as a full disk leaves, blocks every later one.
            if entry.name.startswith(f"{fault[2]}-") or str(used) in fault[3]:
                entry.unlink()
                used.unlink(missing_ok=True)
    if fault[1] == "reading":
        return logger.warning("A damaged entry in the cache %s is made again.", folder)
    return logger.warning("Compiled code was not kept in %s (%s).", folder, fault[3])

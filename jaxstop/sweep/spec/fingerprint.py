"""Hashes of a user's source code and objects, by which a study notices that they have changed.

`runs.programs` hashes traces instead wherever it can. These serve for callbacks, which a trace does
not enter, and for older folders that hold no hash of a trace.
"""

import hashlib
import inspect
import sys
import sysconfig
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from numbers import Number
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np

# Upgrading one of these changes no study, and their objects hold state that is not a setting.
_LIBRARIES = {"jax", "jaxlib", "jaxstop", "numpy", "optax", "pandas", *sys.stdlib_module_names}


def file_digest(module: ModuleType) -> str:
    """Hash a module's source file, or return "" if it has none."""
    file = getattr(module, "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else ""


def fingerprint(thing: Any, met: dict[int, Any] | None = None) -> str:
    """Hash an object's code and data, and the functions and data that its code uses.

    `met` collects the objects that were visited, by id.
    """
    digest = hashlib.sha256()
    for piece in _pieces(thing, {} if met is None else met):
        digest.update(piece if isinstance(piece, bytes) else piece.encode(errors="replace"))
    return digest.hexdigest()


def fingerprint_with_files(thing: Any) -> str:
    """Hash an object as `fingerprint` does, and also every source file that its code can reach.

    The files of installed packages are left out.
    """
    met: dict[int, Any] = {}
    digests, scopes = [fingerprint(thing, met)], {}
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    waiting = [x.__globals__ for x in met.values() if inspect.isfunction(x)]
    while waiting:
        file = (scope := waiting.pop()).get("__file__") or ""
        is_library = scope.get("__name__", "").partition(".")[0] in _LIBRARIES - {"__main__"}
        if id(scope) not in scopes and not (is_library or file.startswith(installed)):
            scopes[id(scope)] = file
            waiting += (vars(found) for x in scope.values() if (found := inspect.getmodule(x)))
    files = filter(Path.is_file, map(Path, scopes.values()))
    return repr(digests + sorted(hashlib.sha256(x.read_bytes()).hexdigest() for x in files))


def _pieces(thing: Any, met: dict[int, Any]) -> Iterator[str | bytes]:
    """Yield the text and bytes that identify an object and its contents, visiting each once."""
    if thing is None or isinstance(thing, str | bytes | Number):
        yield repr(thing)
    elif isinstance(thing, np.ndarray | jax.Array):
        is_key = jax.dtypes.issubdtype(thing.dtype, jax.dtypes.prng_key)
        yield np.asarray(jax.random.key_data(thing) if is_key else thing).tobytes()
    elif id(thing) not in met:
        met[id(thing)] = thing
        yield getattr(thing, "__name__", type(thing).__name__)
        for inner in _contents(thing):
            yield from _pieces(inner, met)


def _contents(thing: Any) -> list[Any]:
    """List the objects directly within a container, function, class or instance, for hashing."""
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if inspect.ismethod(thing):
        return [thing.__func__, thing.__self__]
    if inspect.isfunction(thing):
        return _function_contents(thing)
    if inspect.isclass(thing):
        own = (base for base in thing.__mro__[:-1] if not _in_a_library(base))
        named = (item for base in own for item in vars(base).items())
        return [
            getattr(x, "__func__", x) for name, x in named if name[0] != "_" or _is_code(name, x)
        ]
    if hasattr(thing, "__wrapped__"):
        return [thing.__wrapped__]
    if isinstance(thing, property):
        return [thing.fget]
    plain = isinstance(thing, SimpleNamespace | Namespace) or not _in_a_library(type(thing))
    return [type(thing), getattr(thing, "__dict__", None)] if plain or is_dataclass(thing) else []


def _is_code(name: str, member: Any) -> bool:
    """Tell whether a private member of a class is a method that the user wrote.

    The methods that `dataclass` writes vary with Python's version, and are left out.
    """
    is_function = inspect.isfunction(getattr(member, "__func__", member))
    return is_function and (not name.startswith("__") or name in ("__call__", "__post_init__"))


def _function_contents(function: Any) -> list[Any]:
    """List what determines a function: its source, defaults, closure and the globals that it uses.

    For a library's function, only the values in its closure count.
    """
    contents = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a name that is not bound yet
            contents.append(cell.cell_contents)
    if _in_a_library(function):
        return [x for x in contents if not inspect.isclass(x)]
    codes, scope = list(_with_inner(function.__code__)), function.__globals__
    used = [scope[name] for code in codes for name in code.co_names if name in scope]
    near = [
        x for x in used if not callable(x) or getattr(x, "__module__", "") == function.__module__
    ]
    text: Any = [(code.co_code, code.co_names, code.co_consts) for code in codes]
    if function.__name__ != "<lambda>":  # whose source is whole lines of something else
        with suppress(OSError):  # the source outlasts a version of Python, but may not be there
            text = inspect.getsource(function)
    return [text, function.__defaults__, function.__kwdefaults__, *contents, *near]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of all the functions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _in_a_library(thing: Any) -> bool:
    """Tell whether a class or function is from a library whose source a study's hash ignores.

    Upgrading such a library then does not make a study look changed.
    """
    return (thing.__module__ or "").partition(".")[0] in _LIBRARIES

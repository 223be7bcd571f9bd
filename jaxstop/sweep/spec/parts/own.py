"""Helpers that let a user's function, or finished object, serve as a kind in a spec.

A function's keyword arguments become the section's settings, and its errors become `InputError`.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec.structs import FieldInfo

from jaxstop.errors import InputError
from jaxstop.sweep.spec.records import Number, Part, setting

_KEYWORDS = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY


def label(thing: Any) -> str:
    """Name a spec's value that is neither a number nor text, such as a function, for results."""
    if thing is None or isinstance(thing, list | tuple):
        return f"{thing!r:.60}"
    return getattr(getattr(thing, "func", thing), "__name__", type(thing).__name__)


def keywords_of(function: Any, *, after: int = 0) -> dict[str, inspect.Parameter]:
    """Return the parameters that a function accepts by keyword, skipping the first `after`."""
    parameters = list(inspect.signature(function).parameters.values())[after:]
    return {each.name: each for each in parameters if each.kind in _KEYWORDS}


def settings_of(
    function: Any, given: Mapping[str, Any], *, after: int = 0
) -> tuple[FieldInfo, ...]:
    """Turn a user's function's keyword parameters into typed settings for a section of a spec.

    The first `after` parameters are skipped. A setting's type is inferred from the section's
    values, `given`. One that is not given is required, unless the function has a default.
    """
    parameters = inspect.signature(function).parameters.values()
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    named = keywords_of(function, after=after)
    return tuple(
        setting(name, _type_like(given[name]))
        if name in given
        else setting(name, Any)
        if named[name].default is inspect.Parameter.empty
        else setting(name, Any, FUNCTIONS_OWN)
        for name in dict.fromkeys([*named, *(given if takes_any else ())])
    )


FUNCTIONS_OWN: Any = object()
"""A default that the function has, and that the spec need not know."""


def _type_like(given: Any) -> Any:
    """Infer a setting's type from the value, grid or range that a spec gives for it."""
    values = [given.get("low"), given.get("high")] if isinstance(given, Mapping) else given
    listed = values if isinstance(values, list | tuple | range | np.ndarray) else [values]
    present = {type(x.item() if isinstance(x, np.generic) else x) for x in listed[:1000]}
    if not present <= {str, bool, float, int} and not isinstance(given, Mapping):
        return Any
    first = next((each for each in (str, bool, float, int) if each in present), float)
    return Number if first is float else first


def call(part: Part, wanted: str, fits: Callable[[Any], bool], *leading: Any) -> Any:
    """Build a spec's problem, policy, objective or optimiser, by calling the section's function.

    The call is `part.function(*leading, **part.arguments)`, and its result must satisfy `fits`. Any
    failure is an `InputError`, in which `wanted` describes the right result, as in "a Policy".
    """
    name = label(part.function)
    try:
        result = part.function(*leading, **part.arguments)
    except InputError:
        raise
    except Exception as error:
        raise failure(name, error) from error
    if not fits(result):
        raise InputError(f"{name} must give {wanted}, not {result!r:.80}.")
    return result


def failure(name: str, error: Exception) -> InputError:
    """Build the `InputError` for an exception in a user's code, with advice on any JAX tracer."""
    traced = "Tracer" in f"{type(error).__name__} {error}" or "Concret" in type(error).__name__
    advice = " Use jnp, not np or `if`: means and varied floats arrive as traced values." * traced
    reason = next(iter(str(error).splitlines()), "").rstrip(".")
    return InputError(f"{name} failed with {type(error).__name__}: {reason}.{advice}")

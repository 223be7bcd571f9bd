"""Converting pytrees of arrays, such as parameters, to and from JSON's objects and lists.

Policy files and saved learners use this, and it does not load JAX. A container that only JAX knows,
such as an Equinox module, can exist only where JAX is loaded already, and is stored as the list of
its arrays.
"""

import sys
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from jaxstop.errors import InputError


def _is_array(tree: Any) -> bool:
    """Tell whether a node of a pytree is a leaf: an array of any library, or a number."""
    return hasattr(tree, "shape") or isinstance(tree, Number)


def _branches(tree: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """Split a container other than a dict into its children and a function that rejoins them."""
    if type(tree) in (list, tuple):
        return list(tree), type(tree)
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return list(tree), tree._make
    if tree is None:
        return [], lambda _: None
    if "jax" in sys.modules:
        leaves, structure = sys.modules["jax"].tree.flatten(tree)
        if all(map(_is_array, leaves)):
            return leaves, structure.unflatten
    raise InputError(f"Parameters must be arrays, or containers of them, not {tree!r:.80}.")


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply a function to every array in a pytree, without JAX. Python's numbers are kept."""
    if _is_array(tree):
        return tree if type(tree) in (int, float) else function(tree)
    if isinstance(tree, dict):
        return {key: map_arrays(function, branch) for key, branch in tree.items()}
    branches, join = _branches(tree)
    return join([map_arrays(function, branch) for branch in branches])


def as_lists(tree: Any) -> Any:
    """Convert a pytree of arrays to dicts and lists for JSON, refusing any NaN or infinity."""
    if _is_array(tree):
        if not np.isfinite(tree).all():
            raise InputError("The parameters must be finite numbers.")
        return np.asarray(tree).tolist()
    if isinstance(tree, dict):
        return {key: as_lists(branch) for key, branch in tree.items()}
    return [as_lists(branch) for branch in _branches(tree)[0]]


def read_arrays(name: str, stored: Any, like: Any) -> Any:
    """Undo `as_lists`, giving finite float64 arrays with the structure and shapes of `like`.

    `name` is what an error calls the tree.
    """
    if _is_array(like):
        values = np.array(stored, np.float64)
        if values.shape != np.shape(like) or not np.isfinite(values).all():
            raise InputError(f"{name} must be finite numbers of shape {np.shape(like)}.")
        return values
    if isinstance(like, dict):
        return {key: read_arrays(key, stored[str(key)], branch) for key, branch in like.items()}
    branches, join = _branches(like)
    if len(stored) != len(branches):
        raise InputError(f"{name} must have {len(branches)} parts.")
    return join([read_arrays(name, *pair) for pair in zip(stored, branches, strict=True)])

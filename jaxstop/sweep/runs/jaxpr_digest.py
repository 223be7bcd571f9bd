"""A hash of what a jaxpr computes, which ignores names, the order of lines and unused lines.

`programs` uses it to tell whether a user's code has changed in a way that could change a result.
"""

import hashlib
import re
from typing import Any

import numpy as np
from jax.extend.core import Literal

from jaxstop.core.params import keys_as_numbers
from jaxstop.sweep.spec.fingerprint import fingerprint_with_files

_LABELS = "name", "debug_info"
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def digest_of(traced: Any) -> str:
    """Hash a jaxpr, closed or not, by the operations and constants that its outputs depend on."""
    jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", None)
    known = {x: _hash("input", place, x.aval.shape) for place, x in enumerate(jaxpr.invars)}
    for place, x in enumerate(jaxpr.constvars):
        known[x] = _of_array(constants[place]) if constants else _hash("constant", place)

    def of(atom: Any) -> str:
        return _of_array(atom.val) if isinstance(atom, Literal) else known[atom]

    for equation in jaxpr.eqns:
        named = sorted((k, _of_parameter(k, x)) for k, x in equation.params.items())
        line = _hash(equation.primitive.name, named, *map(of, equation.invars))
        known.update((x, _hash(line, place)) for place, x in enumerate(equation.outvars))
    return _hash(*map(of, jaxpr.outvars))


def _of_parameter(name: str, value: Any) -> str:
    """Turn one parameter of a jaxpr equation into text to hash, the same in every process.

    Nested jaxprs, arrays and callbacks give their own hashes. Mere labels, and functions such as
    differentiation rules, give "".
    """
    if hasattr(getattr(value, "jaxpr", value), "eqns"):
        return digest_of(value)
    if isinstance(value, tuple | list):
        return _hash(*(_of_parameter(name, each) for each in value))
    if isinstance(value, np.ndarray):
        return _of_array(value)
    if name == "callback":  # Python, which the trace does not enter
        return fingerprint_with_files(getattr(value, "callback_func", value))
    is_a_rule = callable(value) and not isinstance(value, type)  # of a derivative or a batch
    return "" if name in _LABELS or is_a_rule else _ADDRESS.sub("", repr(value))


def _of_array(array: Any) -> str:
    """Hash an array's dtype, shape and content."""
    array = np.asarray(keys_as_numbers(array))
    return _hash(array.dtype, array.shape, hashlib.sha256(array.tobytes()).hexdigest())


def _hash(*parts: Any) -> str:
    """Return the SHA-256 of the arguments' `repr`, in hexadecimal."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()

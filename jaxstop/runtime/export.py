"""A policy as one Python file that needs only the standard library.

The run and the features are copies of the runtime's own source. Only the family's arithmetic is
written again, without arrays. The policy's numbers and names are data, never code.
"""

import ast
import inspect
import pprint
from types import ModuleType
from typing import Any

import numpy as np

from jaxstop import errors
from jaxstop._files import PathLike, write_atomically
from jaxstop.features import probabilities, votes
from jaxstop.policies import MLP, SigmoidGrid
from jaxstop.runtime import plain, run, scaling
from jaxstop.runtime.executor import FittedPolicy
from jaxstop.runtime.policy_file import family_name

_COPIED: list[Any] = [errors.InputError, errors.finite_number, scaling.along_curve]
_HEAD = '''\
"""A stopping policy, written by `jaxstop export`. It needs only Python's standard library.

    run = start()                      # one for each instance
    run.should_stop(features, cost)    # after each stage: a dict of FEATURES, that stage's own cost

A policy fitted on an adapter's features also takes the raw output, through
`run.should_stop_on_probabilities` or `run.should_stop_on_answer`.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Real
from operator import mul
from typing import Any, NamedTuple
'''
_TAIL = '''\
_POLICY = PlainPolicy(FEATURES, STAGES, FAMILY, SETTINGS, PARAMS, SCALING)


def start() -> Run:
    """Begin one instance."""
    return Run(_POLICY)
'''


def export_policy(fitted: FittedPolicy, path: PathLike) -> None:
    """Write a module whose `start()` gives a run that decides as `fitted.start()` does."""
    settings = {name: np.asarray(value).item() for name, value in vars(fitted.policy).items()}
    if isinstance(fitted.policy, SigmoidGrid):
        settings["edges"] = [float(edge) for edge in fitted.policy.edges]
    params = fitted.params
    if isinstance(fitted.policy, MLP):
        params = {**params, "hidden_weights": params["hidden_weights"].T}
    constants = {
        "FEATURES": tuple(map(str, fitted.features)),
        "STAGES": int(fitted.stages),
        "FAMILY": family_name(fitted),
        "SETTINGS": settings,
        "PARAMS": _as_lists(params),
        "SCALING": [(curve.knots, curve.values, curve.missing) for curve in fitted.scaling],
    }
    data = "\n".join(f"{name} = {_literal(value, len(name))}" for name, value in constants.items())
    copies = map(inspect.getsource, _COPIED)
    parts = [
        _HEAD + "\n" + data,
        *copies,
        *map(_definitions, [probabilities, votes, run, plain]),
        _TAIL,
    ]
    write_atomically(path, ("\n\n\n".join(part.strip() for part in parts) + "\n").encode())


def _as_lists(params: Any) -> Any:
    if isinstance(params, dict):
        return {name: _as_lists(leaf) for name, leaf in params.items()}
    if not np.isfinite(params).all():
        raise errors.InputError("The policy's parameters must be finite numbers.")
    return params.tolist()


def _literal(value: Any, indent: int) -> str:
    text = pprint.pformat(value, width=96 - indent, compact=True, sort_dicts=False)
    return (
        text.replace("\n", "\n" + " " * (indent + 3)).encode("ascii", "backslashreplace").decode()
    )


def _definitions(module: ModuleType) -> str:
    """Its source from after the last import."""
    source = inspect.getsource(module)
    imports = [n for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom)]
    return "\n".join(source.splitlines()[imports[-1].end_lineno :])

"""Export a policy as one Python file that needs only the standard library.

The run, the features and the family's `plain_` methods are copies of their own source, so the file
decides as the library does. The policy's numbers and names are data, never code.
"""

import ast
import inspect
import pprint
import textwrap
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np

from jaxstop import errors
from jaxstop._util import floats
from jaxstop.features import inputs, labels, math_answers, probabilities, votes
from jaxstop.policies import ByAnswer, Policy, basis
from jaxstop.policies.registry import name_of
from jaxstop.runtime import decider, forks, route_run, run, scaling, served_rows
from jaxstop.runtime.router import Router
from jaxstop.runtime.router_file import describe_forks
from jaxstop.runtime.stopping import FittedPolicy
from jaxstop.storage.files import PathLike, write_atomically
from jaxstop.storage.trees import as_lists

_PROBES = 300
_COPIED: list[Any] = [
    errors.InputError,
    floats.as_python,
    floats.as_float,
    floats.finite_number,
    scaling.along_curve,
    basis.plain_terms,
]
_HEAD = '''\
"""A stopping policy, written by `jaxstop export`. It needs only Python's standard library.

    run = start()                      # one for each instance
    run.should_stop(features, cost)    # after each stage: a dict of FEATURES, that stage's own cost

A policy fitted on an adapter's features also takes the raw output, through
`run.should_stop_on_probabilities` or its kin. A vote asks for `run.next_samples` samples, and gives
their answers to `run.should_stop_on_wave`. It needs math-verify if COMPARE is "math".
"""
'''
_ROUTER_HEAD = '''\
"""A router, written by `jaxstop export`. It needs only Python's standard library.

    run = start(before)                # one for each instance: a dict of NEEDS[0]
    while run.next_stage is not None:
        run.observe(features, cost)    # a dict of NEEDS[run.next_stage], and that stage's cost
    run.best_stage                     # whose answer to give
"""
'''
_IMPORTS = """\
from __future__ import annotations

import inspect
import math
import re
import threading
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from operator import mul
from random import SystemRandom
from types import SimpleNamespace
from typing import Any, NamedTuple
from unicodedata import normalize
"""
_TAIL = '''\
class _Policy(Decider):
    features, layout = FEATURES, InputLayout(FEATURES, HISTORY, STAGE_AND_COST)
    stages, last_stage, codes = STAGES, LAST_STAGE, codes_of(CATEGORIES)
    waves, most_samples, compare, same = WAVES, MOST_SAMPLES, COMPARE, staticmethod(_SAME)
    request_cap, may_stop_early, class_columns = REQUEST_CAP, MAY_STOP_EARLY, CLASS_COLUMNS
    scaling = [SimpleNamespace(**curve) for curve in SCALING]
    family = _Family(**SETTINGS, **{side: _Side(**own) for side, own in SIDES.items()})

    def _family_stops(self, stage: int, seen: list[float]) -> bool:
        return self.family.plain_should_stop(PARAMS, stage, seen)

    def _family_answers(self, stage: int, seen: list[float]) -> int | None:
        return self.family.plain_answer(PARAMS, stage, seen) if PICKS_AN_ANSWER else None


_POLICY = _Policy()


def start(*, audit: float | None = None, rng: Any = None, compare: Any = None) -> Run:
    """Begin one instance. With the chance `audit` it runs every stage, and it keeps its `rows`."""
    return Run(_POLICY, audit, rng, compare)
'''
_ROUTER_TAIL = '''\
class _Router:
    needs, codes, stages, may_stop_early = NEEDS, codes_of(CATEGORIES), len(NEEDS) - 1, True
    forks = {tuple(fork["route"]): fork for fork in FORKS}

    def act(self, route: tuple[int, ...], seen: Mapping[Any, float]) -> int:
        fork = self.forks[route]
        return plain_act(fork, [seen[tuple(reading)] for reading in fork["readings"]])


_ROUTER = _Router()


def start(
    before: Mapping[str, Any] | None = None, *, audit: float | None = None, rng: Any = None
) -> RouteRun:
    """Begin one instance. With the chance `audit` it runs every stage, and it keeps its `rows`."""
    return RouteRun(_ROUTER, before, audit, rng)
'''


def export_policy(fitted: FittedPolicy | Router, path: PathLike) -> None:
    """Write a module whose `start()` gives a run that decides as `fitted.start()` does.

    Args:
        fitted: A router, or of a family that has a plain form, as all the built-in ones do.
        path: Where to write it.
    """
    source = _router_source(fitted) if isinstance(fitted, Router) else _policy_source(fitted)
    write_atomically(path, source.encode())


def _router_source(router: Router) -> str:
    """Build the source of a router's exported file."""
    constants = {
        "NEEDS": router.needs,
        "CATEGORIES": dict(router.categories),
        "FORKS": describe_forks(router.forks),
    }
    own = [
        inspect.getsource(run.read_feature),
        inspect.getsource(forks.plain_act),
        _definitions(route_run),
    ]
    return _joined(_ROUTER_HEAD, constants, [*own, _ROUTER_TAIL])


def _policy_source(fitted: FittedPolicy) -> str:
    """Build the source of a stopping policy's exported file, and check that it decides alike."""
    policy = fitted.policy
    sides = policy.sides() if isinstance(policy, ByAnswer) else {}
    constants = {
        "FEATURES": tuple(map(str, fitted.features)),
        "STAGE_AND_COST": bool(fitted.stage_and_cost),
        "STAGES": int(fitted.stages),
        "LAST_STAGE": fitted.last_stage,
        "HISTORY": int(fitted.history),
        "CATEGORIES": dict(fitted.categories),
        "WAVES": fitted.waves,
        "MOST_SAMPLES": fitted.most_samples,
        "REQUEST_CAP": fitted.request_cap,
        "MAY_STOP_EARLY": fitted.may_stop_early,
        "CLASS_COLUMNS": fitted.class_columns,
        "COMPARE": fitted.compare,
        "FAMILY": name_of(type(policy)),
        "SIDES": {side: _plain_settings(each) for side, each in sides.items()},
        "PICKS_AN_ANSWER": policy.picks_an_answer(),
        "SETTINGS": _plain_settings(policy),
        "PARAMS": as_lists(policy.params_for_export(fitted.params)),
        "SCALING": [vars(curve) for curve in fitted.scaling],
    }
    same = ["_SAME = None"]
    if fitted.compare == "math":
        same = [_definitions(math_answers), "_SAME = same_in_math"]
    own = [
        *map(_definitions, [inputs, probabilities, run, decider]),
        *same,
        _plain_form("_Family", policy),
        _plain_form("_Side", sides["negative"]) if sides else "_Side = SimpleNamespace",
        _TAIL,
    ]
    _check_agreement(fitted, source := _joined(_HEAD, constants, own))
    return source


def _joined(head: str, constants: dict[str, Any], own: list[str]) -> str:
    """Assemble an exported file: its `head`, imports, `constants`, shared code and `own` code."""
    data = "\n".join(f"{name} = {_literal(value, len(name))}" for name, value in constants.items())
    shared = [*map(inspect.getsource, _COPIED), *map(_definitions, [votes, labels, served_rows])]
    parts = ["\n".join([head, _IMPORTS, data]), *shared, *own]
    return "\n\n\n".join(part.strip() for part in parts) + "\n"


def _plain_settings(policy: Policy) -> dict[str, Any]:
    """Return those of a family's attributes that can be written as Python literals."""
    settings = {}
    for name, value in vars(policy).items():
        if value is None or type(value) is str:
            settings[name] = value
        elif not (callable(value) or isinstance(value, Policy)):
            with suppress(errors.InputError):  # a plain method that reads it will say so
                settings[name] = as_lists(value)
    return settings


def _plain_form(name: str, policy: Policy) -> str:
    """Build the source of a class, for an exported file, with a policy's `plain_` methods.

    Those, such as `plain_should_stop`, repeat its arithmetic on lists, with no array library.
    """
    family = type(policy)
    needed = ["plain_should_stop", *["plain_answer"] * policy.picks_an_answer()]
    if missing := [each for each in needed if not hasattr(family, each)]:
        raise errors.InputError(
            f"To be exported, {family.__name__} needs the method {missing[0]}(self, params, stage, "
            "inputs), on lists and with no imports but `math`."
        )
    try:
        methods = [inspect.getsource(getattr(family, x)) for x in dir(family) if x[:6] == "plain_"]
    except OSError as error:
        raise errors.InputError(f"To be exported, {family.__name__} must be in a file.") from error
    body = "\n".join(textwrap.indent(textwrap.dedent(method), "    ") for method in methods)
    return f"class {name}(SimpleNamespace):\n{body}"


def _check_agreement(fitted: FittedPolicy, source: str) -> None:
    """Run an exported `source` on random inputs, and raise unless it decides as `fitted` does.

    An exported file uses the family's `plain_` methods, which repeat its arithmetic without arrays.
    A subclass that changes the arithmetic may inherit ones that no longer match.
    """
    random, name = np.random.default_rng(0), type(fitted.policy).__name__
    shape = _PROBES, fitted.layout._replace(stage_and_cost=True).width
    probes = random.standard_normal(shape) * 10 ** random.uniform(-1, 2, (_PROBES, 1))
    for column, curve in enumerate(fitted.scaling):
        places = random.uniform(0, len(curve.knots) - 1, _PROBES)
        probes[:, column] = np.interp(places, range(len(curve.knots)), curve.knots)
    cases = list(
        zip(random.integers(fitted.stages, size=_PROBES).tolist(), probes.tolist(), strict=True)
    )

    def choices(policy: Any) -> list[Any]:
        return [(policy.decide(*case), policy.choose(*case)) for case in cases]

    exported: dict[str, Any] = {"__name__": __name__}
    try:
        exec(source, exported)
        found = choices(exported["_POLICY"])
    except Exception as error:
        raise errors.InputError(
            f"{name}'s plain methods failed with {error!r}. They get lists, and may use only "
            "`math`, each other and the fields that are plain data."
        ) from error
    if found != choices(fitted):
        raise errors.InputError(f"{name}'s plain methods do not decide as it does. Mend them.")


def _literal(value: Any, indent: int) -> str:
    """Format a value as an ASCII Python literal, to follow a name of `indent` characters."""
    text = pprint.pformat(value, width=96 - indent, compact=True, sort_dicts=False)
    return (
        text.replace("\n", "\n" + " " * (indent + 3)).encode("ascii", "backslashreplace").decode()
    )


def _definitions(module: ModuleType) -> str:
    """Return a module's source, from after its last import."""
    source = inspect.getsource(module)
    imports = [n for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom)]
    return "\n".join(source.splitlines()[imports[-1].end_lineno :])

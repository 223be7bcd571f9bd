"""A user's own problem, named in a spec as "module:function"."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxstop.cascade.problem import CascadeProblem
from jaxstop.core.problem import Problem
from jaxstop.errors import InputError
from jaxstop.problems.table import Table
from jaxstop.sweep.spec import unknown


def import_problem(
    target: str, arguments: Iterable[str], folder: Path
) -> tuple[Callable[..., Problem], str]:
    """The function that makes it, with clear errors, and the SHA-256 of its file."""
    module_name, _, name = target.partition(":")
    if not (module_name and name):
        raise InputError(f'problem.target must be like "module:function", not {target!r}.')
    module = _load(module_name.removesuffix(".py"), [folder.resolve(), Path.cwd()])
    if not hasattr(module, name):
        raise unknown(f"problem.target: {module_name} has no", name, dir(module))
    found = getattr(module, name)
    function = found if callable(found) else lambda: found
    parameters = inspect.signature(function).parameters
    for key in arguments:
        if key not in parameters and all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
            raise unknown(f"{name} has no argument", key, parameters)

    def make(**settings: Any) -> Problem:
        try:
            problem = function(**settings)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{name} failed with {type(error).__name__}: {str(error).splitlines()[:1]}. Those "
                "of its arguments that are varied floats arrive as traced JAX values."
            ) from error
        if not isinstance(problem, Problem):
            raise InputError(f"{name} must give a problem, such as a Simulator, not {problem!r}.")
        if isinstance(problem, Table | CascadeProblem):
            raise InputError(
                f'{name} gives logged instances, so none would be fresh. Use kind = "table" or '
                '"cascade", which hold some out.'
            )
        return problem

    file = getattr(module, "__file__", None)
    return make, hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else ""


def _load(name: str, places: list[Path]) -> ModuleType:
    """A file in one of `places` is run afresh: Python's cache may hold another of that name."""
    files = [place / f"{name}.py" for place in places]
    sys.path[:0] = map(str, places)
    try:
        importlib.invalidate_caches()
        if not (file := next(filter(Path.is_file, files), None)):
            return importlib.import_module(name)
        module = sys.modules[f"_jaxstop_{name}"] = ModuleType(f"_jaxstop_{name}")
        module.__file__ = str(file)
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
        return module
    except Exception as error:
        raise InputError(f"problem.target: importing {name} failed with {error!r}.") from error
    finally:
        for place in places:
            sys.path.remove(str(place))

"""A user's own code, which a spec or a flag names as "module:function"."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxstop.errors import InputError, unknown

_beside: dict[str, tuple[Path, Path, bytes]] = {}
"""The modules that users' files have imported from beside them: the place, the file, its text."""


class Importer:
    """Looks in `folder`, in the working folder and on Python's path, and runs each file once."""

    def __init__(self, folder: Path) -> None:
        self._places = [folder.resolve(), Path.cwd()]
        self._modules: dict[str, ModuleType] = {}
        if not all(map(self._is_current, _beside.values())):  # all, since one may hold another's
            while _beside:
                sys.modules.pop(_beside.popitem()[0], None)

    def find(self, target: str) -> Any:
        module_name, _, name = target.rpartition(":")
        if not (module_name and name):
            raise InputError(f'a target must be like "module:function", not {target!r}.')
        if not hasattr(module := self.module(module_name), name):
            raise unknown(f"{module_name} has no", name, (x for x in dir(module) if x[0] != "_"))
        return getattr(module, name)

    def module(self, name: str) -> ModuleType:
        name = name.removesuffix(".py")
        if name not in self._modules:
            self._modules[name] = self._run(name)
        return self._modules[name]

    def _run(self, name: str) -> ModuleType:
        """A file in one of the places is run afresh: Python may hold another of that name."""
        files = [place / f"{name}.py" for place in self._places]
        before = set(sys.modules)
        sys.path[:0] = map(str, self._places)
        try:
            importlib.invalidate_caches()
            if not (file := next(filter(Path.is_file, files), None)):
                return importlib.import_module(name)
            module = sys.modules[f"_jaxstop_{name}"] = ModuleType(f"_jaxstop_{name}")
            module.__file__ = str(file)
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
            return module
        except Exception as error:
            raise InputError(f"importing {name} failed with {error!r}.") from error
        finally:
            for place in self._places:
                sys.path.remove(str(place))
            for new in set(sys.modules) - before:
                self._note(new)

    def _note(self, name: str) -> None:
        file = Path(getattr(sys.modules[name], "__file__", None) or "")
        for place in self._places:
            stem = place.joinpath(*name.split("."))
            if file in (stem.with_suffix(".py"), stem / "__init__.py") and not _is_ours(name):
                _beside[name] = place, file, file.read_bytes()

    def _is_current(self, noted: tuple[Path, Path, bytes]) -> bool:
        place, file, text = noted
        return place in self._places and file.is_file() and file.read_bytes() == text


def _is_ours(name: str) -> bool:
    """This package is beside the user's files where they work in its checkout."""
    return name.partition(".")[0] == "jaxstop"

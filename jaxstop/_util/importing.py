"""Importing a user's own code, which a spec or a flag names as "module:function".

A user's file is run afresh by each `Importer`, so that an edit shows in a notebook or any other
long-lived process.
"""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxstop.errors import InputError, unknown

_beside: dict[str, tuple[Path, Path, bytes]] = {}
"""The folder, file and text of each module that a user's file has imported from beside itself."""


class Importer:
    """A loader of users' modules, which runs each file once.

    It looks in `folder`, then in the working folder, and then on Python's path.
    """

    def __init__(self, folder: Path) -> None:
        self._places = [folder.resolve(), Path.cwd()]
        self._modules: dict[str, ModuleType] = {}
        if not all(map(self._is_current, _beside.values())):  # all, since one may hold another's
            while _beside:
                sys.modules.pop(_beside.popitem()[0], None)

    def find(self, target: str) -> Any:
        """Return the object that a target such as "module:function" names."""
        module_name, _, name = target.rpartition(":")
        if not (module_name and name):
            raise InputError(f'a target must be like "module:function", not {target!r}.')
        if not hasattr(module := self.module(module_name), name):
            raise unknown(f"{module_name} has no", name, (x for x in dir(module) if x[0] != "_"))
        return getattr(module, name)

    def module(self, name: str) -> ModuleType:
        """Return the module of this name, running it if this importer has not yet."""
        name = name.removesuffix(".py")
        if name not in self._modules:
            self._modules[name] = self._run(name)
        return self._modules[name]

    def _run(self, name: str) -> ModuleType:
        """Run a module. A local file is run afresh, as Python may hold another of that name."""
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
        """Remember a newly imported local module's text, so that an edit can be noticed."""
        file = Path(getattr(sys.modules[name], "__file__", None) or "")
        for place in self._places:
            stem = place.joinpath(*name.split("."))
            if file in (stem.with_suffix(".py"), stem / "__init__.py") and not _is_ours(name):
                _beside[name] = place, file, file.read_bytes()

    def _is_current(self, noted: tuple[Path, Path, bytes]) -> bool:
        """Tell whether a remembered module is in this importer's folders, and is unchanged."""
        place, file, text = noted
        return place in self._places and file.is_file() and file.read_bytes() == text


def _is_ours(name: str) -> bool:
    """Tell whether a module is jaxstop's, so it is not taken for a user's in the working folder."""
    return name.partition(".")[0] == "jaxstop"

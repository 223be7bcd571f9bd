"""Learn when a staged computation should stop thinking and answer."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxstop._api import *  # noqa: F403
else:
    # Names load on first use, so that `jaxstop.runtime` and `jaxstop --help` need no JAX.

    def __getattr__(name: str) -> Any:
        if name in ("llm", "ojt", "runtime"):
            return import_module(f"jaxstop.{name}")
        private = name.startswith("_") and name != "__all__"
        if not (private or find_spec(f"jaxstop.{name}")):  # importing a subpackage asks too
            api = import_module("jaxstop._api")
            if hasattr(api, name):
                return getattr(api, name)
        raise AttributeError(f"module 'jaxstop' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")

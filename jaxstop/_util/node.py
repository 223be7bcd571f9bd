"""`Node`: frozen dataclasses that become pytrees once JAX is loaded, and do not load it.

Problems and policies are nodes. So `jit` and `vmap` can trace their numbers, while the runtime uses
the same classes with NumPy alone.
"""

import dataclasses
import inspect
import sys
from typing import Any, Self

from jaxstop._util.floats import held_as_float

STATIC = {"static": True}
"""Field metadata for a size that fixes shapes. Every other field is traced."""

ADDED_LATER = {"added later": True}
"""Field metadata for a field that older files lack. It is not stored while it has its default."""

_unregistered: list[type] = []


def register_nodes() -> None:
    """Register any new subclasses of `Node` as pytrees, if JAX has been loaded."""
    tree_util = getattr(sys.modules.get("jax"), "tree_util", None)
    while tree_util and _unregistered:
        tree_util.register_pytree_node_class(_unregistered.pop())


@dataclasses.dataclass(frozen=True)
class Node:
    """The base of frozen dataclasses that are pytrees. Any field not marked `STATIC` is traced."""

    def __init_subclass__(cls) -> None:
        _unregistered.append(cls)
        register_nodes()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        register_nodes()  # JAX may have been loaded since the class was
        return object.__new__(cls)

    def __post_init__(self) -> None:
        """Hold the overhead, and every traced field that is declared a `float`, as floats."""
        for field in dataclasses.fields(self):
            is_float = field.type in (float, "float") or field.name == "overhead"
            if is_float and not field.metadata.get("static") and field.name in vars(self):
                vars(self)[field.name] = held_as_float(vars(self)[field.name])

    def tree_flatten(self) -> tuple[list[Any], Any]:
        static = {field.name for field in dataclasses.fields(self) if field.metadata.get("static")}
        traced = {name: value for name, value in vars(self).items() if name not in static}
        sizes = tuple(item for item in vars(self).items() if item[0] in static)
        return list(traced.values()), (tuple(traced), sizes)

    @classmethod
    def tree_unflatten(cls, structure: Any, leaves: Any) -> Self:
        # JAX rebuilds nodes around placeholders, which must not meet __init__'s checks.
        node = object.__new__(cls)
        names, sizes = structure
        vars(node).update(zip(names, leaves, strict=True), **dict(sizes))
        return node


def stored_fields(node: Node) -> dict[str, Any]:
    """Return the fields of a pytree dataclass that are saved or hashed, by name.

    A field marked `ADDED_LATER`, which older files lack, is left out while it has its default.
    """
    later = {x.name: x.default for x in dataclasses.fields(node) if x.metadata.get("added later")}
    return {k: value for k, value in vars(node).items() if k not in later or value != later[k]}


def init_arguments(cls: type) -> dict[str, inspect.Parameter]:
    """Return the parameters of a class's `__init__` by name, without `self`.

    The signature of the class itself may be that of `Node.__new__`, which takes anything.
    """
    return dict(list(inspect.signature(cls.__init__).parameters.items())[1:])  # type: ignore[misc]

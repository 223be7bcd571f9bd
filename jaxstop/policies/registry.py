"""The families that this program has defined, by the names that files and specs use."""

from typing import Any

from jaxstop.errors import InputError

_by_name: dict[str, Any] = {}
_names: dict[type, str] = {}


def register(family: type, name: str | None) -> None:
    """A later class takes a name over, as in a notebook, unless it is a built-in one's."""
    stored = name or family.__name__
    if stored in _by_name and _by_name[stored].__module__.startswith("jaxstop."):
        if name is not None:
            raise InputError(f"{name!r} is a built-in family's name. Give yours another.")
        stored = f"{family.__module__}.{stored}"
    _by_name[stored], _names[family] = family, stored


def families() -> dict[str, Any]:
    """Those that can be named for training."""
    return {
        name: family
        for name, family in _by_name.items()
        if not (name.startswith("_") or getattr(family, "is_made_by_fit", False))
    }


def family_named(name: str) -> Any:
    """The class of that name, or None."""
    return _by_name.get(name)


def name_of(family: type) -> str:
    return _names[family]


def check_name_is_its_own(family: type) -> None:
    """Refuse one whose file would load as another module's class."""
    holder = _by_name[_names[family]]
    own, other = (each.__module__.removeprefix("_jaxstop_") for each in (family, holder))
    if own.rpartition(".")[2] != other.rpartition(".")[2]:
        raise InputError(
            f"{own} and {other} both define a family {_names[family]!r}, so a file could not tell "
            f'them apart. Give one another, as in class {family.__name__}(Policy, name="…").'
        )

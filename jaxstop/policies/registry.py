"""The registry of policy families, by the names that policy files and specs use.

Defining a subclass of `Policy` registers it, so nothing else lists the families.
"""

from typing import Any

from jaxstop.errors import InputError

_by_name: dict[str, Any] = {}
_names: dict[type, str] = {}


def register(family: type, name: str | None) -> None:
    """Record a policy family under `name`, or by default under the name of its class.

    A later class replaces an earlier one of the same name, as when a notebook's cell is run again.
    Built-in families are never replaced. Passing one's name as `name` raises `InputError`, and a
    class that happens to have it is recorded as "module.Class".
    """
    stored = name or family.__name__
    if stored in _by_name and _by_name[stored].__module__.startswith("jaxstop."):
        if name is not None:
            raise InputError(f"{name!r} is a built-in family's name. Give yours another.")
        stored = f"{family.__module__}.{stored}"
    _by_name[stored], _names[family] = family, stored


def families() -> dict[str, Any]:
    """Return the families that a user can name for training, by name.

    Base classes are left out, as are those that only `fit` can make.
    """
    return {
        name: family
        for name, family in _by_name.items()
        if not (name.startswith("_") or getattr(family, "is_made_by_fit", False))
    }


def family_named(name: str) -> Any:
    """Return the policy class that is registered under a name, or None."""
    return _by_name.get(name)


def name_of(family: type) -> str:
    """Return the name under which a policy class is registered, and is saved in files."""
    return _names[family]


def check_name_is_its_own(family: type) -> None:
    """Raise `InputError` if another module has since registered a family under this one's name.

    A saved policy holds only that name, and so would load as the other family.
    """
    holder = _by_name[_names[family]]
    own, other = (each.__module__.removeprefix("_jaxstop_") for each in (family, holder))
    if own.rpartition(".")[2] != other.rpartition(".")[2]:
        raise InputError(
            f"{own} and {other} both define a family {_names[family]!r}, so a file could not tell "
            f'them apart. Give one another, as in class {family.__name__}(Policy, name="…").'
        )

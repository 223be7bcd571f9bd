"""The families of policies that `fit` trains and chooses among, with a file for each.

`base` defines `Family`. `fixed`, `threshold` and `per_stage` are found by counting, `logistic` and
`mlp` by `gradient`, and `value` by regression. `waves` gives any of them a vote's schedule, and
`routing/` holds those of a router.
"""

from collections.abc import Collection, Sequence
from typing import Any

from jaxstop.errors import InputError
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.families.fixed import FIXED
from jaxstop.fitting.families.gradient import GradientFamily
from jaxstop.fitting.families.logistic import LOGISTIC
from jaxstop.fitting.families.mlp import SMALL_MLP
from jaxstop.fitting.families.per_stage import PER_STAGE
from jaxstop.fitting.families.threshold import THRESHOLD
from jaxstop.fitting.families.value import VALUE, VALUE_WITH_HISTORY
from jaxstop.policies import registry

DEFAULT: tuple[Family, ...] = (FIXED, THRESHOLD, PER_STAGE, LOGISTIC, SMALL_MLP, VALUE)
"""The families that are tried by default, simplest first."""

_BUILT_IN = (*DEFAULT, VALUE_WITH_HISTORY)


def choose_families(given: Sequence[Any] | None, history: bool = False) -> tuple[Family, ...]:
    """Resolve `fit`'s arguments `families` and `history` to a tuple of families.

    The built-in ones come first, simplest first, and then the others in the order given.
    """
    if given is None:
        return _BUILT_IN if history else DEFAULT
    if isinstance(given, str) or not isinstance(given, Collection) or len(given) == 0:
        raise InputError(f"Choose families as a list, such as ['threshold'], not {given!r}.")
    chosen = [*map(_as_family, given), *[VALUE_WITH_HISTORY] * bool(history)]
    others = [family for family in chosen if family not in _BUILT_IN]
    names = [family.name for family in (*{FIXED, THRESHOLD, *chosen} - {*others}, *others)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Two families are named {repeated[0]!r}. Give one as GradientFamily(…, name=…)."
        )
    return (*(family for family in _BUILT_IN if family in chosen), *others)


def _as_family(given: Any) -> Family:
    """Turn a name, a policy, its class or a function that makes one into a `Family`."""
    if isinstance(given, Family):
        return given
    if not isinstance(given, str):
        return GradientFamily(given)
    by_name = {family.name: family for family in _BUILT_IN}
    if given not in (known := registry.families() | by_name):
        raise InputError(
            f"Choose families among {', '.join(by_name)} and your own, not {given!r}. Your own "
            "must be imported first."
        )
    return _as_family(known[given])

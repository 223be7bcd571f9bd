"""The kinds of a spec's [objective] section: rate, price, reward, or a user's function.

Each record's `objective` method builds a function of `Means`.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax

from jaxstop.core.objectives import Means, Objective, price, rate, reward
from jaxstop.errors import InputError
from jaxstop.sweep.spec.parts.own import call, failure, keywords_of, label, settings_of
from jaxstop.sweep.spec.records import Kind, NonNegative, Part


class Rate(Part, frozen=True):
    """A spec's [objective] section of kind "rate", E[r] / E[T]. It has no settings."""

    def objective(self) -> Objective:
        return rate


class Reward(Part, frozen=True):
    """A spec's [objective] section of kind "reward", E[r]. It has no settings."""

    def objective(self) -> Objective:
        return reward


class Priced(Part, frozen=True, kw_only=True):
    """The settings of the objective "price", E[r] − price · E[T]."""

    price: NonNegative

    def objective(self) -> Objective:
        return price(self.price)


class Own(Part, frozen=True):
    """A spec's [objective] section for a user's function, which is checked to give one number."""

    def objective(self) -> Objective:
        objective = call(self, "a function of Means", callable)
        try:
            value = jax.eval_shape(lambda x: objective(Means(x, x)), 1.0)
        except Exception as error:
            raise failure("the objective", error) from error
        if getattr(value, "shape", None) != ():
            raise InputError(f"the objective {label(objective)} must give one number.")
        return objective


_BUILT_IN = {"rate": Rate, "price": Priced, "reward": Reward}


def names() -> list[str]:
    """List the built-in values of `kind` in a spec's [objective] section, the default first."""
    return list(_BUILT_IN)


def named(name: str, given: Mapping[str, Any]) -> Kind:
    """Return the built-in `kind` with this name, for a spec's [objective] section."""
    return Kind(_BUILT_IN[name])


def own(target: Any, given: Mapping[str, Any]) -> Kind:
    """Describe a user's objective as a `kind` for a spec's [objective] section.

    `target` is either `function(means, **settings)`, or a `function(**settings)` that returns an
    objective. They are told apart by which of its arguments the spec has `given`.
    """
    if not callable(target):
        raise InputError(f"an objective's target must be a function, not {target!r:.80}.")
    needed = [name for name, each in keywords_of(target).items() if each.default is each.empty]
    unset = [name for name in needed if name not in given]
    if len(unset) == 1 and unset[0] == needed[0] and not _gives_a_function(target, len(needed)):
        return Kind(
            Own, lambda **settings: partial(target, **settings), settings_of(target, given, after=1)
        )
    return Kind(Own, target, settings_of(target, given))


def _gives_a_function(target: Any, arguments: int) -> bool:
    """Tell whether a user's function builds an objective, instead of being one.

    It is called with 1.0 for each of its `arguments`. If it returns a function, its first argument
    is not the mean reward and time, but a setting that the spec has left out.
    """
    try:
        return callable(target(*[1.0] * arguments))
    except Exception:
        return False

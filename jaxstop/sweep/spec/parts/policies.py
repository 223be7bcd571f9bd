"""The kinds of a spec's [policy] section: any registered family, or a user's function.

A family's settings are the keyword arguments of its `for_problem`.
"""

import inspect
from collections.abc import Mapping
from typing import Any, get_type_hints

from jaxstop.core.problem import Problem
from jaxstop.errors import InputError
from jaxstop.policies import Hard, Policy, registry
from jaxstop.sweep.spec.parts.own import call, keywords_of, settings_of
from jaxstop.sweep.spec.records import Kind, Number, Part, setting

_BOUNDED = {float: Number, float | None: Number | None}


class PolicyPart(Part, frozen=True):
    """The settings of a spec's [policy] section, for any family.

    `start` says whether training begins at the prior's "mean", at a "random" draw from it, or at
    the parameters in a policy file with this path.
    """

    start: str = "mean"

    def policy(self, problem: Problem) -> Policy:
        return call(self, "a Policy", lambda found: isinstance(found, Policy), problem)


def names() -> list[str]:
    """List the policy families that a spec can name."""
    return [name for name, family in registry.families().items() if family is not Hard]


def named(name: str, given: Mapping[str, Any]) -> Kind:
    """Describe a registered policy family as a `kind` for a spec's [policy] section.

    Its settings are the keyword arguments of the family's `for_problem` constructor.
    """
    family = registry.family_named(name)
    if not family.__module__.startswith("jaxstop.") or "for_problem" not in _own_members(family):
        return own(family, given)
    hints = get_type_hints(family.for_problem)
    further = (
        setting(name, _BOUNDED.get(hints[name], hints[name]), parameter.default)
        for name, parameter in keywords_of(family.for_problem, after=1).items()
    )
    return Kind(PolicyPart, family.for_problem, tuple(further))


def own(target: Any, given: Mapping[str, Any]) -> Kind:
    """Describe a user's policy as a `kind` for a spec's [policy] section.

    `target` is a `Policy`, a subclass of it, or a `function(problem, **settings)` that returns one.
    """
    if isinstance(target, Policy):
        return Kind(PolicyPart, lambda _: target)
    if not callable(target):
        raise InputError(f"a policy's target must be a function or a Policy, not {target!r:.80}.")
    if "start" not in keywords_of(target):
        given = {name: value for name, value in given.items() if name != "start"}
    if not (inspect.isclass(target) and issubclass(target, Policy)):
        return Kind(PolicyPart, target, settings_of(target, given, after=1))
    if "for_problem" in _own_members(target):
        return Kind(PolicyPart, target.for_problem, settings_of(target.for_problem, given, after=1))
    fields = settings_of(target.__init__, given, after=1)
    unfilled = (x for x in fields if x.name in given or x.name not in ("stages", "features"))
    return Kind(PolicyPart, target.for_problem, tuple(unfilled))


def _own_members(family: type) -> set[str]:
    """Return the names that a family defines, or inherits from any base other than `Policy`."""
    return {name for base in family.__mro__ if base is not Policy for name in vars(base)}

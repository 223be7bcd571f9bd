"""What `fit` can be asked for, with a file for each goal.

To add one, subclass `Goal` in a new file and put it in `GOALS`. `fit` then takes it as
`goal={"objective": name, ...}`, with a key for each of its fields.
"""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from jaxstop.errors import InputError, unknown
from jaxstop.fitting.goals import budget, max_drop, price, rate, recall_and_precision
from jaxstop.fitting.goals.base import Goal

GOALS: tuple[type[Goal], ...] = (
    rate.Rate,
    price.Price,
    budget.Budget,
    max_drop.MaxDrop,
    recall_and_precision.MinRecall,
    recall_and_precision.MinPrecision,
)


def make_goal(goal: Mapping[str, Any] | None = None, **arguments: Any) -> Goal:
    """Build the `Goal` that the arguments of `fit` ask for, and check its numbers.

    Args:
        goal: A dict such as a policy's `goal`, with the goal's name under "objective".
        arguments: The keywords of `fit`, each None if it was not given. Without a `goal`, one such
            as `price` also selects the goal. With one, they override its values. Of several that
            are selected, it is the first that has the others among its fields.
    """
    by_name = {each.name: each for each in GOALS}
    if goal is not None and not (isinstance(goal, Mapping) and "objective" in goal):
        raise InputError(f"Give `goal` as a policy holds it, as in policy.goal, not as {goal!r}.")
    given = {**(goal or {}), **{x: value for x, value in arguments.items() if value is not None}}
    named = [name for name in by_name if name in given or name == given.get("objective")]
    covering = [x for x in named if {*named} - {x} <= {each.name for each in fields(by_name[x])}]
    if named and not covering:
        raise InputError(f"Give one goal, not {' and '.join(f'`{name}`' for name in named)}.")
    if (name := given.pop("objective", "rate")) not in by_name:
        raise unknown("`fit` has no goal", name, by_name)
    name = covering[0] if covering else name
    given.pop("words", None)
    own = {each.name: each for each in fields(by_name[name])}
    for key in given.keys() - own.keys():
        owners = [x.name for x in GOALS if key in (each.name for each in fields(x))]
        if not owners:
            raise unknown(f"The goal {name!r} has no setting", key, own)
        raise InputError(f"`{key}` belongs to `{owners[0]}`. Give that too.")
    for key, each in own.items():
        if key not in given and each.default is each.default_factory is MISSING:
            raise InputError(f"The goal {name!r} needs its {key!r}.")
    return by_name[name](**given)

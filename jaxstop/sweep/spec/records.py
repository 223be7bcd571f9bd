"""A spec's sections as typed records, and the errors for values that do not fit them.

A `Kind` is one choice for a section, such as the optimiser "dga". Its record is a subclass of
`Part`, whose annotated fields declare the settings and their limits, which msgspec checks.
"""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec import inspect as types
from msgspec.structs import FieldInfo

from jaxstop.errors import InputError, unknown

MOST_TRIALS = 100_000

Number = Annotated[float, Meta(ge=-1e30, le=1e30)]
NonNegative = Annotated[float, Meta(ge=0, le=1e30)]
Count = Annotated[int, Meta(ge=1, le=10**9)]

_IN_WORDS: dict[type, str] = {
    types.BoolType: "true or false",
    types.DictType: "a table of names",
    types.FloatType: "a number",
    types.IntType: "a whole number",
    types.TupleType: "two lists of two numbers",
    types.VarTupleType: "a list of names",
}


class Part(Struct, frozen=True, kw_only=True):
    """The base of the structs that hold one section of a spec, such as [policy], for one run.

    A subclass's fields are the settings of one `kind`, such as the optimiser "dga". Those that are
    floats may be JAX tracers, and so can vary between runs within one compilation.
    """

    function: Any = None
    """A user's or a family's function that builds the part, from the further `arguments`."""
    arguments: dict[str, Any] = {}

    fixed: ClassVar[tuple[str, ...]] = ()
    """The settings that cannot be a grid or a range."""

    def reads(self, name: str) -> bool:
        """Tell whether one of its kind's settings has any effect, given the others."""
        return True


class ScoreSettings(Part, frozen=True):
    """The settings of [score]: a simulator's episodes, and whether to score the hard policy."""

    episodes: Annotated[int, Meta(ge=2, le=10**7)] = 10_000
    hard: bool = True

    fixed = "episodes", "hard"


class Tune(Part, frozen=True):
    """The settings of a spec's [tune] section, which controls a search by successive halving.

    It tries `trials` configurations, in up to `rungs` rounds that each keep about the best
    1/`factor`. They come `batch` at a time, or by default in batches that widen. It ends early if a
    score reaches `target`.
    """

    trials: Annotated[int, Meta(ge=1, le=MOST_TRIALS)] = 256
    batch: Annotated[int, Meta(ge=1, le=MOST_TRIALS)] | None = None
    rungs: Annotated[int, Meta(ge=1, le=10)] = 3
    factor: Annotated[int, Meta(ge=2, le=100)] = 4
    target: Number | None = None

    fixed = "trials", "batch", "rungs", "factor", "target"


class Kind(NamedTuple):
    """One value that `kind` can take in a section of a spec, such as "dga" in [optimizer].

    `record` is the struct type that holds its settings. `function`, if any, builds the object, and
    `further` describes the settings that are passed on as keyword arguments.
    """

    record: Any
    function: Callable[..., Any] | None = None
    further: tuple[FieldInfo, ...] = ()

    @property
    def settings(self) -> dict[str, FieldInfo]:
        """Every setting of this kind by name: the record's fields, and then the further ones."""
        own = [
            x for x in msgspec.structs.fields(self.record) if x.name not in Part.__struct_fields__
        ]
        return {field.name: field for field in (*own, *self.further)}

    def part(self, values: Mapping[str, Any]) -> Any:
        """Build the record from those of a section's values that belong to this kind."""
        own = [name for name in self.record.__struct_fields__ if name not in Part.__struct_fields__]
        return self.record(
            **{name: values[name] for name in own if name in values},
            function=self.function,
            arguments={x.name: values[x.name] for x in self.further if x.name in values},
        )


def setting(name: str, annotation: Any, default: Any = msgspec.NODEFAULT) -> FieldInfo:
    """Describe a function's argument as a setting of a spec, in the form of a msgspec field."""
    return FieldInfo(name, name, annotation, default)


def described(annotation: Any) -> Any:
    """Return msgspec's description of a type or, for a union, of its first member."""
    info = types.type_info(annotation)
    return info.types[0] if isinstance(info, types.UnionType) else info


def checked(key: str, annotation: Any, given: Any) -> Any:
    """Convert a spec's value to the annotated type, or raise an `InputError` that names its key."""
    given = given.item() if isinstance(given, np.generic) else given
    given = os.fspath(given) if isinstance(given, os.PathLike) else given
    try:
        return msgspec.convert(given, annotation)
    except msgspec.ValidationError:
        raise _refusal(key, described(annotation), given) from None


def _refusal(key: str, wanted: Any, given: Any) -> InputError:
    """Build the error that says which type, range or choices a setting needs."""
    if isinstance(wanted, types.LiteralType):
        return unknown(f"{key} cannot be", given, map(str, wanted.values))
    fitting = {types.IntType: (int,), types.FloatType: (int, float)}.get(type(wanted), ())
    if type(given) in fitting:
        ends = (f"{end:,}" if type(end) is int else f"{end:g}" for end in (wanted.ge, wanted.le))
        return InputError(f"{key} must be from {' to '.join(ends)}, not {given!r}.")
    return InputError(f"{key} must be {_IN_WORDS.get(type(wanted), 'text')}, not {given!r}.")

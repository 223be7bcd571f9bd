"""`Spec`: a study's checked settings, with the kind of each section looked up.

`sections.read_specs` makes them. A section may be a list of *variants*, each with settings of its
own. A study has one `Spec` for each way of choosing a variant from every such section.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxstop.errors import InputError
from jaxstop.sweep.spec.parts.problems import changes_the_task
from jaxstop.sweep.spec.records import Kind, ScoreSettings, Tune
from jaxstop.sweep.spec.values import Range

PLAIN = {"score": Kind(ScoreSettings), "tune": Kind(Tune)}
"""The sections that have no kinds."""


@dataclass
class Spec:
    """A checked spec, with its settings sorted into fixed values, grids and ranges.

    Settings go by names such as "optimizer.steps". Every value is a number or text: a Python object
    goes by a label, and is kept in `objects`.
    """

    source: str
    folder: Path
    """What its paths are relative to."""
    encoding: str | None
    """The text encoding of the spec, and of its table unless that names another."""
    seeds: list[int]
    samples: int | None
    fixed: dict[str, Any] = field(default_factory=dict)
    grids: dict[str, list[Any]] = field(default_factory=dict)
    ranges: dict[str, Range] = field(default_factory=dict)
    defaults: set[str] = field(default_factory=set)
    """The fixed settings that were not given."""
    kinds: dict[str, dict[str, Kind]] = field(default_factory=dict)
    """By section, and then by the value of its `kind`."""
    objects: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By setting: the Python objects for which some of its values stand."""
    digests: dict[str, list[str]] = field(default_factory=dict)
    """By section: the hashes of the user's own source files and objects."""
    padded: tuple[str, ...] = ()
    """The varied counts that are traced too. A run computes the most, and masks what it lacks."""
    variants: dict[str, str] = field(default_factory=dict)
    """The names of its variants, by settings such as "optimizer.variant". They are `fixed` too."""

    @property
    def own_sections(self) -> list[str]:
        """The sections that run a user's code, which includes naming a family of their own."""
        families = (getattr(x.function, "__self__", None) for x in self.kinds["policy"].values())
        named = any(x and not x.__module__.startswith("jaxstop.") for x in families)
        return [name for name in self.kinds if name in self.digests or (named and name == "policy")]

    @property
    def traced(self) -> list[str]:
        """The settings that vary within one compilation: the floats, and any that are `padded`."""
        varied = self.grids | self.ranges
        return [key for key, x in varied.items() if isinstance(x[0], float) or key in self.padded]

    @property
    def first_configuration(self) -> dict[str, Any]:
        """Every setting, with a grid at its first value and a range at its low end."""
        return self.fixed | {key: x[0] for key, x in (self.grids | self.ranges).items()}

    @property
    def problem_record(self) -> Any:
        return self.kinds["problem"][self.fixed["problem.kind"]].record

    @property
    def has_budget(self) -> bool:
        """Whether `optimizer.episodes` decides the steps. A user's function may take it instead."""
        kinds = self.kinds["optimizer"].values()
        is_theirs = any(each.name == "episodes" for kind in kinds for each in kind.further)
        return not is_theirs and "optimizer.episodes" not in self.defaults

    def qualified(self, key: str) -> str:
        """Name a setting so as to tell it from that of another variant, as "policy.width (big)"."""
        variant = self.variants.get(key.partition(".")[0] + ".variant")
        return key if variant is None else f"{key} ({variant})"

    def part(self, section: str, settings: Mapping[str, Any]) -> Any:
        """Build one section's typed record from a configuration's settings."""
        kind = PLAIN.get(section) or self.kinds[section][settings[f"{section}.kind"]]
        values = {}
        for name in kind.settings:
            if (key := f"{section}.{name}") in settings and key not in self.defaults:
                value = settings[key]
                values[name] = self.objects[key].get(value, value) if key in self.objects else value
        return kind.part(values)

    def choosers(self, key: str) -> list[str]:
        """List the varied `kind` and `transform` settings that decide whether this one applies."""
        section = key.partition(".")[0]
        names = ("kind", "transform") if section == "optimizer" else ("kind",)
        return [x for name in names if (x := f"{section}.{name}") in self.grids and x != key]

    def applies(self, key: str, chosen: Mapping[str, Any]) -> bool:
        """Tell whether the `chosen` kind, and its transform, have this setting."""
        section, _, name = key.partition(".")
        if name in ("kind", "variant") or not self.choosers(key):
            return True
        settings = self.fixed | dict(chosen)
        kind = self.kinds[section][settings[f"{section}.kind"]]
        return name in kind.settings and self.part(section, settings).reads(name)

    def changes_the_task(self, key: str) -> bool:
        """Tell whether runs that differ in this setting have scores that cannot be compared."""
        return changes_the_task(key, self.fixed["problem.kind"])

    def ends(self, key: str) -> tuple[Any, Any]:
        """Return the least and the greatest value of a setting."""
        return min(values := self.named_values(key)), max(values)

    def named_values(self, key: str) -> Sequence[Any]:
        """Return the values that the spec names for a setting: one, a list, or a range's ends."""
        if key in self.ranges:
            return self.ranges[key][:2]
        return self.grids.get(key) or [self.fixed[key]]

    def error(self, message: object) -> InputError:
        """Build an `InputError` whose message begins with the spec's name."""
        return InputError(f"{self.source}: {message}")


def spec_of(specs: Sequence[Spec], settings: Mapping[str, Any]) -> Spec:
    """Find the spec that has a configuration's variants."""
    return next(spec for spec in specs if spec.variants.items() <= settings.items())

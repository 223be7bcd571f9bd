"""`Spec`: a study's spec, checked, with the kind of each section looked up.

`read_spec` goes through the document a section at a time, and sorts every setting into a fixed
value, a grid or a range. The kinds come from `parts`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import FieldInfo

from jaxstop._util.importing import Importer
from jaxstop.errors import InputError, unknown
from jaxstop.sweep.spec.fingerprint import file_digest, fingerprint
from jaxstop.sweep.spec.parts import objectives, optimizers, policies, problems
from jaxstop.sweep.spec.parts.own import FUNCTIONS_OWN, label
from jaxstop.sweep.spec.records import Kind, ScoreSettings, Tune, checked
from jaxstop.sweep.spec.toml_file import read_document
from jaxstop.sweep.spec.values import Range, RunCount, grid_or_range, read_seeds, varies

_PARTS: dict[str, Any] = {
    "problem": problems,
    "policy": policies,
    "objective": objectives,
    "optimizer": optimizers,
}
_PLAIN = {"score": Kind(ScoreSettings), "tune": Kind(Tune)}
_AT_THE_TOP = ("seeds", "samples")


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

    @property
    def own_sections(self) -> list[str]:
        """The sections that run a user's code, which includes naming a family of their own."""
        families = (getattr(x.function, "__self__", None) for x in self.kinds["policy"].values())
        named = any(x and not x.__module__.startswith("jaxstop.") for x in families)
        return [name for name in _PARTS if name in self.digests or (named and name == "policy")]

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

    def part(self, section: str, settings: Mapping[str, Any]) -> Any:
        """Build one section's typed record from a configuration's settings."""
        kind = _PLAIN.get(section) or self.kinds[section][settings[f"{section}.kind"]]
        values = {}
        for name in kind.settings:
            if (key := f"{section}.{name}") in settings and key not in self.defaults:
                value = settings[key]
                values[name] = self.objects[key].get(value, value) if key in self.objects else value
        return kind.part(values)

    def applicable(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Return these varied settings, less those that the chosen kinds do not have."""
        return {key: value for key, value in chosen.items() if self.applies(key, chosen)}

    def choosers(self, key: str) -> list[str]:
        """List the varied `kind` and `transform` settings that decide whether this one applies."""
        section = key.partition(".")[0]
        names = ("kind", "transform") if section == "optimizer" else ("kind",)
        return [x for name in names if (x := f"{section}.{name}") in self.grids and x != key]

    def applies(self, key: str, chosen: Mapping[str, Any]) -> bool:
        """Tell whether the `chosen` kind, and its transform, have this setting."""
        section, _, name = key.partition(".")
        if name == "kind" or not self.choosers(key):
            return True
        settings = self.fixed | dict(chosen)
        kind = self.kinds[section][settings[f"{section}.kind"]]
        return name in kind.settings and self.part(section, settings).reads(name)

    def changes_the_task(self, key: str) -> bool:
        """Tell whether runs that differ in this setting have scores that cannot be compared."""
        section, _, name = key.partition(".")
        if section == "problem":
            return name not in self.problem_record.keep_the_task
        return section == "objective"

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


def read_spec(source: Any, encoding: str | None = None) -> Spec:
    """Read and check a TOML file, or a dict of the same shape. It imports a user's own parts."""
    name, folder, document = read_document(source, encoding)
    try:
        for key in document:
            if key not in (valid := [*_PARTS, *_PLAIN, *_AT_THE_TOP]):
                raise unknown("there is no section or top-level key", key, valid)
        samples = checked("samples", RunCount | None, document.get("samples"))
        spec = Spec(name, folder, encoding, read_seeds(document.get("seeds", 1)), samples)
        importer = Importer(folder)
        for section in [*_PARTS, *_PLAIN]:
            _Section(spec, section, importer).read(document.get(section, {}))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error.__cause__
    return spec


class _Section:
    """A reader of one section of a spec's document, which adds its settings to a `Spec`."""

    def __init__(self, spec: Spec, name: str, importer: Importer) -> None:
        self._spec, self._name, self._importer = spec, name, importer
        self._kind_given = True

    def read(self, given: Any) -> None:
        """Check the section's keys, store their values, and fill in the defaults of the rest."""
        name = self._name
        if not isinstance(given, Mapping):
            if name in _PLAIN or varies(given) or isinstance(given, str | int | float):
                raise InputError(f"{name} must be a section, as in [{name}] and then its keys.")
            given = {"target": given}
        if misplaced := [key for key in _AT_THE_TOP if key in given]:
            raise InputError(f"{misplaced[0]} is inside [{name}]. Move it above the first section.")
        given = dict(given)
        kinds = [_PLAIN[name]] if name in _PLAIN else self._kinds(given)
        settings = {key: each for kind in kinds for key, each in kind.settings.items()}
        for key, value in given.items():
            if key == "kind" and name in _PARTS:
                self._put(key, value)
            elif key in settings:
                self._place(settings[key], value, any(key in x.record.fixed for x in kinds))
            else:
                raise self._no_setting(key, settings)
        for key, each in settings.items():
            if key in given or each.default is FUNCTIONS_OWN:
                continue
            if each.required:
                raise InputError(f"[{name}] needs {key}. Add it.")
            self._put(key, each.default)
            self._spec.defaults.add(f"{name}.{key}")

    def _kinds(self, given: dict[str, Any]) -> list[Kind]:
        """Look up the section's kinds. It leaves their names in `given`, and takes `target` out."""
        module, key = _PARTS[self._name], f"{self._name}.kind"
        usual = self._spec.problem_record.usual_policy if module is policies else module.names()[0]
        self._kind_given = "kind" in given or "target" in given
        chosen = given.get("kind", "import" if "target" in given else usual)
        chosen = chosen.tolist() if isinstance(chosen, np.ndarray) else chosen
        listed = (
            list(chosen) if type(chosen) in (list, tuple) and module is not problems else [chosen]
        )
        target = given.pop("target", None) if "import" in listed else None
        others = {name: value for name, value in given.items() if name != "kind"}
        kinds = self._spec.kinds[self._name] = {}

        def look_up(each: Any) -> str:
            if each == "import":
                if target is None:
                    raise InputError(f"[{self._name}] needs target. Add it.")
                shown, found = self._own("target", target)
                self._put("target", shown)
                name, kind = "import", self._own_kind(found, others)
            elif _is_target(each):
                name, found = self._own("kind", each)
                kind = self._own_kind(found, others)
            elif each in module.names():
                name, kind = each, module.named(each, others)
            elif module is optimizers and optimizers.is_transform(each):
                raise InputError(
                    f'{each!r} is a transform of the kind "dga". Write transform = "{each}".'
                )
            else:
                raise unknown(f"{key} cannot be", each, [*module.names(), "import"])
            kinds[name] = kind
            return name

        names = grid_or_range(key, str, listed, look_up)
        given["kind"] = names if listed != [chosen] else names[0]
        return list(kinds.values())

    def _own_kind(self, target: Any, given: Mapping[str, Any]) -> Kind:
        try:
            return _PARTS[self._name].own(target, given)
        except InputError as error:
            raise InputError(f"[{self._name}]: {error}") from error

    def _own(self, key: str, target: Any) -> tuple[str, Any]:
        """Resolve a user's target, and return the name that results give it and the object."""
        if not isinstance(target, str):
            return self._stand_in(key, target), target
        try:
            found, module = self._importer.find(target), target.rpartition(":")[0]
        except InputError as error:
            raise InputError(f"{self._name}.{key}: {error}") from error.__cause__
        self._spec.digests.setdefault(self._name, []).append(
            file_digest(self._importer.module(module))
        )
        return target, found

    def _stand_in(self, key: str, thing: Any) -> str:
        """Store a Python object and its hash, and return the label that stands for it."""
        objects, text = self._spec.objects.setdefault(f"{self._name}.{key}", {}), label(thing)
        if text in objects:
            text = f"{text} {len(objects) + 1}"
        objects[text] = tuple(thing) if isinstance(thing, list) else thing
        self._spec.digests.setdefault(self._name, []).append(fingerprint(thing))
        return text

    def _place(self, setting: FieldInfo, given: Any, fixed: bool) -> None:
        """Check what is given for a setting, and store it as a fixed value, a grid or a range."""
        key = f"{self._name}.{setting.name}"

        def read(value: Any) -> Any:
            if setting.type is not Any:
                return checked(key, setting.type, value)
            return value if isinstance(value, str) else self._stand_in(setting.name, value)

        if fixed or not varies(given):
            self._spec.fixed[key] = read(given)
        else:
            self._put(setting.name, grid_or_range(key, setting.type, given, read))

    def _put(self, name: str, value: Any) -> None:
        """Store a checked value among the spec's grids, ranges or fixed settings, by its type."""
        spec = self._spec
        where: Any = {list: spec.grids, Range: spec.ranges}.get(type(value), spec.fixed)
        where[f"{self._name}.{name}"] = value

    def _no_setting(self, key: str, settings: Mapping[str, Any]) -> InputError:
        """Build the error for an unknown key, suggesting a kind that has it if none was given."""
        if self._name in _PARTS and not self._kind_given:
            module = _PARTS[self._name]
            others = (x for x in module.names() if x not in self._spec.kinds[self._name])
            if fits := [x for x in others if key in module.named(x, {}).settings]:
                return InputError(f'[{self._name}] has {key} but no kind. Add kind = "{fits[0]}".')
        return unknown(
            f"[{self._name}] has no setting",
            key,
            ["kind"] * (self._name in _PARTS) + list(settings),
        )


def _is_target(kind: Any) -> bool:
    """Tell whether a section's `kind` is a user's code: "module:function", or a Python object."""
    return ":" in kind if isinstance(kind, str) else not isinstance(kind, int | float | list | dict)

"""Reading a spec's document into checked `Spec`s.

`read_specs` goes through it a section at a time, and sorts every setting into a fixed value, a grid
or a range. The kinds come from `parts`.
"""

import math
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import FieldInfo

from jaxstop._util.importing import Importer
from jaxstop.errors import InputError, unknown
from jaxstop.sweep.spec.fingerprint import file_digest, fingerprint
from jaxstop.sweep.spec.parts import objectives, optimizers, policies, problems
from jaxstop.sweep.spec.parts.own import FUNCTIONS_OWN, label
from jaxstop.sweep.spec.records import Kind, checked
from jaxstop.sweep.spec.settings import PLAIN, Spec
from jaxstop.sweep.spec.toml_file import read_document
from jaxstop.sweep.spec.values import Range, RunCount, grid_or_range, read_seeds, varies

_PARTS: dict[str, Any] = {
    "problem": problems,
    "policy": policies,
    "objective": objectives,
    "optimizer": optimizers,
}
_AT_THE_TOP = ("seeds", "samples")
_WITH_VARIANTS = ("policy", "objective", "optimizer")
_MOST_SPECS = 200


def read_specs(source: Any, encoding: str | None = None) -> list[Spec]:
    """Read and check a TOML file, or a dict of the same shape. It imports a user's own parts.

    There is a spec for each combination of the variants, and so just one if there are none.
    """
    return specs_of(*read_document(source, encoding), encoding)


def specs_of(
    name: str, folder: Path, document: Mapping[str, Any], encoding: str | None = None
) -> list[Spec]:
    """Check a document that `read_document` has read."""
    check_sections(name, document)
    try:
        samples = checked("samples", RunCount | None, document.get("samples"))
        seeds, importer, specs = read_seeds(document.get("seeds", 1)), Importer(folder), []
        sections = {x: _variants(x, document.get(x, {})) for x in [*_PARTS, *PLAIN]}
        if (count := math.prod(map(len, sections.values()))) > _MOST_SPECS:
            raise InputError(f"its variants combine in {count:,} ways. The limit is {_MOST_SPECS}.")
        for chosen in product(*(each.items() for each in sections.values())):
            specs.append(spec := Spec(name, folder, encoding, seeds, samples))
            for section, (variant, given) in zip(sections, chosen, strict=True):
                _Section(spec, section, importer).read(given, variant)
            _check_budget(spec)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error.__cause__
    return specs


def check_sections(name: str, document: Mapping[str, Any]) -> None:
    """Refuse a document with a section or a top-level key that no spec has."""
    for key in document:
        if key not in (valid := [*_PARTS, *PLAIN, *_AT_THE_TOP]):
            raise unknown(f"{name}: there is no section or top-level key", key, valid)


def _variants(section: str, given: Any) -> dict[str | None, Any]:
    """Name a section's variants, by default after their kinds. A plain section goes by None."""
    if not (type(given) in (list, tuple) and any(isinstance(each, Mapping) for each in given)):
        return {None: given}
    if section not in _WITH_VARIANTS:
        raise InputError(f"{section} cannot have variants. Write [{section}], and list its values.")
    found: dict[str | None, Any] = {}
    for each in given:
        settings = dict(each) if isinstance(each, Mapping) else {"target": each}
        if "variant" in settings:
            name = checked(f"{section}.variant", str, settings.pop("variant"))
            if name in found:
                raise InputError(f"two variants of {section} are called {name!r}. Rename one.")
        else:
            named = (settings.get(key) for key in ("transform", "target", "kind"))
            usual = section if section == "policy" else _PARTS[section].names()[0]
            first = next((x for x in named if x is not None and not varies(x)), usual)
            name = first if isinstance(first, str) else label(first)
            name = f"{name} {len(found) + 1}" if name in found else name
        found[name] = settings
    return found


def _check_budget(spec: Spec) -> None:
    """Refuse both steps and episodes. With episodes, each configuration gets steps of its own."""
    if spec.has_budget:
        if "optimizer.steps" not in spec.defaults:
            raise InputError("optimizer.episodes stands in for steps. Give only one of them.")
        spec.defaults.remove("optimizer.steps")


class _Section:
    """A reader of one section of a spec's document, which adds its settings to a `Spec`."""

    def __init__(self, spec: Spec, name: str, importer: Importer) -> None:
        self._spec, self._name, self._importer = spec, name, importer
        self._kind_given = True

    def read(self, given: Any, variant: str | None) -> None:
        """Read the section, or one variant of it, which any error then names."""
        if variant is None:
            return self._read(given)
        key = f"{self._name}.variant"
        self._spec.variants[key] = self._spec.fixed[key] = variant
        try:
            return self._read(given)
        except InputError as error:
            raise InputError(f"in the variant {variant!r}, {error}") from error.__cause__

    def _read(self, given: Any) -> None:
        """Check the section's keys, store their values, and fill in the defaults of the rest."""
        name = self._name
        if not isinstance(given, Mapping):
            if name in PLAIN or varies(given) or isinstance(given, str | int | float):
                raise InputError(f"{name} must be a section, as in [{name}] and then its keys.")
            given = {"target": given}
        if misplaced := [key for key in _AT_THE_TOP if key in given]:
            raise InputError(f"{misplaced[0]} is inside [{name}]. Move it above the first section.")
        given = dict(given)
        kinds = [PLAIN[name]] if name in PLAIN else self._kinds(given)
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

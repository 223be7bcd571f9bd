"""A study's spec, read from TOML or a dict, and checked."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxstop._files import read_bytes
from jaxstop.errors import InputError
from jaxstop.io.text import decoded
from jaxstop.sweep.settings import BIN_RANGE, KINDS, PLAIN, REQUIRED, USUAL_POLICY, Setting

MOST_RUNS = 1_000_000
_MOST_BYTES = 10_000_000
_TYPES = {bool: "true or false", str: "text", list: "a list of names", dict: "a table of names"}


class Range(NamedTuple):
    """To draw from: whole numbers if its ends are."""

    low: Any
    high: Any
    log: bool

    def at(self, shares: np.ndarray) -> np.ndarray:
        """The values that lie these shares of the way along it."""
        whole = isinstance(self.low, int)
        low, high = (self.low - 0.5, self.high + 0.5) if whole else (self.low, self.high)
        values = low * (high / low) ** shares if self.log else low + (high - low) * shares
        return (values.round().astype(int) if whole else values).clip(self.low, self.high)


class Spec(NamedTuple):
    """Settings go by names such as "optimizer.steps"."""

    source: str
    folder: Path
    """What its paths are relative to."""
    fixed: dict[str, Any]
    grids: dict[str, list[Any]]
    ranges: dict[str, Range]
    seeds: list[int]
    samples: int | None

    @property
    def traced(self) -> list[str]:
        """The settings that vary within one compilation."""
        varied = self.grids | self.ranges
        return [key for key, values in varied.items() if isinstance(values[0], float)]

    def changes_the_task(self, key: str) -> bool:
        """Whether runs that differ in this setting have objectives that cannot be compared."""
        if self.fixed["problem.kind"] == "cascade" and key in ("problem.score", "problem.images"):
            return False
        return key.startswith(("problem.", "objective."))

    def extent(self, key: str, default: float) -> tuple[float, float]:
        """The least and the most that a number can be."""
        if key in self.ranges:
            return self.ranges[key].low, self.ranges[key].high
        values = self.grids.get(key, [self.fixed.get(key)])
        return (default, default) if values == [None] else (min(values), max(values))

    def error(self, message: object) -> InputError:
        return InputError(f"{self.source}: {message}")


def read_spec(source: Any) -> Spec:
    """From the path of a TOML file, or from a dict of the same shape."""
    if isinstance(source, Mapping):
        name, folder, document = "The spec", Path(), source
    elif isinstance(source, str | os.PathLike):
        name, folder = str(source), Path(source).parent
        with decoded(name, read_bytes(source, _MOST_BYTES)) as file:
            text = file.read()
        try:
            document = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a"))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{name} is not valid TOML: {error}. Mend that line.") from None
    else:
        raise InputError(f"Give the spec as a path or a dict, not a {type(source).__name__}.")
    try:
        return _parse(name, folder, document)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def unknown(what: str, given: Any, valid: Iterable[str]) -> InputError:
    valid = list(valid)
    near = get_close_matches(str(given).lower(), valid, n=1, cutoff=0.5)
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(valid) or 'none'}."
    return InputError(f"{what} {given!r}. {hint}")


def _parse(name: str, folder: Path, document: Mapping[str, Any]) -> Spec:
    for key in document:
        if key not in (valid := [*KINDS, *PLAIN, "seeds", "samples"]):
            raise unknown("there is no section or top-level key", key, valid)
    samples = (
        _value("samples", Setting(int, least=1, most=MOST_RUNS), document["samples"])
        if "samples" in document
        else None
    )
    spec = Spec(name, folder, {}, {}, {}, _seeds(document.get("seeds", 1)), samples)
    for section in [*KINDS, *PLAIN]:
        given = document.get(section, {})
        if not isinstance(given, Mapping):
            raise InputError(f"{section} must be a section, as in [{section}] and then its keys.")
        settings = PLAIN.get(section) or _settings(section, given, spec)
        for key, value in given.items():
            if key in ("seeds", "samples") and key not in settings:
                raise InputError(f"{key} is inside [{section}]. Move it above the first section.")
            if key not in settings:
                raise unknown(f"[{section}] has no setting", key, settings)
            _place(spec, f"{section}.{key}", settings[key], value)
        for key in [key for key in settings if key not in given]:
            if settings[key].default is REQUIRED:
                raise InputError(f"[{section}] needs {key}. Add it.")
            spec.fixed[f"{section}.{key}"] = settings[key].default
    _check_together(spec)
    return spec


def _check_together(spec: Spec) -> None:
    problem = spec.fixed["problem.kind"]
    low, high = BIN_RANGE[problem]
    if spec.extent("policy.low", low)[1] >= spec.extent("policy.high", high)[0]:
        raise InputError("policy.low must stay below policy.high.")
    if (elites := spec.extent("optimizer.elites", 0)[1]) > spec.extent("optimizer.population", 0)[
        0
    ]:
        raise InputError(f"optimizer.elites is {elites}, which is more than optimizer.population.")
    for kind in spec.grids.get("policy.kind") or [spec.fixed["policy.kind"]]:
        if problem != "import" and (problem == "cascade") != (kind in ("band", "reject_only")):
            raise InputError(
                f"the policy {kind!r} does not suit the problem {problem!r}. A cascade takes band "
                "or reject_only, which also pick the answer, and no other problem does."
            )


def _settings(section: str, given: Mapping[str, Any], spec: Spec) -> dict[str, Setting]:
    """Those of the section's kind, or of any of its kinds if they are a grid."""
    kinds = KINDS[section]
    usual = USUAL_POLICY[spec.fixed["problem.kind"]] if section == "policy" else next(iter(kinds))
    kind = Setting(str, usual, choices=tuple(kinds), varies=section != "problem")
    chosen = given.get("kind", usual)
    if "kind" not in given:
        for key in given:
            if key not in kinds[usual] and (fits := [k for k in kinds if key in kinds[k]]):
                raise InputError(f'[{section}] has {key} but no kind. Add kind = "{fits[0]}".')
    settings = {"kind": kind}
    for each in chosen if isinstance(chosen, list) and kind.varies else [chosen]:
        settings |= kinds[_value(f"{section}.kind", kind, each)]
    if chosen == "import":  # the rest are the user's own arguments
        arguments = {
            key: _like(value) for key, value in given.items() if key not in ("seeds", "samples")
        }
        settings = arguments | settings
    return settings


def _like(given: Any) -> Setting:
    values = [given.get("low"), given.get("high")] if isinstance(given, Mapping) else given
    types = {type(value) for value in (values if isinstance(values, list) else [values])}
    return Setting(next((t for t in (str, bool, float, int) if t in types), float), least=-1e30)


def _place(spec: Spec, key: str, setting: Setting, given: Any) -> None:
    if not setting.varies or not isinstance(given, list | tuple | range | np.ndarray | Mapping):
        spec.fixed[key] = _value(key, setting, given)
    elif not isinstance(given, Mapping):
        if not 0 < len(given) <= MOST_RUNS:
            raise InputError(f"{key} is a grid of {len(given):,} values. Give 1 to {MOST_RUNS:,}.")
        spec.grids[key] = _distinct(key, [_value(key, setting, value) for value in given])
    elif "points" not in given:
        spec.ranges[key] = _range(key, setting, given)
    else:
        low, high, log = _range(key, setting, given)
        points = _value(f"{key}.points", Setting(int, least=2, most=MOST_RUNS), given["points"])
        values = (np.geomspace if log else np.linspace)(low, high, points)
        tidy = [round(v) if setting.type is int else float(f"{v:.6g}") for v in values.tolist()]
        spec.grids[key] = list(dict.fromkeys(tidy))


def _range(key: str, setting: Setting, given: Mapping[str, Any]) -> Range:
    if setting.type not in (int, float):
        raise InputError(f"{key} is not a number, so it has no range. List its values.")
    for part in given:
        if part not in (parts := ["low", "high", "log", "points"]):
            raise unknown(f"the range of {key} has no part", part, parts)
    if not {"low", "high"} <= set(given):
        raise InputError(f"the range of {key} needs both low and high.")
    low, high = (_value(f"{key}.{end}", setting, given[end]) for end in ("low", "high"))
    log = _value(f"{key}.log", Setting(bool), given.get("log", False))
    if low >= high:
        raise InputError(f"the range of {key} runs from {low:g} to {high:g}. Make low the smaller.")
    if log and low <= 0:
        raise InputError(f"the range of {key} is on a log scale, so low must be above 0.")
    return Range(low, high, log)


def _value(key: str, setting: Setting, given: Any) -> Any:
    given = given.item() if isinstance(given, np.generic) else given
    given = os.fspath(given) if isinstance(given, os.PathLike) else given
    kind = setting.type
    if kind is object:  # a feature, by name or by number
        kind = str if isinstance(given, str) else int
    if kind in (int, float):
        if isinstance(given, bool) or not isinstance(given, Integral if kind is int else Real):
            raise InputError(f"{key} must be a {'whole ' * (kind is int)}number, not {given!r}.")
        number: Any = given
        if not setting.least <= number <= setting.most:
            span = (
                f"{setting.least:,} to {setting.most:,}"
                if setting.most < 1e30
                else f"{setting.least:g} to 1e30"
            )
            raise InputError(f"{key} must be from {span}, not {given!r}.")
        return kind(number)
    inner = given.values() if isinstance(given, dict) else given if isinstance(given, list) else ()
    if not isinstance(given, kind) or not all(isinstance(each, str) for each in inner):
        raise InputError(f"{key} must be {_TYPES[kind]}, not {given!r}.")
    if setting.choices and given not in setting.choices:
        raise unknown(f"{key} cannot be", given, setting.choices)
    return given


def _seeds(given: Any) -> list[int]:
    if not isinstance(given, list | tuple | range):
        return list(range(_value("seeds", Setting(int, least=1, most=MOST_RUNS), given)))
    if len(given) == 0:
        raise InputError("seeds is empty. Give a count, or a list of seeds.")
    return _distinct(
        "seeds", [_value("a seed", Setting(int, most=2**31 - 1), seed) for seed in given]
    )


def _distinct(key: str, values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise InputError(f"{key} lists a value twice. Remove one.")
    return values

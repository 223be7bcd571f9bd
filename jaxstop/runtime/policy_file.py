"""Save and load the policy file, which is versioned JSON.

`docs/formats.md` describes it, and `router_file` writes a router's part. Loading runs no code: a
family is stored by its registered name and its settings.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, cast

from jaxstop._util.node import init_arguments, stored_fields
from jaxstop.errors import InputError, require_number
from jaxstop.policies import Policy
from jaxstop.policies.registry import check_name_is_its_own, families, family_named, name_of
from jaxstop.runtime.evidence import Evidence
from jaxstop.runtime.router import Router
from jaxstop.runtime.router_file import build_forks, describe_forks
from jaxstop.runtime.scaling import Curve
from jaxstop.runtime.stopping import FittedPolicy
from jaxstop.storage.documents import DocumentFormat, Unsuitable
from jaxstop.storage.files import PathLike, write_atomically
from jaxstop.storage.trees import as_lists, read_arrays
from jaxstop.storage.values import pack, unpack

_FORMAT = DocumentFormat("jaxstop-policy", 5, "a policy file", "`jaxstop fit`", 100_000_000)
_NOT_STORED = {"not_stored": True}

logger = logging.getLogger(__name__)


def save_policy(fitted: FittedPolicy | Router, path: PathLike) -> None:
    """Write a policy file atomically. What `load_policy` would refuse is not written.

    Args:
        fitted: Of any family, or a router. A setting that is not data, such as a function, is left
            out with a warning, and must be given to `load_policy`.
        path: Where to write it.
    """
    content, left_out = encode_policy(fitted)
    write_atomically(path, content)
    if left_out:
        logger.warning(
            "%s cannot hold the setting %s. Give it again, in load_policy's `settings`.",
            path,
            " or ".join(left_out),
        )


def load_policy(
    path: PathLike, *, settings: Mapping[str, Any] | None = None, encoding: str | None = None
) -> FittedPolicy | Router:
    """Read a policy file of any version. It runs no code, so define your own family first.

    Args:
        path: The file.
        settings: By name, any that the file could not hold.
        encoding: For a file that an editor has saved in neither UTF-8 nor UTF-16.

    Returns:
        The `FittedPolicy` or `Router`, ready to run.
    """
    return _FORMAT.read(path, partial(_from_document, settings or {}), encoding)


def decode_policy(content: str, settings: Mapping[str, Any]) -> FittedPolicy | Router:
    """Build a policy from the text that `encode_policy` gave, and the settings that it left out."""
    return _from_document(settings, json.loads(content))


def encode_policy(fitted: FittedPolicy | Router) -> tuple[bytes, dict[str, Any]]:
    """Encode a policy as the bytes of its file, and check that they load again.

    It also returns the family's settings that a file cannot hold, such as functions, by name.
    """
    left_out: dict[str, Any] = {}
    shared = {
        "categories": dict(fitted.categories),
        "goal": dict(fitted.goal),
        "evidence": dict(fitted.evidence),
    }
    if isinstance(fitted, Router):
        document = {"stages": fitted.stages, "forks": describe_forks(fitted.forks), **shared}
        _from_document({}, json.loads(content := _FORMAT.encode(document, indent=2)))
        return content, left_out
    document = {
        "features": fitted.features,
        "stage_and_cost": fitted.stage_and_cost,
        "history": fitted.history,
        "stages": fitted.stages,
        "waves": fitted.waves,
        "compare": fitted.compare,
        **_describe(fitted.policy, left_out),
        "params": as_lists(fitted.params),
        "scaling": [vars(curve) for curve in fitted.scaling],
        **shared,
    }
    content = _FORMAT.encode(document, indent=2)
    try:
        again = cast(FittedPolicy, _from_document(left_out, json.loads(content)))
        if _data_in(again.policy) != _data_in(fitted.policy):
            raise TypeError("its attributes come out differently")
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{type(fitted.policy).__name__} cannot be made again from its fields and parameters "
            f"({error!r}). Make it a dataclass, whose prior has the parameters' shapes."
        ) from error
    return content, left_out


@contextmanager
def reading_evidence() -> Iterator[None]:
    """Turn an error from reading a damaged goal or evidence into an `InputError`.

    Loading checks only the parts that a run needs, so the rest is checked as it is used.
    """
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"The policy's goal or evidence is damaged ({error!r}). Give a file that `jaxstop fit` "
            "wrote."
        ) from error


def _data_in(policy: Policy) -> dict[str, Any]:
    """Return those attributes of a policy that a file can hold, by name and as it holds them."""
    data = {}
    for name, value in vars(policy).items():
        with suppress(TypeError):
            data[name] = _packed(value)
    return data


def _packed(value: Any) -> Any:
    """Convert a policy's setting to the form that its file holds. A 0-d array becomes a number."""
    return pack(value.item() if getattr(value, "shape", None) == () else value)


def _describe(policy: Policy, left_out: dict[str, Any]) -> dict[str, Any]:
    """Return a family's name and settings for the file, adding to `left_out` any that are code."""
    check_name_is_its_own(type(policy))
    arguments, settings = init_arguments(type(policy)), {}
    for name, value in stored_fields(policy).items():
        if name not in arguments:
            continue
        if isinstance(value, Policy):
            settings[name] = _describe(value, left_out)
            continue
        try:
            settings[name] = _packed(value)
        except TypeError:
            if value is not arguments[name].default:
                settings[name], left_out[name] = _NOT_STORED, value
    return {"family": name_of(type(policy)), "settings": settings}


def _build(described: dict[str, Any], given: Mapping[str, Any]) -> Policy:
    """Rebuild a `Policy` from the family name and the settings in its file.

    `given` supplies the settings that the file could not hold, such as functions.
    """
    if (family := family_named(described["family"])) is None:
        raise Unsuitable(
            f"holds the family {described['family']!r:.80}, but the family must be one that this "
            f"program has defined: {', '.join(families())}. Import its module first. A command "
            "takes that as --import."
        )
    settings = {}
    for name, stored in dict(described["settings"]).items():
        if stored != _NOT_STORED:
            nested = isinstance(stored, dict) and "family" in stored
            settings[name] = _build(stored, given) if nested else unpack(stored)
        elif name in given:
            settings[name] = given[name]
        else:
            raise Unsuitable(
                f"could not hold the setting {name!r}. Open it in Python, and give that in "
                "load_policy's `settings`."
            )
    return family(**settings)


def _from_document(given: Mapping[str, Any], document: dict[str, Any]) -> FittedPolicy | Router:
    """Build the policy or router that a parsed policy file of any version describes."""
    stages, version = document["stages"], document["version"]
    goal, evidence = dict(document["goal"]), cast(Evidence, dict(document["evidence"]))
    json.dumps([goal, evidence], allow_nan=False)
    require_number("overhead", goal.get("overhead", 0))
    labelled = dict(document["categories"]) if version > 3 else {}
    categories = {name: _names("A category", labels) for name, labels in labelled.items()}
    if "forks" in document:
        return Router(build_forks(document["forks"]), stages, goal, evidence, categories)
    features, policy = _names("features", document["features"]), _build(document, given)
    return FittedPolicy(
        policy,
        read_arrays("params", document["params"], policy.prior().mean),
        features,
        stages,
        goal,
        evidence,
        tuple(Curve(**curve) for curve in document["scaling"]) if version > 1 else (),
        stage_and_cost=bool(document["stage_and_cost"]) if version > 2 else True,
        history=document["history"] if version > 3 else 0,
        categories=categories,
        waves=tuple(document["waves"]) if version > 4 else (),
        compare=document["compare"] if version > 4 else "text",
    )


def _names(what: str, stored: Any) -> tuple[str, ...]:
    """Return a stored list of strings as a tuple, or raise an `InputError` about `what`."""
    if not (isinstance(stored, list) and all(isinstance(name, str) for name in stored)):
        raise InputError(f"{what} must be a list of names.")
    return tuple(stored)

"""The policy file: versioned JSON, described in `docs/formats.md`. Loading it runs no code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jaxstop._documents import DocumentFormat, read_arrays
from jaxstop._files import PathLike, write_atomically
from jaxstop.errors import InputError, require_number
from jaxstop.policies import MLP, Band, Logistic, Policy, RejectOnly, SigmoidGrid, Threshold
from jaxstop.runtime.executor import FittedPolicy
from jaxstop.runtime.scaling import Curve

_FORMAT = DocumentFormat("jaxstop-policy", 2, "a policy file", "`jaxstop fit`", 100_000_000)
_FAMILIES: dict[str, type[Policy]] = {
    "threshold": Threshold,
    "logistic": Logistic,
    "mlp": MLP,
    "grid": SigmoidGrid,
    "band": Band,
    "reject_only": RejectOnly,
}


def family_name(fitted: FittedPolicy) -> str:
    names = {family: name for name, family in _FAMILIES.items()}
    if type(fitted.policy) not in names:
        known = ", ".join(family.__name__ for family in names)
        raise InputError(f"A policy file holds one of {known}, not {type(fitted.policy).__name__}.")
    return names[type(fitted.policy)]


def save_policy(fitted: FittedPolicy, path: PathLike) -> None:
    """Write the policy atomically. What `load_policy` would refuse is not written."""
    document = {
        "features": fitted.features,
        "stages": fitted.stages,
        "family": family_name(fitted),
        "settings": vars(fitted.policy),
        "params": fitted.params,
        "scaling": [vars(curve) for curve in fitted.scaling],
        "goal": dict(fitted.goal),
        "evidence": dict(fitted.evidence),
    }
    content = _FORMAT.encode(document, indent=2)
    _from_document(json.loads(content))
    write_atomically(path, content)


def load_policy(path: PathLike) -> FittedPolicy:
    """Read a policy file."""
    return _FORMAT.read(path, _from_document)


@contextmanager
def reading_evidence() -> Iterator[None]:
    """No decision depends on the goal or the evidence, so they are checked as they are used."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"The policy's goal or evidence is damaged ({error!r}). Give a file that `jaxstop fit` "
            "wrote."
        ) from error


def _from_document(document: dict[str, Any]) -> FittedPolicy:
    features, stages = document["features"], document["stages"]
    if not (isinstance(features, list) and all(isinstance(name, str) for name in features)):
        raise InputError("features must be a list of names.")
    if document["family"] not in _FAMILIES:
        raise InputError(f"family must be one of {', '.join(_FAMILIES)}.")
    policy = _FAMILIES[document["family"]](**document["settings"])
    goal, evidence = dict(document["goal"]), dict(document["evidence"])
    json.dumps([goal, evidence], allow_nan=False)
    require_number("overhead", goal.get("overhead", 0))
    params = read_arrays("params", document["params"], policy.prior().mean)
    scaling = [Curve(**curve) for curve in document["scaling"]] if document["version"] > 1 else []
    return FittedPolicy(policy, params, tuple(features), stages, goal, evidence, tuple(scaling))

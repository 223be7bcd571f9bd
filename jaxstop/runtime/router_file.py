"""Convert a router's decision nodes to and from their form in the policy file.

`policy_file` and `export` call this. Every shape is checked on the way in.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxstop.errors import InputError, require_count
from jaxstop.policies.basis import Basis
from jaxstop.runtime.forks import Fork, Reading, Route
from jaxstop.runtime.scaling import Curve
from jaxstop.storage.trees import as_lists, read_arrays


def describe_forks(forks: Mapping[Route, Fork]) -> list[dict[str, Any]]:
    """Convert a router's decision nodes to a list of dicts that JSON can hold."""
    return [
        {
            "route": list(route),
            "actions": list(fork.actions),
            "readings": list(map(list, fork.readings)),
            "scaling": [vars(curve) for curve in fork.scaling],
            "basis": None if fork.basis is None else as_lists(fork.basis._asdict()),
            "weights": as_lists(fork.weights),
            "bias": as_lists(fork.bias),
        }
        for route, fork in forks.items()
    ]


def build_forks(described: list[dict[str, Any]]) -> dict[Route, Fork]:
    """Rebuild a router's decision nodes, by route, from what `describe_forks` gave."""
    return {tuple(each["route"]): _fork(each) for each in described}


def _fork(stored: dict[str, Any]) -> Fork:
    """Check one stored decision node, and build its `Fork`."""
    actions, readings = tuple(stored["actions"]), tuple(Reading(*x) for x in stored["readings"])
    if not all(
        isinstance(name, str) and (name == "answer") == bool(earlier)
        for _, name, earlier in readings
    ):
        raise InputError("A reading is a stage, a name and, for an answer, an earlier stage.")
    if stored["basis"] is None:
        if len(actions) != len(readings) + 1 or len(readings) > 1:
            raise InputError("A fork with no basis has one action, or a threshold and two.")
        weights, bias = (
            read_arrays(x, stored[x], np.zeros(len(readings))) for x in ("weights", "bias")
        )
        return Fork(actions, readings, tuple(weights.tolist()), tuple(bias.tolist()))

    scaling = tuple(Curve(**curve) for curve in stored["scaling"])
    if len(scaling) != len(readings) or any(curve.missing is None for curve in scaling):
        raise InputError("A fork needs a whole curve for each reading.")
    basis = _basis(stored["basis"], len(readings))
    terms = len(basis.terms(np.zeros(len(readings))))
    weights = read_arrays("weights", stored["weights"], np.zeros((len(actions), terms)))
    bias = read_arrays("bias", stored["bias"], np.zeros(len(actions)))
    return Fork(actions, readings, weights, bias, scaling, basis)


def _basis(stored: dict[str, Any], inputs: int) -> Basis:
    """Check a stored regression basis over so many `inputs`, and build its `Basis`."""
    levels, bends, waves = (len(stored[x]) for x in ("level_columns", "bend_columns", "phases"))
    for column in (*stored["level_columns"], *stored["bend_columns"]):
        require_count("A column", column, least=0, most=inputs - 1)
    shapes = {
        "levels": levels,
        "bends": bends,
        "frequencies": (waves, inputs + levels),
        "phases": waves,
    }
    return Basis(
        **{name: np.array(stored[name], int) for name in ("level_columns", "bend_columns")},
        **{
            name: read_arrays(name, stored[name], np.zeros(shape)) for name, shape in shapes.items()
        },
    )

"""Check padded arrays of [instances, stages], and flatten them for `Traces.from_arrays`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop._util.floats import as_array, as_floats
from jaxstop.errors import InputError
from jaxstop.traces.classes import class_fields


def without_padding(
    features: ArrayLike,
    reward: ArrayLike,
    given_costs: Mapping[str, ArrayLike],
    lengths: ArrayLike | None,
    feature_names: Sequence[str] | None,
) -> tuple[NDArray[np.bool_], dict[str, Any]]:
    """Mark the stages that were logged, and give the fields of `Traces` that hold their numbers."""
    features = as_floats("features", features, lenient=True)
    reward = as_floats("reward", reward, lenient=True)
    shape = features.shape[:2]
    if not (features.ndim in (2, 3) and reward.shape[:2] == shape):
        raise InputError(
            "features and reward must both start with the axes [instances, stages], "
            f"not {features.shape} and {reward.shape}."
        )
    costs = {name: as_floats(name, x, lenient=True) for name, x in given_costs.items()}
    for name, values in costs.items():
        if values.shape not in ((), shape[1:], shape):
            raise InputError(f"{name} must have shape {shape} or {shape[1:]}, not {values.shape}.")
    counts = np.full(shape[0], shape[1]) if lengths is None else as_array(lengths)
    if counts.shape != shape[:1] or counts.dtype.kind not in "iu" or (counts > shape[1]).any():
        raise InputError(f"lengths must be {shape[0]} whole numbers, at most {shape[1]}.")
    features = np.atleast_3d(features)
    if feature_names is None:
        feature_names = [f"feature_{index}" for index in range(features.shape[2])]
    if len(set(feature_names)) < len(feature_names):
        raise InputError(f"feature_names must all differ, not {feature_names}.")
    logged = np.arange(shape[1]) < counts[:, None]
    return logged, {
        "features": features[logged],
        "reward": reward[logged],
        "lengths": counts.astype(np.intp),
        "feature_names": tuple(feature_names),
        **{name: np.broadcast_to(values, shape)[logged] for name, values in costs.items()},
    }


def padded_classes(
    answers: ArrayLike | None, truths: ArrayLike | None, logged: NDArray[np.bool_]
) -> dict[str, Any]:
    """Number the padded `answers` of the stages that were `logged`, and any `truths`."""
    if answers is None:
        if truths is not None:
            raise InputError("truths are compared with answers. Give those too.")
        return {}
    require_shape("answers", answers := as_array(answers), logged.shape)
    if truths is not None:
        require_shape("truths", truths := as_array(truths), logged.shape[:1])
    return class_fields(answers[logged].tolist(), [] if truths is None else truths.tolist())


def require_shape(name: str, values: np.ndarray, shape: tuple[int, ...]) -> None:
    """Raise an `InputError` unless the array called `name` has this shape."""
    if values.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {values.shape}.")

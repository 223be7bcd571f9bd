"""Features of a classifier's probabilities, stage after stage."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxstop.errors import InputError
from jaxstop.floats import as_float, as_python


class Prediction(NamedTuple):
    """The likeliest class, and for how many stages in a row. Either may be an array."""

    answer: Any = -1
    run_length: Any = 0


def probability_features(
    before: Prediction, probabilities: Any
) -> tuple[Prediction, dict[str, Any]]:
    """The features of one instance's probabilities, or of an array of [instances, classes]."""
    # An array's fixed costs pass those of a short list.
    whole = is_numpy(probabilities) and (probabilities.ndim > 1 or probabilities.size > 64)
    answer, first, second, entropy, log = (_of_array if whole else _of_list)(probabilities)
    agrees = (answer == before.answer) * 1
    now = Prediction(answer, agrees * before.run_length + 1)
    return now, {
        "confidence": first,
        "margin": first - second,
        "log_odds": log(first) - log(second + 1e-300),
        "entropy": entropy,
        "agree_prev": agrees,
        "run_length": now.run_length,
    }


def is_numpy(array: Any) -> bool:
    """Only NumPy's plain arrays are sure to compute in float64, and to hide no entry."""
    return type(array).__name__ == "ndarray"


def _of_list(probabilities: Any) -> tuple[Any, ...]:
    try:
        values = [x if type(x) is float else as_float(x) for x in as_python(probabilities)]
        ordered = sorted(values)
        valid = len(values) > 1 and ordered[0] >= 0 and abs(sum(values) - 1) < 0.02
    except (TypeError, ValueError):
        valid = False
    if not valid or isinstance(probabilities, Mapping):
        raise _not_probabilities(probabilities)
    entropy = -sum([value * math.log(value) for value in values if value])
    return values.index(ordered[-1]), ordered[-1], ordered[-2], entropy, math.log


def _of_array(probabilities: Any) -> tuple[Any, ...]:
    xp = probabilities.__array_namespace__()
    values = xp.asarray(probabilities, dtype=float)
    valid = (values.min(axis=-1, initial=0) >= 0) & (abs(values.sum(axis=-1) - 1) < 0.02)
    if values.shape[-1] < 2 or not valid.all():
        raise _not_probabilities(values.reshape(valid.size, -1)[valid.argmin()])
    ordered = xp.sort(values, axis=-1)
    entropy = -(values * xp.log(values + 1e-300)).sum(axis=-1)
    return values.argmax(axis=-1), ordered[..., -1], ordered[..., -2], entropy, xp.log


def _not_probabilities(given: Any) -> InputError:
    return InputError(
        f"These are not probabilities: {str(given)[:80]}. List one for each class, none negative "
        "and summing to 1. Put logits through a softmax, and write a lone p as [1 - p, p]."
    )

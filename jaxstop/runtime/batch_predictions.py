"""Compute answers and features from a batch's probabilities, logits or log-probabilities.

`Batch` calls this. It builds on `features.probabilities`, and uses whole arrays where it can.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxstop._util.floats import as_floats
from jaxstop.errors import InputError
from jaxstop.features.probabilities import TO_PROBABILITIES, Prediction, probability_features
from jaxstop.runtime.batch_columns import Columns


def predictions(
    before: Prediction, given: str, outputs: Any, size: int
) -> tuple[Prediction, dict[str, Any]]:
    """Compute a batch's predicted classes and confidence features from one stage's `outputs`.

    `given` says what the outputs are, such as "logits" or "logprobs". `before` holds the previous
    stage's predictions for the same `size` instances.
    """
    try:
        values = as_floats(given, outputs)
    except InputError:
        if not isinstance(outputs, Sequence) or isinstance(outputs, str):
            raise
        return _one_by_one(before, given, outputs, size)  # by label, or of different lengths
    if values.ndim != 2 or len(values) != size:
        raise Columns(size).wrong_size(given, values.shape)
    if given == "logits":
        if not np.isfinite(highest := values.max(axis=1, keepdims=True, initial=-np.inf)).all():
            raise InputError("These are not logits. List a number for each class.")
        values = np.exp(values - highest)
        values /= values.sum(axis=1, keepdims=True)
    elif given == "logprobs":
        if not np.allclose(np.exp(values.clip(max=1)).sum(axis=1), 1):  # some are not listed
            return _one_by_one(before, given, values, size)
        values = np.exp(values)
    return probability_features(before, values)


def _one_by_one(
    before: Prediction, given: str, outputs: Any, size: int
) -> tuple[Prediction, dict[str, Any]]:
    """Compute a batch's predicted classes and confidence features, one instance at a time.

    This is for outputs that are not one full array, such as dicts by label or rows of unequal
    length.
    """
    if len(outputs) != size:
        raise Columns(size).wrong_size(given, (len(outputs),))
    earlier = map(Prediction, *(np.broadcast_to(each, size).tolist() for each in before))
    steps = list(map(probability_features, earlier, map(TO_PROBABILITIES[given], outputs)))
    answers = np.fromiter((now.answer for now, _ in steps), object, size)
    features = {name: np.array([each[name] for _, each in steps]) for name in steps[0][1]}
    return Prediction(answers, features["run_length"]), features

"""Early exits and model cascades."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxstop.errors import InputError
from jaxstop.features.probabilities import Prediction, probability_features
from jaxstop.floats import as_array, as_floats
from jaxstop.traces import Traces

logger = logging.getLogger(__name__)


def traces_from_probabilities(
    probabilities: ArrayLike | Sequence[ArrayLike],
    labels: ArrayLike | None,
    cost: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    cumulative_cost: bool = False,
) -> Traces:
    """Traces of a cascade or an early-exit model, from its class probabilities.

    Args:
        probabilities: [instances, stages, classes], or a list with [instances, classes] for each
            stage.
        labels: Column numbers, or members of `classes`. With None, the last stage's answer stands
            for the right one.
        cost: Each stage's own: one number, [stages] or [instances, stages].
        classes: The names of the columns.
        groups: One for each instance. Those that share one stay on one side of any split.
        cumulative_cost: Whether each cost is the total so far, as early-exit code reports FLOPs.

    Returns:
        Traces whose reward is 1 where the likeliest class is the label.
    """
    labels = None if labels is None else as_array(labels)
    stages = _by_stage(probabilities, labels)
    prediction, answers, columns = Prediction(), [], []
    for number, stage in enumerate(stages, start=1):
        try:
            prediction, features = probability_features(prediction, stage)
        except InputError as error:
            raise InputError(f"Stage {number}: {error}") from None
        answers.append(prediction.answer)
        columns.append(np.column_stack(list(features.values())))
    right = answers[-1] if labels is None else _class_numbers(labels, classes, stages[0].shape[1])
    return Traces.from_arrays(
        np.stack(columns, axis=1),
        cost,
        np.transpose(answers) == right[:, None],
        groups=groups,
        feature_names=list(features),
        cumulative_cost=cumulative_cost,
    )


def _by_stage(probabilities: Any, labels: ArrayLike | None) -> np.ndarray:
    """[stages, instances, classes]"""
    layout = "an array of [instances, stages, classes], or a list with [instances, classes] a stage"
    try:
        stages = as_floats("probabilities", probabilities)
    except InputError:
        raise InputError(f"probabilities must be numbers, all of one shape: {layout}.") from None
    if stages.ndim != 3 or 0 in stages.shape:
        raise InputError(f"probabilities must be {layout}, not of shape {stages.shape}.")
    if not isinstance(probabilities, Sequence):
        stages = stages.swapaxes(0, 1)
    if labels is None and len(stages) > stages.shape[1]:
        logger.warning("Read as %d stages of %d instances. It takes %s.", *stages.shape[:2], layout)
    if labels is not None and np.shape(labels) != stages.shape[1:2]:
        raise InputError(
            f"labels has shape {np.shape(labels)}, but probabilities has {stages.shape[1]} "
            f"instances and {len(stages)} stages. Give a label for each instance, and {layout}."
        )
    return stages


def _class_numbers(labels: ArrayLike, classes: ArrayLike | None, count: int) -> np.ndarray:
    names = list(range(count)) if classes is None else as_array(classes).tolist()
    numbers = {name: number for number, name in enumerate(names)}
    if not len(names) == len(numbers) == count:
        raise InputError(f"classes must be {count} different names, one for each probability.")
    try:
        return np.array([numbers[label] for label in np.asarray(labels).tolist()])
    except KeyError as error:
        raise InputError(
            f"The label {error} is not among the classes {str(names)[:80]}. Give labels that are, "
            "or name the columns with `classes`."
        ) from None

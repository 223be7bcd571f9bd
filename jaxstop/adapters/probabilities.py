"""Make traces from the class probabilities of an early-exit model or a cascade of models.

The features come from `features.probabilities`, which live runs use too. So a policy that is fitted
on these traces can be given raw probabilities in service.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy  # which loads `special` on first use, and so not for a sweep
from numpy.typing import ArrayLike

from jaxstop._util.floats import as_array, as_floats
from jaxstop.errors import InputError, as_list, unknown
from jaxstop.features.labels import label_of
from jaxstop.features.probabilities import (
    TO_PROBABILITIES,
    Prediction,
    by_label,
    probability_features,
)
from jaxstop.traces.classes import class_label
from jaxstop.traces.table import Traces

logger = logging.getLogger(__name__)


def traces_from_probabilities(
    probabilities: ArrayLike | Sequence[ArrayLike],
    labels: ArrayLike | None,
    cost: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    cumulative_cost: bool = False,
    given: str = "probabilities",
) -> Traces:
    """Make the traces of a cascade or an early-exit model from its class probabilities.

    Args:
        probabilities: [instances, stages, classes], or a list with [instances, classes] for each
            stage. In a list, instances may have different numbers of classes, or dicts by label.
        labels: Column numbers, or members of `classes`. With None, the last stage's answer stands
            for the right one.
        cost: Each stage's own: one number, [stages] or [instances, stages].
        classes: The names of the columns.
        groups: One for each instance. Those that share one stay on one side of any split.
        cumulative_cost: Whether each cost is the total so far, as early-exit code reports FLOPs.
        given: What the numbers are: "probabilities", "logits", or "logprobs" of the likeliest
            tokens, each a dict or a list as an API gives it.

    Returns:
        Traces whose reward is 1 where the likeliest class is the label. They keep both, for recall
        and precision.

    Examples:
        >>> small, large = [[0.6, 0.4], [0.1, 0.9]], [[0.2, 0.8], [0.1, 0.9]]
        >>> traces = traces_from_probabilities([small, large], labels=[1, 1], cost=[1, 10])
        >>> traces.reward.tolist(), traces.column("confidence").tolist()
        ([0.0, 1.0, 1.0, 1.0], [0.6, 0.8, 0.9, 0.9])
    """
    labels = None if labels is None else as_array(labels)
    named: dict[Any, Any]
    if given not in TO_PROBABILITIES:
        raise unknown("`given` says what the numbers are, and cannot be", given, TO_PROBABILITIES)
    if given == "logprobs" or _is_uneven(probabilities):
        answers, features, names = _one_by_one(probabilities, TO_PROBABILITIES[given], labels)
        if labels is not None and classes is not None:
            labels = _class_numbers(labels, classes, len(as_array(classes)))
        right = answers[:, -1] if labels is None else np.array([*map(label_of, labels.tolist())])
        columns = [] if classes is None else as_array(classes).tolist()
        named = {str(number): name for number, name in enumerate(columns)}
    else:
        stages = _by_stage(probabilities, labels)
        answers, features, names = _together(
            scipy.special.softmax(stages, -1) if given == "logits" else stages
        )
        right = (
            answers[:, -1] if labels is None else _class_numbers(labels, classes, stages.shape[2])
        )
        columns = list(range(stages.shape[2])) if classes is None else as_array(classes).tolist()
        named = dict(enumerate(columns))
    if not (reward := answers == right[:, None]).any():
        logger.warning(
            "No answer was ever right: %r is one, and %r a label.",
            *answers[:1, 0].tolist(),
            *right[:1].tolist(),
        )
    name = np.vectorize(lambda column: named.get(column, column), [object])
    traces = Traces.from_arrays(
        features,
        cost,
        reward,
        groups=groups,
        feature_names=names,
        cumulative_cost=cumulative_cost,
        answers=name(answers),
        truths=None if labels is None else name(right),
    )
    assert traces.classes is not None
    in_order = tuple(class_label(each) or "" for each in columns)
    return replace(traces, classes=traces.classes._replace(columns=in_order))


def _together(stages: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Compute predicted classes and features from an array of [stages, instances, classes].

    It holds probabilities. The result is the classes and the features, both [instances, stages, …],
    and the features' names.
    """
    prediction, answers, columns = Prediction(), [], []
    for number, stage in enumerate(stages, start=1):
        try:
            prediction, features = probability_features(prediction, stage)
        except InputError as error:
            raise InputError(f"Stage {number}: {error}") from None
        answers.append(prediction.answer)
        columns.append(np.column_stack(list(features.values())))
    return np.transpose(answers), np.stack(columns, axis=1), list(features)


def _one_by_one(
    stages: Any, convert: Callable[[Any], Any], labels: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Compute predicted classes and features, where instances differ in their sets of classes.

    `stages` holds a list of model outputs for each stage, and `convert` turns one into
    probabilities. The result is the classes and the features, both [instances, stages, …], and the
    features' names.
    """
    stages = [as_list("A stage's probabilities", x) for x in as_list("probabilities", stages)]
    counts = {*map(len, stages), *([] if labels is None else [labels.size])}
    if len(counts) != 1 or not (stages and stages[0]):
        raise InputError(
            "probabilities must be a list with a list for each stage, which has an entry for each "
            f"instance, as labels has. Their lengths are {sorted(counts)}."
        )
    answers, rows = [], []
    for index, outputs in enumerate(zip(*stages, strict=True)):
        prediction = Prediction()
        for number, output in enumerate(outputs, start=1):
            try:
                prediction, features = probability_features(prediction, convert(output))
            except InputError as error:
                raise InputError(f"Stage {number}, instance {index}: {error}") from None
            answers.append(label_of(prediction.answer))
            rows.append(list(features.values()))
    shape = -1, len(stages)
    return (
        np.reshape(np.array(answers, object), shape),
        np.reshape(rows, (*shape, len(features))),
        list(features),
    )


def _is_uneven(probabilities: Any) -> bool:
    """Tell whether probabilities are lists, by stage, of dicts or of rows of unequal length."""
    if not isinstance(probabilities, Sequence):
        return False
    rows = [row for stage in probabilities if isinstance(stage, Sequence) for row in stage]
    if any(isinstance(by_label(row), Mapping) for row in rows[:1]):
        return True
    return len({len(list(row)) for row in rows if np.iterable(row)}) > 1


def _by_stage(probabilities: Any, labels: ArrayLike | None) -> np.ndarray:
    """Check probabilities against the labels, and arrange them as [stages, instances, classes]."""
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
    """Convert each label to its column among `count` classes, which `classes` may name."""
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

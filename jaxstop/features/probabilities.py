"""Compute confidence features from a classifier's probabilities, stage after stage.

`traces_from_probabilities`, `Run` and `Batch` share this code, and `export` copies it. Logits and
log-probabilities are first converted to probabilities here.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from jaxstop._util.floats import as_float, as_python
from jaxstop.errors import InputError


class Prediction(NamedTuple):
    """A classifier's likeliest class, and for how many stages in a row it has been the likeliest.

    Each stage passes it to the next, to compute features. For a batch, both fields are arrays.
    """

    answer: Any = -1
    run_length: Any = 0


def probability_features(
    before: Prediction, probabilities: Any
) -> tuple[Prediction, dict[str, Any]]:
    """Compute one stage's features from its class probabilities.

    Args:
        before: The prediction of the stage before, or `Prediction()` at the first.
        probabilities: One instance's, in a list or by label, or an array of [instances, classes].

    Returns:
        The new prediction, and the features by name. With p₁ ≥ p₂ the two highest probabilities,
        `confidence` is p₁, `margin` is p₁ − p₂ and `log_odds` is log(p₁ / p₂). `entropy` is in
        nats. `agree_prev` and `run_length` say whether the answer has held, and for how many
        stages.
    """
    if is_numpy(probabilities):  # NumPy's overhead makes a short vector quicker as a list
        read = _of_array if probabilities.ndim > 1 or probabilities.size > 64 else _of_list
    else:
        probabilities = by_label(probabilities)
        read = _of_labels if isinstance(probabilities, Mapping) else _of_list
    answer, first, second, entropy, log = read(probabilities)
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


def from_logits(logits: Any) -> Any:
    """Return the softmax of one instance's logits: a list, or a dict if they are by label."""
    if isinstance(logits := by_label(logits), Mapping):
        return dict(zip(logits, from_logits(list(logits.values())), strict=True))
    try:
        values = list(map(as_float, as_python(logits)))
        highest = max(values)
    except (TypeError, ValueError):
        values, highest = [], math.nan
    if not math.isfinite(highest) or any(map(math.isnan, values)):
        raise InputError(f"These are not logits: {str(logits)[:80]}. List a number for each class.")
    total = sum(weights := [math.exp(value - highest) for value in values])
    return [weight / total for weight in weights]


def from_logprobs(logprobs: Any) -> dict[Any, float]:
    """Convert log-probabilities to a dict of probabilities, by token or by class index.

    Tokens that differ only in surrounding space, as "A" and " A", are added together. The key None
    holds the probability of everything that is not listed.
    """
    found: dict[Any, float] = {}
    try:
        for token, logprob in _pairs(logprobs):
            label = token.strip() if isinstance(token, str) else token
            found[label] = found.get(label, 0.0) + math.exp(as_float(logprob))
    except (TypeError, ValueError, LookupError, OverflowError):
        found = {}
    if not (found and (total := sum(found.values())) < 1.02):
        raise InputError(
            f"These are not log-probabilities: {str(logprobs)[:80]}. Give a dict of them by token, "
            "or a list of {'token': …, 'logprob': …}."
        )
    return {**found, None: max(1 - total, 0.0)}


TO_PROBABILITIES: dict[str, Callable[[Any], Any]] = {
    "probabilities": lambda output: output,
    "logits": from_logits,
    "logprobs": from_logprobs,
}


def by_label(values: Any) -> Any:
    """Turn a pipeline's list of `{"label": …, "score": …}` into a dict, and pass all else on."""
    if type(values) is list and values and isinstance(values[0], Mapping):
        try:
            return {each["label"]: each["score"] for each in values}
        except (TypeError, LookupError):
            raise _not_probabilities(values) from None
    return values


def answer_feature(columns: Sequence[str], output: Any, answer: Any) -> Any:
    """Give the class that a model's `output` answers, for a policy that reads it.

    `answer` is the likeliest label or, if the output is a plain list of numbers, its place. Then
    `columns` says which class that is.
    """
    if isinstance(output, Mapping) or isinstance(answer, str) or by_label(output) is not output:
        return answer
    if answer >= len(columns):
        raise InputError(
            f"The policy does not know which class is in column {answer}. Give the probabilities "
            "as a dict by label, or the class as the feature 'answer'."
        )
    return columns[answer]


def _pairs(logprobs: Any) -> list[tuple[Any, Any]]:
    """List the (token, log-probability) pairs of a dict, a list of numbers or an API's entries."""
    if isinstance(logprobs, Mapping):
        return list(logprobs.items())
    if all(isinstance(each, Real) for each in as_python(logprobs)):
        return list(enumerate(as_python(logprobs)))
    entries = (each if isinstance(each, Mapping) else vars(each) for each in logprobs)
    return [(entry["token"], entry["logprob"]) for entry in entries]


def _of_labels(probabilities: Mapping[Any, Any]) -> tuple[Any, ...]:
    """Summarise a dict of class probabilities by label.

    The result is the likeliest label, the two highest probabilities, the entropy, and a logarithm
    function that accepts 0. The key None holds all unlisted labels together, so it is never the
    answer. It stands in for the runner-up only if just one label is listed.
    """
    entropy = _of_list([*probabilities.values(), 0.0])[3]
    labels = [label for label in probabilities if label is not None]
    if not labels:
        raise _not_probabilities(probabilities)
    answer = max(labels, key=lambda label: as_float(probabilities[label]))
    first, *others = sorted((as_float(probabilities[label]) for label in labels), reverse=True)
    second = others[0] if others else min(first, as_float(probabilities.get(None, 0.0)))
    return answer, first, second, entropy, lambda value: math.log(value or 1e-300)


def is_numpy(array: Any) -> bool:
    """Tell whether this is a plain NumPy array, without importing NumPy.

    Only those are sure to compute in float64, and to mask no entry.
    """
    return type(array).__name__ == "ndarray"


def _of_list(probabilities: Any) -> tuple[Any, ...]:
    """Check a list of class probabilities, and summarise it.

    The result is the likeliest class, the two highest probabilities, the entropy, and a logarithm
    function that suits those values.
    """
    try:
        values = [x if type(x) is float else as_float(x) for x in as_python(probabilities)]
        ordered = sorted(values)
        valid = len(values) > 1 and ordered[0] >= 0 and abs(sum(values) - 1) < 0.02
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise _not_probabilities(probabilities)
    entropy = -sum([value * math.log(value) for value in values if value])
    return values.index(ordered[-1]), ordered[-1], ordered[-2], entropy, math.log


def _of_array(probabilities: Any) -> tuple[Any, ...]:
    """Check an array of [..., classes] probabilities, and summarise each row as `_of_list` does."""
    xp = probabilities.__array_namespace__()
    values = xp.asarray(probabilities, dtype=float)
    valid = (values.min(axis=-1, initial=0) >= 0) & (abs(values.sum(axis=-1) - 1) < 0.02)
    if values.shape[-1] < 2 or not valid.all():
        raise _not_probabilities(values.reshape(valid.size, -1)[valid.argmin()])
    ordered = xp.sort(values, axis=-1)
    entropy = -(values * xp.log(values + 1e-300)).sum(axis=-1)
    return values.argmax(axis=-1), ordered[..., -1], ordered[..., -2], entropy, xp.log


def _not_probabilities(given: Any) -> InputError:
    """Make the error for values that are not a probability distribution over classes."""
    return InputError(
        f"These are not probabilities: {str(given)[:80]}. List one for each class, none negative "
        "and summing to 1. Logits have a function of their own. Write a lone p as [1 - p, p]."
    )

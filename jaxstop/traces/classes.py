"""Number the classes of a log whose stages each answer with one, as a classifier's do.

Answers and truths share one numbering, so that they can be compared. `Traces` holds the numbers,
and `Classes` the labels that they stand for.
"""

from collections.abc import Collection, Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.features.labels import label_of


class Classes(NamedTuple):
    """The labels that a log's `answer_codes` and `truth_codes` index."""

    labels: tuple[str, ...]
    columns: tuple[str, ...] = ()
    """The label of each column of the model's probabilities, if an adapter saw them."""
    ungraded: bool = False
    """Whether the log had no rewards and no truths, so that a reward is only agreement."""
    positive: int | None = None
    """The code of the class that a fit for recall or precision looks for."""

    def find(self, label: Any) -> int | None:
        """Return the code of a class, however its case or its truth value is spelled, if any."""
        if (name := class_label(label)) is None:
            return None
        (name,) = _respelled([name], self.labels)
        return self.labels.index(name) if name in self.labels else None


def meaning(label: str) -> str:
    """Give one text for all the spellings of a class, such as "Spam" and "spam", or true and 1."""
    return {"false": "0", "true": "1"}.get(label.casefold(), label.casefold())


def class_label(value: Any) -> str | None:
    """Return the text by which a class is known, or None for a missing one."""
    return label_of(value if value is None or isinstance(value, str | Real) else str(value))


def number_classes(
    answers: Sequence[Any], truths: Sequence[Any]
) -> tuple[tuple[str, ...], NDArray[np.float64], NDArray[np.float64]]:
    """Give the sorted labels of all the classes, and the codes of these answers and truths.

    A missing one's code is NaN. A truth takes the answers' spelling, as the two often come from
    different programs: one writes True or "Spam", and the other 1 or "spam".
    """
    answered = {value: class_label(value) for value in dict.fromkeys(answers)}
    distinct = list(dict.fromkeys(truths))
    true = _respelled(map(class_label, distinct), set(filter(None, answered.values())))
    labels = tuple(sorted(filter(None, {*answered.values(), *true})))
    codes: dict[str | None, float] = {label: code for code, label in enumerate(labels)}

    def coded(values: Sequence[Any], label_for: dict[Any, str | None]) -> NDArray[np.float64]:
        return np.array([codes.get(label_for[value], np.nan) for value in values], float)

    return labels, coded(answers, answered), coded(truths, dict(zip(distinct, true, strict=True)))


def class_fields(answers: Sequence[Any], truths: Sequence[Any]) -> dict[str, Any]:
    """Give the fields of `Traces` that hold these answers, and the truths if there are any."""
    labels, answer_codes, truth_codes = number_classes(answers, truths)
    found = {"answer_codes": answer_codes, "classes": Classes(labels)}
    return found | ({"truth_codes": truth_codes} if truths else {})


def joined_classes(
    parts: Sequence[Classes], answers: Sequence[np.ndarray], truths: Sequence[np.ndarray]
) -> dict[str, Any]:
    """Give the `class_fields` of several logs together, each of which has its own numbering."""
    answered, true = (
        [x for codes, own in zip(each, parts, strict=True) for x in labels_of(codes, own.labels)]
        for each in (answers, truths)
    )
    found = class_fields(answered, true if any(true) else [])
    columns = parts[0].columns if len({each.columns for each in parts}) == 1 else ()
    ungraded = any(each.ungraded for each in parts)
    return found | {"classes": Classes(found["classes"].labels, columns, ungraded)}


def labels_of(codes: NDArray[np.float64], labels: Sequence[str]) -> list[str | None]:
    """Turn codes back into their labels, and NaN into None."""
    return np.array([*labels, None])[np.nan_to_num(codes, nan=-1).astype(int)].tolist()


def _respelled(labels: Iterable[str | None], known: Collection[str]) -> list[str | None]:
    """Replace each label that is not `known` by any known one that means the same."""
    spelled = {meaning(label): label for label in sorted(known)}
    return [x if x is None or x in known else spelled.get(meaning(x), x) for x in labels]

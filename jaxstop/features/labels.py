"""Normalise the labels of categories and answers, and code them as numbers.

Tables and live runs both come through here, so a label means the same in each. `export` copies this
file.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import normalize

from jaxstop.features.votes import answer_key

UNKNOWN = -1.0
"""The code of a label that training never met."""
OTHER_SPELLING = {"0": "false", "1": "true", "false": "0", "true": "1"}


def label_of(value: Any) -> str | None:
    """Return the normal text of a label, or None for a missing one.

    7, 7.0 and "7.0" are one label, as are True and "TRUE". None, NaN and "" are missing.
    """
    if (text := answer_key(value)) is None or text.lower() == "nan":
        return None
    if text.lower() in ("true", "false"):
        return text.lower()
    if text.endswith(".0") and re.fullmatch(r"-?\d+\.0", text):
        return text[:-2]
    return normalize("NFC", text)  # an accent can be encoded in two ways


def code_of(value: Any, codes: Mapping[str, int]) -> float:
    """Return the number in `codes` for a category's label, as a float.

    It is NaN for a missing value, and `UNKNOWN` for a label that is not in `codes`.
    """
    if (label := label_of(value)) is None:
        return float("nan")
    if label not in codes and re.fullmatch(r"-?\d+\.\d{8,}", label):
        label = f"{float(label):.7g}"  # a float32, which a table holds by its own few digits
    return float(codes.get(label, codes.get(OTHER_SPELLING.get(label, label), UNKNOWN)))


def codes_of(categories: Mapping[str, Sequence[str]]) -> dict[str, dict[str, int]]:
    """Map each categorical feature's labels to their indices."""
    return {name: {x: code for code, x in enumerate(labels)} for name, labels in categories.items()}

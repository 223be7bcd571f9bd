"""Checking what a stage gave for the running instances of a batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxstop._util.floats import as_floats, as_python
from jaxstop.errors import InputError
from jaxstop.features.labels import code_of

Features = Mapping[str, ArrayLike]


class Columns(NamedTuple):
    """Each reads one value for all the instances, or one for each."""

    size: int

    def feature(self, features: Features, name: str, codes: Mapping[str, Any]) -> np.ndarray:
        if name not in codes:
            return self.numbers(name, by_name(features, name))
        return self.numbers(name, [code_of(x, codes[name]) for x in self.cells(features, name)])

    def cells(self, features: Features, name: str) -> list[Any]:
        given = as_python(by_name(features, name))
        cells = list(given) if isinstance(given, list | tuple) else [given] * self.size
        if len(cells) != self.size:
            raise self.wrong_size(name, (len(cells),))
        return cells

    def numbers(self, name: str, given: ArrayLike) -> np.ndarray:
        values = as_floats(name, given)
        if values.shape not in ((), (self.size,)):
            raise self.wrong_size(name, values.shape)
        if np.isinf(values).any():
            raise InputError(f"{name} must be finite numbers, not {str(given)[:80]}.")
        return values

    def costs(self, cost: ArrayLike) -> np.ndarray:
        if not ((values := self.numbers("cost", cost)) >= 0).all():
            raise InputError(f"cost must be at least 0, not {values.min()}.")
        return values

    def wrong_size(self, name: str, shape: tuple[int, ...]) -> InputError:
        return InputError(
            f"{name} has shape {shape}, but {self.size} instance(s) are running. Give an entry "
            "for each of `running`, in its order."
        )


def as_columns(features: Any) -> dict[str, Any]:
    """From a dict, a DataFrame, an Arrow table or None."""
    if features is None:
        return {}
    names = getattr(features, "column_names", getattr(features, "columns", features))
    return {name: features[name] for name in names}


def by_name(features: Features, name: str) -> Any:
    try:
        return features[name]
    except Exception:  # each kind of table has its own
        raise InputError(f"Feature {name!r} is missing. Give each by name.") from None

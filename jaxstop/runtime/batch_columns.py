"""Check the values that a stage gave for the running instances of a batch.

`Batch` and `RouteBatch` read their arguments through this, so they refuse the same mistakes.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxstop._util.floats import as_floats, as_python
from jaxstop.errors import InputError
from jaxstop.features.labels import code_of

Features = Mapping[str, ArrayLike]


class Columns(NamedTuple):
    """A checker of the features and costs that are given for a batch of `size` instances.

    Each may be one value for them all, or have one for each.
    """

    size: int

    def feature(self, features: Features, name: str, codes: Mapping[str, Any]) -> np.ndarray:
        """Read a feature as numbers, with a category's labels replaced by their `codes`."""
        if name not in codes:
            return self.numbers(name, by_name(features, name))
        return self.numbers(name, [code_of(x, codes[name]) for x in self.cells(features, name)])

    def cells(self, features: Features, name: str) -> list[Any]:
        """Read a feature as a list of plain values, one for each instance."""
        given = as_python(by_name(features, name))
        cells = list(given) if isinstance(given, list | tuple) else [given] * self.size
        if len(cells) != self.size:
            raise self.wrong_size(name, (len(cells),))
        return cells

    def numbers(self, name: str, given: ArrayLike) -> np.ndarray:
        """Read one number or [size] of them. NaN is allowed, and infinity is not."""
        values = as_floats(name, given)
        if values.shape not in ((), (self.size,)):
            raise self.wrong_size(name, values.shape)
        if np.isinf(values).any():
            raise InputError(f"{name} must be finite numbers, not {str(given)[:80]}.")
        return values

    def costs(self, cost: ArrayLike) -> np.ndarray:
        """Read one cost or [size] of them, none of which may be negative or missing."""
        if not ((values := self.numbers("cost", cost)) >= 0).all():
            raise InputError(f"cost must be at least 0, not {values.min()}.")
        return values

    def wrong_size(self, name: str, shape: tuple[int, ...]) -> InputError:
        """Make the error for an argument whose shape does not match the running instances."""
        return InputError(
            f"{name} has shape {shape}, but {self.size} instance(s) are running. Give an entry "
            "for each of `running`, in its order."
        )


def as_columns(features: Any) -> dict[str, Any]:
    """Return the columns of a dict, a DataFrame or an Arrow table as a dict. None has none."""
    if features is None:
        return {}
    names = getattr(features, "column_names", getattr(features, "columns", features))
    return {name: features[name] for name in names}


def by_name(features: Features, name: str) -> Any:
    """Look up a feature in any kind of table, or raise an `InputError` that names it."""
    try:
        return features[name]
    except Exception:  # each kind of table has its own
        raise InputError(f"Feature {name!r} is missing. Give each by name.") from None

"""The basis functions whose weighted sum is a learned value.

The `Value` policy, routers and the regressions in `fit` share them. There are four kinds of term:
the inputs themselves, indicators of categories (`levels`), distances from knots (`bends`), and
random Fourier features (`waves`).
"""

import math
from collections.abc import Callable, Mapping
from operator import mul
from typing import Any, NamedTuple

from jaxstop.policies.base import Array


class Basis(NamedTuple):
    """A fixed expansion of scaled inputs into the terms of a regression.

    Indicators model categories, and knots make a fit piecewise linear. A random Fourier feature is
    the cosine of a random linear combination of the inputs and indicators, and models interactions.
    """

    level_columns: Array
    levels: Array
    """Each gives an indicator: whether its column in `level_columns` has this value."""
    bend_columns: Array
    bends: Array
    """The knots. Each gives a term: the distance of its column in `bend_columns` from it."""
    frequencies: Array
    """The weights of the random Fourier features, as [Fourier features, inputs + levels]."""
    phases: Array

    def terms(self, inputs: Array, cos: Callable[[Array], Array] | None = None) -> Array:
        """Expand [..., inputs] into the inputs, indicators, knot terms and Fourier features.

        `cos` may replace the array library's own cosine.
        """
        xp = inputs.__array_namespace__()
        matches = abs(inputs[..., self.level_columns] - self.levels) < 1e-5
        widened = xp.concat([inputs, matches.astype(inputs.dtype)], axis=-1)
        waves = (cos or xp.cos)(widened @ self.frequencies.T + self.phases)
        return xp.concat(
            [widened, abs(inputs[..., self.bend_columns] - self.bends), waves], axis=-1
        )


def plain_terms(basis: Mapping[str, Any], inputs: list[float]) -> list[float]:
    """Compute `Basis.terms` for one list of inputs, with the standard library alone.

    `export` copies this function.
    """
    levels = zip(basis["level_columns"], basis["levels"], strict=False)
    widened = inputs + [float(abs(inputs[column] - level) < 1e-5) for column, level in levels]
    bends = zip(basis["bend_columns"], basis["bends"], strict=False)
    waves = zip(basis["frequencies"], basis["phases"], strict=False)
    return [
        *widened,
        *(abs(inputs[column] - bend) for column, bend in bends),
        *(math.cos(sum(map(mul, widened, row)) + phase) for row, phase in waves),
    ]

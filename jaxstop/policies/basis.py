"""The terms whose weighted sum is a learned value: lines, categories, bends and waves."""

import math
from collections.abc import Callable, Mapping
from operator import mul
from typing import Any, NamedTuple

from jaxstop.policies.base import Array


class Basis(NamedTuple):
    """Of scaled inputs. A wave is the cosine of a random blend of them, for their interactions."""

    level_columns: Array
    levels: Array
    """Each gives a further input: whether that column has this value."""
    bend_columns: Array
    bends: Array
    """Each gives a term: how far that column is from this value."""
    frequencies: Array
    """[waves, inputs + levels]"""
    phases: Array

    def terms(self, inputs: Array, cos: Callable[[Array], Array] | None = None) -> Array:
        xp = inputs.__array_namespace__()
        matches = abs(inputs[..., self.level_columns] - self.levels) < 1e-5
        widened = xp.concat([inputs, matches.astype(inputs.dtype)], axis=-1)
        waves = (cos or xp.cos)(widened @ self.frequencies.T + self.phases)
        return xp.concat(
            [widened, abs(inputs[..., self.bend_columns] - self.bends), waves], axis=-1
        )


def plain_terms(basis: Mapping[str, Any], inputs: list[float]) -> list[float]:
    """`Basis.terms` on lists, which `export` copies."""
    levels = zip(basis["level_columns"], basis["levels"], strict=False)
    widened = inputs + [float(abs(inputs[column] - level) < 1e-5) for column, level in levels]
    bends = zip(basis["bend_columns"], basis["bends"], strict=False)
    waves = zip(basis["frequencies"], basis["phases"], strict=False)
    return [
        *widened,
        *(abs(inputs[column] - bend) for column, bend in bends),
        *(math.cos(sum(map(mul, widened, row)) + phase) for row, phase in waves),
    ]

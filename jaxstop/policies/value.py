"""`Value`: a policy that stops when a regression predicts no gain from going on.

`fit` trains it by regression on the terms of a `Basis`, not by gradient ascent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import mul
from typing import Any, ClassVar

import numpy as np

from jaxstop._util.node import STATIC
from jaxstop.errors import InputError, require_count
from jaxstop.policies.base import Array, Params, Prior
from jaxstop.policies.basis import Basis, plain_terms
from jaxstop.policies.logit import ByLogit, centred_prior
from jaxstop.policies.words import Input, weightiest


@dataclass(frozen=True)
class Value(ByLogit, name="value-regression"):
    """A policy that stops when a regression predicts no gain from going on.

    Its logit of stopping is minus that gain. The stages are grouped into consecutive `bands`, each
    with its own regression on the inputs, indicators of categories, piecewise-linear terms and
    `waves` random Fourier features. `level_columns` says which input each indicator reads, and
    `bend_columns` the same for each piecewise-linear term. Only `fit` makes one.
    """

    features: int = field(metadata=STATIC)
    bands: tuple[int, ...] = field(metadata=STATIC)
    """The first stage of each band, counted from 0."""
    level_columns: tuple[int, ...] = field(metadata=STATIC)
    bend_columns: tuple[int, ...] = field(metadata=STATIC)
    waves: int = field(metadata=STATIC)

    is_made_by_fit: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("waves", self.waves, most=1000)
        for column in (*self.level_columns, *self.bend_columns):
            require_count("A column", column, least=0, most=self.features - 1)

    def prior(self) -> Prior:
        bands, widened = len(self.bands), self.features + len(self.level_columns)
        terms = widened + len(self.bend_columns) + self.waves
        return centred_prior(
            levels=np.ones(len(self.level_columns)),
            bends=np.ones((bands, len(self.bend_columns))),
            frequencies=np.full((bands, self.waves, widened), widened**-0.5),
            phases=np.ones((bands, self.waves)),
            weights=np.full((bands, terms), terms**-0.5),
            bias=np.ones(bands),
        )

    def stop_logit(self, params: Params, stage: Array, features: Array) -> Array:
        xp, band = features.__array_namespace__(), sum(1 * (stage >= x) for x in self.bands[1:])
        bends, frequencies, phases, weights, bias = (
            xp.asarray(params[name])[band]
            for name in ("bends", "frequencies", "phases", "weights", "bias")
        )
        level_columns, bend_columns = (
            np.array(x, int) for x in (self.level_columns, self.bend_columns)
        )
        basis = Basis(level_columns, params["levels"], bend_columns, bends, frequencies, phases)
        return basis.terms(features) @ weights + bias

    def plain_should_stop(self, params: Any, stage: int, inputs: list[float]) -> bool:
        band = sum(stage >= first for first in self.bands[1:])
        basis = {name: params[name][band] for name in ("bends", "frequencies", "phases")}
        terms = plain_terms({**vars(self), **basis, "levels": params["levels"]}, inputs)
        return sum(map(mul, terms, params["weights"][band])) + params["bias"][band] > 0

    def check_sizes(self, stages: int, features: int) -> None:
        if features != self.features:
            raise InputError(f"The policy reads {self.features} inputs, not {features}.")

    def in_words(self, params: Params, inputs: Sequence[Input]) -> str:
        widened = [*range(self.features), *self.level_columns]
        weights = np.abs(params["weights"])
        through_waves = np.einsum(
            "bw,bwi->i", weights[:, -self.waves :] ** 2, params["frequencies"] ** 2
        )
        direct = (weights[:, : -self.waves] ** 2).sum(axis=0)
        sizes = np.bincount([*widened, *self.bend_columns, *widened], np.r_[direct, through_waves])
        reads = ", ".join(inputs[index].name for index in weightiest(sizes**0.5, inputs))
        return (
            "Stop when a regression predicts that going on is not worth its cost. It leans most "
            f"on: {reads}."
        )

"""The paper's baseline: how well do random policies do?"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxstop.core.devices import spread
from jaxstop.core.objectives import rate
from jaxstop.core.params import random_params
from jaxstop.core.population import MOST_INDICES, default_chunk_size, even_part, simulate
from jaxstop.core.problem import Problem
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.policies import Params, Policy


class Baseline(NamedTuple):
    """The simulated rates of random policies."""

    max: float
    min: float
    mean: float
    best: Params
    """The parameters that scored `max`. Luck helped, so their true rate is lower."""
    histogram: dict[float, int]
    """From the lower edge of each bin to its count."""


def random_baseline(
    problem: Problem,
    policy: Policy,
    key: PRNGKeyArray,
    *,
    policies: int = 1_000_000,
    episodes: int = 100,
    bin_width: float = 0.05,
    chunk_size: int | None = None,
    progress: Callable[[float], object] = lambda share: None,
) -> Baseline:
    """Draw policies from the prior, and run each on `episodes` instances of its own.

    Policies are drawn, run and summarised a chunk at a time, so memory does not grow with them.
    """
    chunk_size = default_chunk_size(policy) if chunk_size is None else chunk_size
    require_count("policies", policies, most=MOST_INDICES)
    require_count("chunk_size", chunk_size)
    require_number("bin_width", bin_width, strict=True)
    params_key, episodes_key = jax.random.split(key)
    size = even_part(policies, chunk_size)
    size += -size % jax.device_count()

    highest, winner, lowest, total = -np.inf, 0, np.inf, 0.0
    counts: Counter[float] = Counter()
    for first in range(0, policies, size):

        def report(share: float, first: int = first) -> None:
            progress(min(1, (first + share * size) / policies))

        population = random_params(policy, params_key, spread(np.arange(first, first + size)))
        means = simulate(
            problem,
            policy,
            population,
            episodes_key,
            episodes,
            chunk_size=max(chunk_size, size),
            first_member=first,
            progress=report,
        )
        if not np.isfinite(means).all():
            raise InputError("A reward or a time is not finite. check_problem will say where.")
        if not means.time.all():
            raise InputError("A policy took no time, so it has no rate. Give an overhead.")
        rates = np.asarray(rate(means), np.float64)[: policies - first]
        if rates.max() > highest:
            highest, winner = rates.max(), first + int(rates.argmax())
        lowest, total = min(lowest, rates.min()), total + rates.sum()
        counts.update(dict(zip(*np.unique_counts(np.floor(rates / bin_width)), strict=True)))
    return Baseline(
        max=float(highest),
        min=float(lowest),
        mean=float(total / policies),
        best=random_params(policy, params_key, winner),
        histogram={float(index * bin_width): int(counts[index]) for index in sorted(counts)},
    )

"""The paper's baseline: how well do random policies do?"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PRNGKeyArray

from jaxstop.core.objectives import rate
from jaxstop.core.params import random_params
from jaxstop.core.population import MOST_INDICES, Simulation, simulate_in_chunks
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
    engine: str = "auto",
) -> Baseline:
    """Draw policies from the prior, and run each on `episodes` instances of its own.

    Policies are drawn, run and summarised a chunk at a time, so memory does not grow with them.
    `engine` is as for `map_runs`.
    """
    options = policies, episodes, bin_width, chunk_size, progress, engine
    return baseline_and_engine(problem, policy, key, *options)[0]


def baseline_and_engine(
    problem: Problem,
    policy: Policy,
    key: PRNGKeyArray,
    policies: int,
    episodes: int,
    bin_width: float,
    chunk_size: int | None,
    progress: Callable[[float], object],
    engine: str,
) -> tuple[Baseline, str]:
    """`random_baseline`, and the name of the engine that ran it."""
    require_count("policies", policies, most=MOST_INDICES)
    require_number("bin_width", bin_width, strict=True)
    params_key, episodes_key = jax.random.split(key)
    params_of = Partial(random_params, policy, params_key)
    simulation = Simulation(problem, policy, params_of, episodes_key, first_member=0)

    highest, winner, lowest, total = -np.inf, 0, np.inf, 0.0
    counts: Counter[float] = Counter()
    for chunk in simulate_in_chunks(simulation, policies, episodes, chunk_size, progress, engine):
        if not np.isfinite(chunk.means).all():
            raise InputError("A reward or a time is not finite. check_problem will say where.")
        if not chunk.means.time.all():
            raise InputError("A policy took no time, so it has no rate. Give an overhead.")
        rates = np.asarray(rate(chunk.means), np.float64)
        if rates.max() > highest:
            highest, winner = rates.max(), chunk.start + int(rates.argmax())
        lowest, total = min(lowest, rates.min()), total + rates.sum()
        counts.update(dict(zip(*np.unique_counts(np.floor(rates / bin_width)), strict=True)))
    histogram = {float(index * bin_width): int(counts[index]) for index in sorted(counts)}
    mean = float(total / policies)
    return Baseline(float(highest), float(lowest), mean, params_of(winner), histogram), chunk.engine

"""The random baseline of Póczos et al. (2009): the scores of policies drawn from the prior.

It shows how much of a trained policy's score chance alone could reach. The simulation is that of
`core.population`. The best of many noisy scores is mostly luck, so the leaders are then raced.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PRNGKeyArray

from jaxstop.core.objectives import Means, Objective, rate
from jaxstop.core.params import random_params
from jaxstop.core.population import MOST_INDICES, Chunk, Simulation, simulate_in_chunks
from jaxstop.core.problem import Problem
from jaxstop.engine.devices import in_float64
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.policies import Params, Policy
from jaxstop.sweep.histogram import Histogram

MOST_SCORES_KEPT = 20_000_000

_MOST_LEADERS = 2048
_SHARE_FOR_A_HEAT = 1 / 64  # of the first pass
_FEWEST_IN_A_HEAT = 256
_FACTOR = 4

_rates = jax.jit(jax.vmap(rate))  # compiling it anew would take longer than a GPU takes to run


class _Summary(NamedTuple):
    """The scores of many random policies, summarised: the named tuple that `Baseline` extends."""

    max: float
    min: float
    mean: float
    best: Params
    """The parameters that scored `max`. Luck helped, so their true score is lower."""
    histogram: dict[float, int]
    """From the lower edge of each bin to its count."""


class Baseline(_Summary):
    """The simulated scores of random policies. It unpacks as (max, min, mean, best, histogram)."""

    bin_width: float
    engine: str
    winner: Params
    """The parameters that won a race of the leaders on fresh episodes."""
    scores: np.ndarray | None
    """Each policy's score, if `keep_scores` asked for them."""
    means: Means | None
    """Each one's mean reward and time, likewise."""


def random_baseline(
    problem: Problem,
    policy: Policy,
    key: PRNGKeyArray,
    *,
    policies: int = 1_000_000,
    episodes: int = 100,
    bin_width: float | None = 0.05,
    chunk_size: int | None = None,
    progress: Callable[[float], object] = lambda share: None,
    engine: str = "auto",
    objective: Objective = rate,
    keep_scores: bool = False,
) -> Baseline:
    """Draw random policies from a family's prior, and summarise the distribution of their scores.

    Each is scored on instances of its own.

    They are drawn, run and summarised a chunk at a time, so memory does not grow with them. The
    leaders are then raced by successive halving, on about a tenth as many episodes again.

    Args:
        problem: The staged computation to run.
        policy: The family to draw from.
        key: The PRNG key for the policies and the instances.
        policies: The number of policies to draw.
        episodes: How many instances each gets.
        bin_width: The width of the histogram's bins. With None, the bins fit the scores.
        chunk_size: A cap on the work in flight, as for `simulate`.
        progress: A function that is called with the share done so far, from 0 to 1.
        engine: "auto", "fused" or "xla", as for `map_runs`.
        objective: The function that turns a policy's `Means` into its score.
        keep_scores: Whether to keep every policy's score, for up to 20 million policies.

    Returns:
        The `max`, `min` and `mean` score, the `best` parameters, and the `histogram`; also the
        race's `winner`, the `bin_width`, the `engine` that ran, and any `scores` and `means`.

    Examples:
        >>> from jaxstop import MailSorter, SigmoidGrid
        >>> found = random_baseline(MailSorter(), SigmoidGrid(), jax.random.key(0), policies=10**5)
        >>> round(found.mean, 1)
        1.6
    """
    require_count("policies", policies, most=MOST_SCORES_KEPT if keep_scores else MOST_INDICES)
    if bin_width is not None:
        require_number("bin_width", bin_width, strict=True)
    params_key, episodes_key = jax.random.split(key)
    score = _rates if objective is rate else jax.jit(jax.vmap(lambda means: objective(means)))

    def simulate(racing: np.ndarray, key: Any, size: int, progress: Any) -> Iterator[Chunk]:
        table = np.pad(racing.astype(np.int32), (0, _MOST_LEADERS - len(racing)))
        params_of = Partial(_member, policy, params_key, table, np.int32(len(racing)))
        simulation = Simulation(problem, policy, params_of, key, first_member=0)
        return simulate_in_chunks(simulation, size, episodes, chunk_size, progress, engine)

    heat = max(int(policies * _SHARE_FOR_A_HEAT), _FEWEST_IN_A_HEAT)
    leaders, leading = np.zeros(0, np.intp), np.zeros(0)
    histogram, total, kept = Histogram(bin_width), 0.0, []
    for chunk in simulate(leaders, episodes_key, policies, progress):
        scores = score(chunk.means)
        finite, low, high, added = jax.device_get(in_float64(summarise, scores, chunk.means))
        if not finite:
            _refuse(*jax.device_get((scores, chunk.means)))
        histogram.add(scores, float(low), float(high))
        total, scores = total + added, np.asarray(scores, chunk.means.time.dtype)
        leaders, leading = _leaders(leaders, leading, chunk.start, scores, heat // _FACTOR)
        kept += [np.array([scores, *chunk.means])] if keep_scores else []
    extremes, mean = (float(histogram.high), float(histogram.low)), float(total / policies)
    result = Baseline(
        *extremes,
        mean,
        random_params(policy, params_key, int(leaders[0])),
        histogram.by_lower_edge(),
    )
    while len(leaders) > 1:
        # In order of number, or rounding that swaps two ranks would change everyone's episodes.
        leaders, fresh = np.sort(leaders), jax.random.fold_in(episodes_key, len(leaders))
        means = [jax.device_get(x.means) for x in simulate(leaders, fresh, heat, lambda _: None)]
        leaders = leaders[_ranking(np.concatenate(means, axis=1), len(leaders), score)]
        leaders = leaders[: -(-len(leaders) // _FACTOR)]
    result.winner = random_params(policy, params_key, int(leaders[0]))
    result.bin_width, result.engine = histogram.width, chunk.engine
    columns = np.concatenate(kept, axis=1) if keep_scores else None
    result.scores, result.means = (
        (None, None) if columns is None else (columns[0], Means(*columns[1:]))
    )
    return result


def _member(policy: Policy, key: PRNGKeyArray, racing: Any, count: Any, place: Any) -> Params:
    """Draw the policy at a place of the population. In a race, `count` leaders fill it in turn.

    So the race needs no compilation of its own.
    """
    return random_params(
        policy, key, jnp.where(count, racing[place % jnp.maximum(count, 1)], place)
    )


def _leaders(
    leaders: np.ndarray, leading: np.ndarray, start: int, scores: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Add a chunk's scores to the best so far, and return the best ones' numbers and scores."""
    most = min(most, _MOST_LEADERS)
    last = -min(most, len(scores))
    bar = leading[-1] if len(leading) == most else np.partition(scores, last)[last]
    new = np.flatnonzero(scores >= bar)
    leaders, leading = np.r_[leaders, start + new], np.r_[leading, scores[new]]
    order = np.argsort(-leading, kind="stable")[:most]
    return leaders[order], leading[order]


def _ranking(means: np.ndarray, count: int, score: Callable[[Means], Any]) -> np.ndarray:
    """Rank `count` leaders by the objective of their pooled means, given as [2, places]."""
    leader = np.arange(means.shape[1]) % count
    pooled = (np.bincount(leader, each) / np.bincount(leader) for each in means)
    padded = Means(*(np.resize(each, _MOST_LEADERS) for each in pooled))  # to compile once
    return np.argsort(-np.asarray(score(padded))[:count], kind="stable")


def summarise(scores: Any, means: Means) -> tuple[Any, ...]:
    """Summarise the scores of one chunk of random policies, in NumPy or JAX.

    Returns:
        Whether all the scores and `means` (of reward and time) are finite, the least score, the
        greatest, and the scores' float64 sum.
    """
    xp = scores.__array_namespace__()
    finite = xp.isfinite(scores) & xp.isfinite(means.reward) & xp.isfinite(means.time)
    total = xp.where(finite, scores, 0).sum(dtype=xp.float64)
    return finite.all(), scores.min(), scores.max(), total


def _refuse(scores: np.ndarray, means: Means) -> NoReturn:
    """Raise an `InputError` that explains why a random policy's score is not finite."""
    if not np.isfinite(means).all():
        raise InputError("A reward or a time is not finite. check_problem will say where.")
    reward, time = (each[np.isfinite(scores).argmin()] for each in means)
    advice = " A policy that takes no time has no rate: give an overhead." * bool(time == 0)
    raise InputError(
        f"The objective has no value at a reward of {reward:g} and a time of {time:g}.{advice}"
    )

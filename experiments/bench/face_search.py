"""The time to reach 98.6 on the faces objective, E[R] × overhead / E[T] in sample.

Every searcher gets the same jitted objective and the same start. Each side's settings are the
fastest of a small grid on five other seeds. Run this file to see the grids.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optuna
from evosax.algorithms import CMA_ES
from timing import Comparison, Timing

import jaxstop

sys.path.insert(0, str(Path(__file__).parent.parent))
from helpers.faces.data import TRAINING, load_images, responses_of

TARGET, SEEDS, OTHER_SEEDS = 98.6, range(10), range(100, 105)
MOST_EVALUATIONS, MOST_GRADIENTS, OPTUNA_SECONDS = 30_000, 1000, 3
DGA_SETTINGS = 0.1, 0.02  # Adam's rate, and the smoothing
CMA_SETTINGS = (50, 0.2), (100, 0.2)  # population and first deviation; the faster one counts
WORK = "faces objective to 98.6"

band = jaxstop.Band(22)
prior = jax.tree.map(jnp.asarray, band.prior())

Search = Callable[[jax.Array], Any]
"""From a key to the parameters that it found."""


def until_target(step: Callable, state: Any, key: jax.Array, most_steps: int) -> Any:
    """One compiled loop over `step(state, key) → (state, params, their value)`."""

    def advance(loop: Any) -> Any:
        return loop[0] + 1, *step(loop[1], jax.random.fold_in(key, loop[0]))

    start = 0, state, prior.mean, -jnp.inf
    return jax.lax.while_loop(lambda x: (x[3] < TARGET) & (x[0] < most_steps), advance, start)[2]


def cma_es(value: Callable, population: int, std: float, key: jax.Array) -> Any:
    strategy = CMA_ES(population_size=population, solution=prior.mean)
    settings = strategy.default_params.replace(std_init=std)

    def step(state: Any, key: jax.Array) -> Any:
        candidates, state = strategy.ask(key, state, settings)
        values = jax.vmap(value, (0, None))(candidates, key)
        state, _ = strategy.tell(key, candidates, -values, state, settings)
        return state, jax.tree.map(lambda x: x[values.argmax()], candidates), values.max()

    state = strategy.init(key, prior.mean, settings)
    return until_target(step, state, key, MOST_EVALUATIONS // population)


def dga(value: Callable, rate: float, std: float, key: jax.Array) -> Any:
    transform = optax.adam(optax.cosine_decay_schedule(rate, 300, alpha=0.2), b2=0.9)
    optimizer = jaxstop.dga(jaxstop.smoothed(value, std), transform)

    def step(state: Any, key: jax.Array) -> Any:
        state, _ = optimizer.step(state, key)
        return state, state.params, value(state.params, key)

    return until_target(step, optimizer.init(prior.mean), key, MOST_GRADIENTS)


def time_to_target(value: Callable, search: Search, seeds: range) -> tuple[Timing, int]:
    """The median, with a miss as infinite, and how many seeds reach it when scored again here."""
    start, seconds = time.perf_counter(), []
    compiled = jax.jit(search).lower(jax.random.key(0)).compile()
    compiling = time.perf_counter() - start
    for seed in seeds:
        key, start = jax.random.key(seed), time.perf_counter()
        found = jax.block_until_ready(compiled(key))
        elapsed = time.perf_counter() - start
        seconds.append(elapsed if value(found, None) > TARGET - 1e-3 else np.inf)
    median = float(np.median(seconds))
    return Timing(compiling + median, median), int(np.isfinite(seconds).sum())


def optuna_search(value: Callable, seed: int) -> tuple[float, float]:
    """With its default sampler, within three deviations of the prior: seconds, and best value."""

    def objective(trial: optuna.Trial) -> float:
        params = {
            side: np.array([trial.suggest_float(f"{side}{k}", x - 2.1, x + 2.1) for k in range(22)])
            for side, x in (("low", -1), ("high", 1))
        }
        if (score := float(value(params, None))) >= TARGET:
            trial.study.stop()
        return score

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler, start = optuna.samplers.TPESampler(seed=seed), time.perf_counter()
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, timeout=OPTUNA_SECONDS)
    return time.perf_counter() - start if study.best_value >= TARGET else np.inf, study.best_value


def faces_problem(data: Path | None) -> jaxstop.CascadeProblem:
    return jaxstop.CascadeProblem(responses_of(*(x[:TRAINING] for x in load_images(data))))


def faces_objective(problem: jaxstop.CascadeProblem) -> Callable:
    rate = jaxstop.value_function(problem, band)
    return jax.jit(lambda params, key: rate(params, key) * problem.overhead)


def compare(problem: jaxstop.CascadeProblem) -> list[Comparison]:
    value = faces_objective(problem)
    ours, reached = time_to_target(value, partial(dga, value, *DGA_SETTINGS), SEEDS)
    peers = [time_to_target(value, partial(cma_es, value, *each), SEEDS) for each in CMA_SETTINGS]
    theirs, peer_reached = min(peers, key=lambda peer: peer[0].warm_s)
    seconds, best = np.median([optuna_search(value, seed) for seed in SEEDS], axis=0)
    note = (
        f"On the faces, jaxstop reaches the target from {reached} of 10 seeds, and CMA-ES from "
        f"{peer_reached}. Optuna's median after up to {OPTUNA_SECONDS} s is {best:.1f}."
    )
    if seconds < theirs.warm_s:
        return [Comparison(WORK, "Optuna", ours, Timing(seconds, seconds), 5, note)]
    return [Comparison(WORK, "evosax CMA-ES", ours, theirs, 5, note)]


def print_grids(value: Callable) -> None:
    grids: dict[Callable, Any] = {
        dga: product((0.05, 0.1), (0.02, 0.05, 0.1)),
        cma_es: product((50, 100, 200), (0.1, 0.2, 0.4)),
    }
    for method, grid in grids.items():
        for settings in grid:
            timing, reached = time_to_target(value, partial(method, value, *settings), OTHER_SEEDS)
            print(f"{method.__name__}{settings}: {timing.warm_s:.3f} s, {reached} of 5", flush=True)


if __name__ == "__main__":
    print_grids(faces_objective(faces_problem(Path(sys.argv[1]) if sys.argv[1:] else None)))

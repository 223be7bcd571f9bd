"""The same training through `map_runs` and through `jit(vmap)`."""

from collections.abc import Callable
from typing import Any

import jax
import optax
from own_parts import FallingBar, votes
from timing import Comparison, measure_in_turn, require_agreement

import jaxstop

Run = Callable[[jax.Array], Any]


def adam(problem: Any, policy: Any, objective: Any, episodes: int) -> Run:
    def run(key: jax.Array) -> jax.Array:
        start_key, train_key = jax.random.split(key)
        value = jaxstop.value_function(problem, policy, objective, episodes=episodes)
        start = jaxstop.random_params(policy, start_key)
        return jaxstop.train(jaxstop.dga(value, optax.adam(0.1)), start, train_key, 300)[1][-1]

    return run


users_own = adam(votes(7), FallingBar(), jaxstop.price(0.01), 32)
mlp = adam(jaxstop.MailSorter(5.0), jaxstop.MLP(1, 5), jaxstop.rate, 10)


def ce_dga(problem: jaxstop.CascadeProblem) -> Run:
    band = jaxstop.Band(problem.stages)
    optimizer = jaxstop.ce_dga(jaxstop.value_function(problem, band), band.prior().std, 0.3)
    return lambda key: (
        jaxstop.train(optimizer, band.prior().mean, key, 10)[1][-1] * problem.overhead
    )


def works(faces: jaxstop.CascadeProblem) -> dict[str, tuple[Run, int, float]]:
    """Each with its count of runs, and its goal."""
    return {
        "a user's simulator and policy": (users_own, 1024, 5),
        "an MLP on the mail sorter": (mlp, 1024, 5),
        "CE-DGA on the faces": (ce_dga(faces), 10, 3),
    }


def _compare(work: str, run: Run, runs: int, goal: float) -> Comparison:
    keys = jax.random.split(jax.random.key(0), runs)
    mapped, plain = jaxstop.map_runs(run), jax.jit(jax.vmap(run))
    (ours, values), (theirs, their_values) = measure_in_turn(
        lambda: mapped(keys), lambda: plain(keys), repeats=3
    )
    require_agreement("jit(vmap)", values / their_values, their_values / their_values)
    return Comparison(f"{work}, {runs} runs", "`jit(vmap)`", ours, theirs, goal)


def compare(faces: jaxstop.CascadeProblem) -> list[Comparison]:
    return [_compare(work, *rest) for work, rest in works(faces).items()]

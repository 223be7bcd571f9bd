"""The million-policy rollouts beside their peers, with the parameters already in memory."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from peers import parallel_numba
from textbook import simulated_rates
from timing import Comparison, beside_c, measure, measure_in_turn, require_agreement

import jaxstop

POLICIES, EPISODES = 1_000_000, 100
WORK = "a million policies"


def read_envelope(envelope: jax.Array, stage: Any) -> tuple[jax.Array, jaxstop.Stage]:
    """The mail sorter, as a user would write it from the manual."""
    legibility, luck = envelope
    shown = jnp.minimum(legibility + 0.1 * stage, 1)
    cost = jnp.where(stage > 0, 0.002 + 0.2495 * stage, 0)
    return envelope, jaxstop.Stage(shown, cost, reward=luck < jnp.sqrt(shown))


def compare() -> list[Comparison]:
    policy, (params_key, key) = jaxstop.SigmoidGrid(), jax.random.split(jax.random.key(0))
    thetas = jaxstop.random_params(policy, params_key, np.arange(POLICIES))

    def simulate(problem: jaxstop.Problem, episodes: int = EPISODES) -> Callable[[], Any]:
        return lambda: jaxstop.rate(jaxstop.simulate(problem, policy, thetas, key, episodes))

    def against_c(episodes: int, rounds: int) -> tuple[Comparison, np.ndarray]:
        run, flag = simulate(jaxstop.MailSorter(), episodes), f"-DEPISODES={episodes}"
        ours, rates, limit, printed = beside_c(run, "limit.c", flag, repeats=5, rounds=rounds)
        if abs(printed["mean"] - rates.mean()) > 5 * rates.std() * (2 / POLICIES) ** 0.5:
            sys.exit(f"limit.c and jaxstop disagree: {printed['mean']} and {rates.mean():.4f}.")
        return Comparison(
            f"{WORK} × {episodes:,}", "hand-vectorised C", ours, limit, 1 / 1.5
        ), rates

    (short, rates), (long, _) = against_c(EPISODES, rounds=4), against_c(1100, rounds=2)
    rows, on_host = [short, long], np.array(thetas)
    for peer, run, goal in [
        ("parallel Numba", lambda: parallel_numba(on_host, EPISODES), 10),
        ("textbook JAX", lambda: simulated_rates(thetas, key, EPISODES), 100),
    ]:
        theirs, their_rates = measure(run, repeats=1)
        require_agreement(peer, rates, their_rates)
        rows.append(Comparison(short.work, peer, short.ours, theirs, goal))

    own = jaxstop.Simulator(lambda x: x, read_envelope, stages=5, uniforms=2, overhead=0.1)
    (users, users_rates), (built_in, _) = measure_in_turn(
        simulate(own), simulate(jaxstop.MailSorter()), repeats=9
    )
    require_agreement("The user's problem", rates, users_rates)
    built_in = built_in._replace(first_s=short.ours.first_s)
    work = "the same, written by a user"
    return [*rows, Comparison(work, "the built-in problem", users, built_in, 1 / 1.5)]

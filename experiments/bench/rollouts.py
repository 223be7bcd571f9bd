"""The million-policy rollouts beside their peers, with the parameters already in memory."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from peers import parallel_numba, textbook_jax
from timing import Comparison, Timing, measure, require_agreement

import jaxstop

POLICIES, EPISODES = 1_000_000, 100
WORK = "million-policy rollouts"


def read_envelope(envelope: jax.Array, stage: Any) -> tuple[jax.Array, jaxstop.Stage]:
    """The mail sorter, as a user would write it from the manual."""
    legibility, luck = envelope
    shown = jnp.minimum(legibility + 0.1 * stage, 1)
    cost = jnp.where(stage > 0, 0.002 + 0.2495 * stage, 0)
    return envelope, jaxstop.Stage(shown, cost, reward=luck < jnp.sqrt(shown))


def compiled_c(source: Path, rates: np.ndarray) -> Timing:
    """A C program that times its own million policies, and prints `run_s` and their `mean` rate."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-march=native", "-ffast-math", "-fopenmp"]
        build = ["cc", *flags, str(source), "-lm", "-o", f"{folder}/limit"]
        compiling, _ = measure(lambda: subprocess.run(build, check=True), repeats=1)
        result = json.loads(subprocess.check_output(f"{folder}/limit"))
    if abs(result["mean"] - rates.mean()) > 5 * rates.std() * (2 / len(rates)) ** 0.5:
        sys.exit(f"{source} and jaxstop disagree: {result['mean']} and {rates.mean():.4f}.")
    return Timing(compiling.first_s + result["run_s"], result["run_s"])


def compare(c_source: Path | None) -> list[Comparison]:
    policy, (params_key, key) = jaxstop.SigmoidGrid(), jax.random.split(jax.random.key(0))
    thetas = jaxstop.random_params(policy, params_key, np.arange(POLICIES))

    def simulate(problem: jaxstop.Problem) -> tuple[Timing, np.ndarray]:
        return measure(
            lambda: jaxstop.rate(jaxstop.simulate(problem, policy, thetas, key, EPISODES)), 9
        )

    ours, rates = simulate(jaxstop.MailSorter())
    users, users_rates = simulate(
        jaxstop.Simulator(
            lambda uniforms: uniforms, read_envelope, stages=5, uniforms=2, overhead=0.1
        )
    )
    require_agreement("The user's problem", rates, users_rates)
    rows = [Comparison("the same, written by a user", "the built-in problem", users, ours, 1 / 1.5)]
    if c_source is not None:
        wide = Path("/proc/cpuinfo").exists() and "avx512f" in Path("/proc/cpuinfo").read_text()
        limit = compiled_c(c_source, rates.astype(float))
        rows.insert(0, Comparison(WORK, "hand-vectorised C", ours, limit, 1 / 3 if wide else 1 / 2))
    on_host = np.array(thetas)
    for peer, run, repeats, goal in [
        ("parallel Numba", lambda: parallel_numba(on_host, EPISODES), 3, 10),
        ("textbook JAX", lambda: textbook_jax(thetas, key, EPISODES), 2, 100),
    ]:
        theirs, their_rates = measure(run, repeats)
        require_agreement(peer, rates, their_rates)
        rows.insert(0, Comparison(WORK, peer, ours, theirs, goal))
    return rows

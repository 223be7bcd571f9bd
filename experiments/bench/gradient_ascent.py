"""The paper's Figure 2, 1000 runs of DGA, beside the same runs in C and in vectorised NumPy."""

import sys

import jax
import numpy as np
import optax
from timing import Comparison, beside_c, measure, require_agreement

import jaxstop

RUNS, STEPS, BATCH = 1000, 1000, 10

problem, policy = jaxstop.MailSorter(), jaxstop.SigmoidGrid()


def figure_2(theta: jax.Array, key: jax.Array) -> jax.Array:
    value = jaxstop.value_function(problem, policy, jaxstop.rate, jaxstop.score_function, BATCH)
    optimizer = jaxstop.dga(value, optax.sgd(lambda count: 5 / (count + 1)))
    return jaxstop.train(optimizer, theta, key, STEPS)[0]


def with_numpy(thetas: np.ndarray) -> np.ndarray:
    """All the runs at once in float32, on the last axis, with the gradient worked out by hand."""
    random, theta = np.random.default_rng(0), thetas.copy()
    stage = np.arange(4, dtype=np.float32)[:, None, None]
    first_cell = (25 * np.arange(RUNS) + 5 * stage).astype(np.int32)
    time_after = np.cumsum([0.1, *(0.002 + 0.2495 * np.arange(1, 5))], dtype=np.float32)
    for step in range(1, STEPS + 1):
        legibility, luck, coin = random.random((3, BATCH, RUNS), np.float32)
        cell = first_cell + np.minimum(5 * legibility + 0.5 * stage, 4).astype(np.int32)
        go = (1 / (1 + np.exp(-theta.clip(-80)))).take(cell)
        score, survival, reached = np.empty_like(go), 1, True
        extra = np.zeros(coin.shape, np.int8)
        for k in range(4):
            survival = survival * go[k]
            goes_on = coin < survival
            score[k], reached = (goes_on - go[k]) * reached, goes_on
            extra += goes_on
        reward, time = luck**2 < legibility + np.float32(0.1) * extra, time_after.take(extra)
        mean_reward, mean_time = reward.mean(0, np.float32), time.mean(0)
        score *= (reward - mean_reward / mean_time * time) * (5 / step / BATCH / mean_time)
        theta += np.bincount(cell.ravel(), score.ravel(), theta.size).reshape(theta.shape)
    return theta


def compare() -> list[Comparison]:
    start_key, key = jax.random.split(jax.random.key(0))
    thetas = jaxstop.random_params(policy, start_key, np.arange(RUNS))
    with_jaxstop = jaxstop.map_runs(figure_2)
    keys, on_host = jax.random.split(key, RUNS), np.array(thetas)
    ours, trained, limit, printed = beside_c(
        lambda: with_jaxstop(thetas, keys), "limit_training.c", repeats=9, rounds=4
    )
    theirs, their_trained = measure(lambda: with_numpy(on_host), 5)
    true_rate = jax.vmap(lambda theta: problem.exact_rate(policy, theta))
    require_agreement("NumPy", true_rate(trained), true_rate(their_trained))
    # C's median, from other starts, should split our runs in half, within five standard errors.
    if abs(np.mean(true_rate(trained) < printed["median"]) - 0.5) > 5 * (0.5 / RUNS) ** 0.5:
        sys.exit(f"limit_training.c and jaxstop disagree: its median is {printed['median']}.")
    work = "Figure 2: 1000 runs of DGA"
    return [
        Comparison(work, "hand-vectorised C", ours, limit, 1 / 2.5),
        Comparison(work, "vectorised NumPy", ours, theirs, 8),
    ]

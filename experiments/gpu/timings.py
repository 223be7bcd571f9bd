"""jaxstop on XLA beside textbook JAX. Each size is divided by `shrink`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import textbook
import workloads
from pyarrow import csv
from timing import Comparison, Timing, measure, require_agreement

import jaxstop
from jaxstop.fitting.choice_points import ChoicePoints
from jaxstop.fitting.families import SMALL_MLP
from jaxstop.fitting.scaled_sets import as_tables

PEER = "textbook JAX"
SORTER, GRID = jaxstop.MailSorter(), jaxstop.SigmoidGrid()
true_rates = jax.jit(jax.vmap(lambda theta: SORTER.exact_rate(GRID, theta)))


def compare(folder: Path, shrink: int) -> Iterator[Comparison]:
    yield baseline(1_000_000 // shrink)
    yield figure_2(100_000 // shrink)
    yield sweep(folder, 10_000 // shrink)
    yield fit_training(max(16 // shrink, 1))


def baseline(policies: int) -> Comparison:
    key = jax.random.key(0)

    @jax.jit
    def by_the_book(key: Any) -> Any:
        thetas = 2 * jax.random.normal(jax.random.fold_in(key, 1), (policies, 5, 5))
        rates = textbook.simulated_rates(thetas, key, 100, chunk=min(policies, 100_000))
        return rates.mean(), rates.std(), rates.min(), rates.max()

    ours, found = measure(
        lambda: jaxstop.random_baseline(SORTER, GRID, key, policies=policies).mean, 9
    )
    theirs, (mean, spread, *_) = measure(lambda: by_the_book(key))
    if abs(found - mean) > 5 * spread * (2 / policies) ** 0.5:
        raise SystemExit(f"{PEER} and jaxstop disagree on the baseline: {mean} and {found}.")
    return Comparison(f"the baseline, {policies:,} × 100", PEER, ours, theirs, None, "under 5 ms")


def figure_2(runs: int) -> Comparison:
    transform = optax.sgd(lambda count: 5 / (count + 1))
    value = jaxstop.value_function(SORTER, GRID, jaxstop.rate, jaxstop.score_function, 10)
    train = jaxstop.map_runs(
        lambda theta, key: jaxstop.train(jaxstop.dga(value, transform), theta, key, 1000)[0]
    )
    by_the_book = jax.jit(
        jax.vmap(partial(textbook.ascend, transform=transform, steps=1000, batch=10))
    )
    starts = jaxstop.random_params(GRID, jax.random.key(0), np.arange(runs))
    keys = jax.random.split(jax.random.key(1), runs)
    ours, trained = measure(lambda: train(starts, keys))
    theirs, their_trained = measure(lambda: by_the_book(starts, keys), 1)
    require_agreement(PEER, true_rates(trained), true_rates(their_trained))
    return Comparison(f"Figure 2, {runs:,} runs", PEER, ours, theirs, None, "under 1 s")


def sweep(folder: Path, seeds: int) -> Comparison:
    """Both compile on every call, as a command would. Only ours writes files and tests a winner."""
    rates, outs = np.logspace(-3, 0, 10), (folder / f"timed-{n}" for n in range(2))
    settings = {"estimator": "score_function", "steps": 500, "batch": 32}
    spec = {
        "seeds": seeds,
        "optimizer": settings | {"learning_rate": rates.tolist()},
        "score": {"hard": False},
    }

    def by_the_book() -> Any:
        def run(rate: Any, key: Any) -> Any:
            return textbook.ascend(jax.numpy.zeros((5, 5)), key, optax.adam(rate), 500, 32)

        keys = jax.random.split(jax.random.key(0), 10 * seeds)
        return true_rates(jax.jit(jax.vmap(run))(rates.repeat(seeds), keys))

    ours, _ = measure(lambda: jaxstop.run_sweep(spec, next(outs)), 1)
    theirs, scores = measure(by_the_book, 1)
    require_agreement(PEER, csv.read_csv(folder / "timed-1/results.csv")["objective"], scores)
    return Comparison(f"a sweep of {10 * seeds:,} runs, with compiling", PEER, ours, theirs, None)


def fit_training(sets: int) -> Comparison:
    """The MLP at six prices, on each of the training sets that nested folds need."""
    traces = workloads.votes(1000)
    scaled = SMALL_MLP.prepare(ChoicePoints(traces), 2e-6)
    table = scaled.inputs, np.diff(scaled.spent, prepend=scaled.spent[:, :1]), scaled.reward
    policy, batch = jaxstop.MLP(len(scaled.names), width=8), as_tables([scaled])[1]

    def run(table: Any, price: Any, logit: Any) -> Any:
        start = policy.with_logit_raised(policy.prior().mean, logit)
        penalty = 0.04 / scaled.groups**0.5
        return textbook.train_mlp(start, jax.random.key(0), table, price, penalty, batch)

    by_the_book = jax.jit(jax.vmap(jax.vmap(run, (None, 0, 0)), (0, None, None)))
    tables = [np.stack([column] * sets) for column in table]
    ours, _ = measure(lambda: SMALL_MLP.learn([scaled] * sets, seed=0))
    theirs, _ = measure(lambda: by_the_book(tables, scaled.prices, scaled.logits))
    return Comparison(f"`fit`'s MLP, {6 * sets} runs", PEER, ours, theirs, None)


def whole_fit(shrink: int) -> tuple[str, Timing]:
    traces = workloads.votes(max(1500 // shrink, 20))
    timing, _ = measure(lambda: jaxstop.fit(traces, price=2e-6), 1)
    return f"all of `fit`, {len(traces.cost):,} rows", timing

"""Sweep each example, and hold its winners to the known answers on ten million new instances."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import max_call
import numpy as np
import secretary
import wald

import jaxstop

EPISODES = 10_000_000
SORTER, PRICE = jaxstop.MailSorter(5.0), 0.01
EXAMPLES: dict[str, Any] = {  # the objective, and each task's problem and known answer
    "secretary": (jaxstop.reward, [(secretary.problem(), secretary.best_possible())]),
    "wald": (jaxstop.price(PRICE), [(wald.problem(), wald.best_possible(PRICE))]),
    "max_call": (jaxstop.reward, [(max_call.problem(n), x) for n, x in max_call.PUBLISHED.items()]),
    "equinox_network": (jaxstop.rate, [(SORTER, 0.14354)]),
    "cma_es": (jaxstop.rate, [(SORTER, 0.14330)]),
}


def reached_and_known(name: str, seed: int = 0) -> Iterator[tuple[float, float]]:
    objective, tasks = EXAMPLES[name]
    with tempfile.TemporaryDirectory() as out:
        winners = jaxstop.run_sweep(Path(__file__).with_name(f"{name}.toml"), out, seed=seed)[
            "best"
        ]
        for winner, (problem, known) in zip(winners, tasks, strict=True):
            fitted = jaxstop.load_policy(Path(out, winner["file"]))
            assert isinstance(fitted, jaxstop.FittedPolicy)
            alone, key = jax.tree.map(lambda x: x[None], fitted.params), jax.random.key(1000 + seed)
            means = jaxstop.simulate(problem, jaxstop.Hard(fitted.policy), alone, key, EPISODES)
            yield float(objective(means)[0]), known


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EXAMPLES), help="of the examples")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    print("| example | known | reached, mean | mean gap | worst gap |\n|---|--:|--:|--:|--:|")
    for name in args.names:
        by_seed = np.array([list(reached_and_known(name, seed)) for seed in range(args.seeds)])
        for reached, known in by_seed.transpose(1, 2, 0):
            gaps = reached / known - 1
            figures = (
                f"{known[0]:#.4g} | {reached.mean():#.4g} | {gaps.mean():+.2%} | {gaps.min():+.2%}"
            )
            print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

"""Rebuild the learned agent that jaxstop ships, by cross-entropy on generated tasks alone."""

import argparse
import sys
from collections.abc import Callable

import jax
import numpy as np

import jaxstop
from jaxstop import ojt

TASKS, POPULATION, ELITES = 64, 40, 10


def train_rule(
    agent: Callable[..., ojt.Agent], lesson: Callable, key: jax.Array, generations: int
) -> dict[str, np.ndarray]:
    value = ojt.agent_value(agent, lesson, TASKS)
    optimizer = jaxstop.cross_entropy(
        value, std=0.6, population=POPULATION, elites=ELITES, smoothing=0.6, min_std=0.2
    )
    state, step, means = optimizer.init(ojt.Learned.untrained().budget), jax.jit(optimizer.step), []
    for generation, step_key in enumerate(jax.random.split(key, generations), start=1):
        state, elite_value = step(state, step_key)
        means.append(state.params)
        print(f"{lesson.__name__} {generation}: {-elite_value:.4f} a query", file=sys.stderr)
    # Each generation meets new tasks, so the mean wanders. Its late average is steadier.
    late = means[-max(generations // 4, 1) :]
    return jax.tree.map(lambda *leaves: np.array(leaves, float).mean(axis=0).round(4), *late)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="jaxstop/ojt/learned.json", metavar="FILE")
    parser.add_argument("--generations", type=int, default=70)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    keys, start = jax.random.split(jax.random.key(args.seed)), ojt.Learned.untrained()
    budget = train_rule(
        lambda rule: ojt.Learned(rule, start.utility), ojt.budget_lesson, keys[0], args.generations
    )
    utility = train_rule(
        lambda rule: ojt.Learned(budget, rule), ojt.utility_lesson, keys[1], args.generations
    )
    ojt.Learned(budget, utility).save(args.out)


if __name__ == "__main__":
    main()

"""The secretary problem: hire the best of those who come in turn, knowing only ranks so far."""

from typing import Any

import jax.numpy as jnp

import jaxstop


def problem(applicants: int = 20) -> jaxstop.Simulator:
    def step(state: Any, stage: Any) -> tuple[Any, jaxstop.Stage]:
        merits, best_so_far = state
        leads = merits[stage] > best_so_far
        shown = [2.0 * leads - 1, 4 * stage / applicants - 2]
        hired_the_best = leads & (merits[stage] == merits.max())
        state = merits, jnp.maximum(best_so_far, merits[stage])
        return state, jaxstop.Stage(shown, cost=0.0, reward=hired_the_best)

    return jaxstop.Simulator(
        lambda merits: (merits, 0.0),
        step,
        stages=applicants,
        uniforms=applicants,
        feature_names=["leads", "lateness"],
    )


def best_possible(applicants: int = 20) -> float:
    """Let some pass, and then take the first who leads."""
    passed = range(1, applicants)
    return max(k / applicants * sum(1 / i for i in range(k, applicants)) for k in passed)

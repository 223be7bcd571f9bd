"""A sequential test of a weak signal's sign, and a small network that decides when to stop."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxstop

STAGES, WIDTH = 20, 8


def problem(signal: float = 0.35) -> jaxstop.Simulator:
    def start(uniforms: jax.Array) -> Any:
        sign = jnp.where(uniforms[0] < 0.5, 1.0, -1.0)
        return sign, signal * sign + jax.scipy.special.ndtri(uniforms[1:]), 0.0

    def step(state: Any, stage: Any) -> tuple[Any, jaxstop.Stage]:
        sign, samples, total = state
        total += samples[stage]
        features = [abs(total) / 3, stage / STAGES]
        return (sign, samples, total), jaxstop.Stage(features, cost=1.0, reward=total * sign > 0)

    return jaxstop.Simulator(
        start, step, stages=STAGES, uniforms=1 + STAGES, feature_names=["lead", "elapsed"]
    )


@dataclass(frozen=True)
class Network(jaxstop.Policy):
    def prior(self) -> jaxstop.Prior:
        mean = {"in": np.zeros((2, WIDTH)), "bias": np.zeros(WIDTH), "out": np.zeros(WIDTH)}
        return jaxstop.Prior(mean, jax.tree.map(np.ones_like, mean))

    def continue_probability(self, params: Any, stage: Any, features: Any) -> jax.Array:
        return jax.nn.sigmoid(jnp.tanh(features @ params["in"] + params["bias"]) @ params["out"])

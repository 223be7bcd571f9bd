"""A simulator and a policy as a user would write them from the manual."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

import jaxstop


def votes(stages: int) -> jaxstop.Simulator:
    """Voters of unknown skill, asked in turn."""

    def start(uniforms: jax.Array) -> Any:
        return jnp.where(uniforms[1:] < 0.4 + 0.6 * uniforms[0], 1.0, -1.0), 0.0

    def step(state: Any, stage: Any) -> tuple[Any, jaxstop.Stage]:
        ballots, tally = state
        tally += ballots[stage]
        features = [jnp.abs(tally), stage / stages]
        return (ballots, tally), jaxstop.Stage(features, 1.0, (jnp.sign(tally) + 1) / 2)

    return jaxstop.Simulator(start, step, stages=stages, uniforms=1 + stages)


@dataclass(frozen=True)
class FallingBar(jaxstop.Policy):
    """Stop when the lead passes a bar that falls as time runs out."""

    def prior(self) -> jaxstop.Prior:
        return jaxstop.Prior(mean=jnp.array([2.0, 0.0]), std=jnp.ones(2))

    def continue_probability(self, params: Any, stage: Any, features: Any) -> jax.Array:
        bar = params[0] * jnp.exp(-params[1] * features[..., 1])
        return jax.nn.sigmoid(3 * (bar - features[..., 0]))


def sequential_test(stages: int = 20) -> jaxstop.Simulator:
    """A weak signal of unknown sign, observed in noise once at each stage."""

    def start(uniforms: jax.Array) -> Any:
        noise = jax.scipy.special.ndtri(uniforms[1:].clip(1e-6, 1 - 1e-6))
        return jnp.where(uniforms[0] < 0.5, 1.0, -1.0), noise, 0.0

    def step(state: Any, stage: Any) -> tuple[Any, jaxstop.Stage]:
        sign, noise, total = state
        total += 0.35 * sign + noise[stage]
        features, is_right = [jnp.abs(total) / 3, stage / stages], total * sign > 0
        return (sign, noise, total), jaxstop.Stage(features, 1.0, jnp.where(is_right, 1.0, 0.0))

    return jaxstop.Simulator(start, step, stages=stages, uniforms=1 + stages)

"""Wald's sequential test of which way a normal mean lies, with a policy of one's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

import jaxstop

MEAN, MOST_SAMPLES = 0.4, 40


def problem() -> jaxstop.Simulator:
    def start(uniforms: jax.Array) -> Any:
        truth = (uniforms[0] < 0.5).astype(int)
        samples = MEAN * (2 * truth - 1) + 2**0.5 * jax.lax.erf_inv(2 * uniforms[1:] - 1)
        return truth, samples, 0.0

    def step(state: Any, stage: Any) -> tuple[Any, jaxstop.Stage]:
        truth, samples, log_odds = state
        log_odds += 2 * MEAN * samples[stage]
        rewards = jnp.arange(2) == truth
        return (truth, samples, log_odds), jaxstop.Stage(log_odds, 1.0, rewards)

    return jaxstop.Simulator(
        start, step, stages=MOST_SAMPLES, uniforms=1 + MOST_SAMPLES, feature_names=["log_odds"]
    )


@dataclass(frozen=True)
class Wald(jaxstop.Policy):
    """Sample until the log-odds pass a bound, either way, and answer by their sign."""

    sharpness: float = 8.0

    def prior(self) -> jaxstop.Prior:
        return jaxstop.Prior(mean=np.array(1.0), std=np.array(0.5))

    def continue_probability(self, params: Any, stage: Any, features: Any) -> jax.Array:
        return jax.nn.sigmoid(self.sharpness * (params - abs(features[..., 0])))

    def answer_probabilities(self, params: Any, stage: Any, features: Any) -> jax.Array:
        return jax.nn.one_hot((features[..., 0] > 0).astype(int), 2)

    def plain_should_stop(self, params: float, stage: int, inputs: list[float]) -> bool:
        return abs(inputs[0]) > params

    def plain_answer(self, params: float, stage: int, inputs: list[float]) -> int:
        return int(inputs[0] > 0)

    def in_words(self, params: Any, inputs: Sequence[Any]) -> str:
        return f"Stop when {inputs[0].name} is beyond ±{params:.3g}, and answer by its sign."


def best_possible(price: float, mean: float = MEAN, most_samples: int = MOST_SAMPLES) -> float:
    """By dynamic programming over a grid of log-odds, from the last sample back."""
    odds = np.linspace(-12, 12, 1201)
    belief, moves = expit(odds)[:, None], (odds - odds[:, None]) / (2 * mean)
    chances = belief * np.exp(-((moves - mean) ** 2) / 2)
    chances += (1 - belief) * np.exp(-((moves + mean) ** 2) / 2)
    chances /= chances.sum(axis=1, keepdims=True)
    value = answering = expit(abs(odds))
    for _ in range(most_samples - 1):
        value = np.maximum(answering, chances @ value - price)
    return float((chances @ value)[len(odds) // 2] - price)

from dataclasses import dataclass

import jax
import numpy as np
import offer_settings

import jaxstop


def problem():
    def step(offers, stage):
        return offers, jaxstop.Stage(offers[stage], 0.0, offer_settings.SCALE * offers[stage])

    return jaxstop.Simulator(lambda u: u, step, stages=3, uniforms=3)


@dataclass(frozen=True)
class Product(jaxstop.Policy):
    def prior(self):
        return jaxstop.Prior(np.zeros(2), np.ones(2))

    def continue_probability(self, params, stage, features):
        return jax.nn.sigmoid(params[0] * params[1] * (features[0] - 0.5))

"""The default start leaves no network unable to learn, and moves nothing else."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxstop as js
from jaxstop.core.starts import stuck_at_the_mean


@dataclass(frozen=True)
class Network(js.Policy):
    mean: float = 0.0
    squash: Any = field(default=jnp.tanh, metadata=js.STATIC)

    def prior(self):
        shapes = {"in": (4,), "shift": (4,), "out": (4,), "bias": ()}
        return js.Prior(*({k: jnp.full(x, c) for k, x in shapes.items()} for c in (self.mean, 1.0)))

    def continue_probability(self, params, stage, features):
        hidden = self.squash(features[0] * params["in"] + params["shift"])
        return jax.nn.sigmoid(hidden @ params["out"] + params["bias"])


def step(offers, stage):
    return offers, js.Stage(4 * offers[stage] - 2, 0.0, offers[stage])


OFFERS = js.Simulator(lambda u: u, step, stages=2, uniforms=2)
"""The best rule takes an offer above 1/2 and earns 5/8. One that reads nothing earns 1/2."""
SPEC = {"problem": OFFERS, "policy": Network(), "objective": js.reward}


def test_a_network_with_a_zero_mean_learns_in_a_sweep(tmp_path):
    (best,) = js.run_sweep(SPEC, tmp_path / "default")["best"]
    assert best["test"]["objective"] == pytest.approx(5 / 8, abs=0.005)
    asked = SPEC | {"policy": {"target": Network(), "start": "mean"}}
    (best,) = js.run_sweep(asked, tmp_path / "asked")["best"]
    assert best["test"]["objective"] == pytest.approx(1 / 2, abs=0.005)


def test_it_learns_in_a_search(tmp_path):
    searched = {"optimizer": {"learning_rate": [0.05, 0.1]}, "tune": {"trials": 2, "rungs": 2}}
    best = js.tune(SPEC | searched, tmp_path)["best"]
    assert best["test"]["objective"] == pytest.approx(5 / 8, abs=0.005)


def test_it_learns_in_a_fit():
    offers = np.random.default_rng(0).random((2000, 2))
    logs = js.Traces.from_arrays(offers, 1, offers)
    fitted = js.fit(logs, price=1e-3, families=[Network()], folds=2)
    assert js.evaluate(fitted, logs).reward == pytest.approx(5 / 8, abs=0.015)


@pytest.mark.parametrize("squash", [jnp.tanh, jax.nn.relu, jax.nn.sigmoid])
@pytest.mark.parametrize("mean", [0.0, 0.1])
def test_dead_and_equal_units_are_found(mean, squash):
    policy = Network(mean, squash)
    stuck = ravel_pytree(policy.prior().mean)[1](stuck_at_the_mean(OFFERS, policy).astype("f"))
    assert {name: x.mean() for name, x in stuck.items()} == {
        "in": 1,
        "shift": 1,
        "out": 1,
        "bias": 0,
    }


@pytest.mark.parametrize(
    "policy",
    [
        type("OwnLine", (js.Logistic,), {})(1, stages=2),
        type("OwnGrid", (js.SigmoidGrid,), {})(2, 50),
        type("OwnThreshold", (js.Threshold,), {})(2, sharpness=1000.0),
        type("OwnNetwork", (js.MLP,), {})(1, depth=3),
    ],
    ids=lambda policy: type(policy).__name__,
)
def test_a_mean_that_can_learn_is_left_alone(policy):
    assert stuck_at_the_mean(OFFERS, policy) is None

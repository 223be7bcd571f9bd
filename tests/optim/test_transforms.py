"""Transforms whose answer lies elsewhere than where they take gradients, against Optax's loops."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from optax.contrib import sam, schedule_free_adamw, schedule_free_eval_params

import jaxstop as js

KEY, STEPS = jax.random.key(0), 7
START = {"a": jnp.array([0.0, 1.0]), "b": jnp.array(2.0)}
FREE = schedule_free_adamw(0.5, b1=0.5)
AHEAD = optax.lookahead(optax.sgd(0.1), 3, 0.5)
SHARP = sam(optax.sgd(0.1), optax.sgd(0.3))


def loss(params):
    return sum(((leaf - 3) ** 2).sum() for leaf in jax.tree.leaves(params))


def by_optax(transform, params, steps=STEPS, loss=loss):
    state = transform.init(params)
    for _ in range(steps):
        updates, state = transform.update(
            jax.grad(loss)(getattr(params, "fast", params)), state, params
        )
        params = optax.apply_updates(params, updates)
    return state, params


def averaged():
    return schedule_free_eval_params(*by_optax(FREE, START))


CASES = {
    "schedule-free": (FREE, averaged),
    "in a chain": (optax.chain(optax.clip(100), FREE), averaged),
    "wrapped": (optax.apply_if_finite(FREE, 1), averaged),
    "flattened": (optax.flatten(FREE), averaged),
    "for some parameters": (
        optax.partition({0: FREE, 1: optax.set_to_zero()}, {"a": 0, "b": 1}),
        lambda: averaged() | {"b": 2.0},
    ),
    "lookahead": (AHEAD, lambda: by_optax(AHEAD, optax.LookaheadParams(START, START))[1].slow),
    "SAM, in mid-detour": (SHARP, lambda: by_optax(SHARP, START, STEPS - 1)[1]),
}


@pytest.mark.parametrize("name", CASES)
def test_train_gives_the_point_that_optax_says_to_evaluate(name, caplog):
    transform, expected = CASES[name]
    found, _ = js.train(js.dga(lambda x, _: -loss(x), transform), START, KEY, STEPS)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5), found, expected())
    assert not caplog.records


@pytest.mark.parametrize("name", ["schedule-free", "lookahead"])
def test_so_does_adaptive_dga(name):
    def rule(params, key):
        uphill = jax.grad(lambda x: -loss(x))(params)
        fields = dict.fromkeys(js.BoundedGradient._fields, 0)
        certain = jnp.array(js.Status.CERTAIN, int)
        return js.BoundedGradient(**fields | {"gradient": uphill, "status": certain})

    transform, expected = CASES[name]
    found = js.adaptive_dga(rule, transform, START, KEY, STEPS).params
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5), found, expected())


def test_so_does_the_online_learner_and_it_resumes(tmp_path):
    def learner():
        return js.OnlineLearner(js.SigmoidGrid(2, 1), np.zeros((2, 1)), stages=2, transform=pushed)

    # Whatever the outcomes, every gradient is -1.
    push = optax.stateless(lambda gradient, _: -jnp.ones_like(gradient))
    pushed = optax.chain(push, FREE)
    first, second = learner(), learner()
    for _ in range(300):
        first.should_stop(ticket := first.start(), 0.5, 1.0, last=True)
        first.report(ticket, 1.0)
    first.save(tmp_path / "learner.json")
    second.load(tmp_path / "learner.json")
    expected = schedule_free_eval_params(*by_optax(FREE, jnp.zeros((2, 1)), 3, lambda x: -x.sum()))
    np.testing.assert_allclose([first.params, second.params], [expected] * 2, rtol=1e-5)


@pytest.mark.parametrize("engine", ["fused", "xla"])
def test_a_sweep_scores_and_saves_that_point(tmp_path, engine):
    def pushed(rate):
        return optax.chain(optax.stateless(lambda gradient, _: jnp.ones_like(gradient)), FREE)

    spec = {"optimizer": {"transform": pushed, "steps": STEPS}, "score": {"hard": False}}
    (best,) = js.run_sweep(spec, tmp_path, engine=engine)["best"]
    expected = schedule_free_eval_params(*by_optax(FREE, jnp.zeros((5, 5)), loss=jnp.sum))
    np.testing.assert_allclose(js.load_policy(tmp_path / best["file"]).params, expected, 1e-5)
    rate = js.MailSorter().exact_rate(js.SigmoidGrid(), expected)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "results.csv").objective, rate, 1e-4)

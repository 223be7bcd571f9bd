import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

import jaxstop as js
from tests.oracles import assert_mean_is

KEY = jax.random.key(0)
POLICY, FAIR_COIN = js.Logistic(1), {"weights": np.zeros((1, 1)), "bias": np.zeros(1)}


def keep(randomness):
    return randomness


def exponential_times(u, k):
    return u, js.Stage(features=0.0, cost=-2 * jnp.log(u[k]), reward=k)


def exponential_times_from_a_key(key, k):
    key, now = jax.random.split(key)
    return key, js.Stage(features=0.0, cost=2 * jax.random.exponential(now), reward=k)


@pytest.mark.parametrize("stages", [3, 12])
@pytest.mark.parametrize("keyed", [False, True])
def test_random_stage_times_have_the_right_means(stages, keyed):
    step, uniforms = (exponential_times_from_a_key, None) if keyed else (exponential_times, stages)
    problem = js.Simulator(keep, step, stages=stages, uniforms=uniforms, overhead=1)
    js.check_problem(problem, POLICY)
    run = 2 - 2.0 ** (1 - stages)
    outcome = js.rollout(problem, POLICY, FAIR_COIN, KEY, 100_000)
    assert_mean_is(np.stack(outcome, 1), [run - 1, 1 + 2 * run, run])


@pytest.mark.parametrize("estimator", [js.exact_sum, js.score_function, js.stage_baseline])
def test_what_follows_the_last_stage_is_never_used(estimator):
    def step(u, k):
        value = jnp.where(k > 1, jnp.nan, 1.0)
        return u, js.Stage(value, value, value, last=k == 1)

    problem = js.Simulator(keep, step, stages=4, uniforms=0)
    js.check_problem(problem)
    value = js.value_function(problem, POLICY, js.price(1), estimator, 100_000)
    worth, slope = jax.value_and_grad(value)(FAIR_COIN, KEY)
    np.testing.assert_allclose([worth, slope["bias"][0]], [-0.5, 0.25], atol=0.01)


def test_new_constants_compile_nothing():
    traced = []

    def step(cost, u, k):
        traced.append(k)
        return u, js.Stage(0.0, cost, 1.0)

    def time(cost):
        problem = js.Simulator(keep, Partial(step, cost), stages=1, uniforms=0, overhead=cost)
        return js.rollout(problem, POLICY, FAIR_COIN, KEY, 1).time[0]

    assert (time(1.0), time(3.0)) == (2, 6)
    assert len(traced) == 1


FAULTS = {
    "jnp.where": lambda u, k: (u, js.Stage(u[0], 1.0 if u[0] > 0.5 else 2.0, 1.0)),
    "in place of math": lambda u, k: (u, js.Stage(math.sqrt(u[0]), 1.0, 1.0)),
    "in place of a list": lambda u, k: (u, js.Stage(u[0], [1, 2, 3][k], 1.0)),
    "must return a pair": lambda u, k: js.Stage(u[0], 1.0, 1.0),
    "keep the state's": lambda u, k: (u[0], js.Stage(u[0], 1.0, 1.0)),
    "cost must be a scalar": lambda u, k: (u, js.Stage(u[0], u, 1.0)),
    "features must be a scalar or a vector": lambda u, k: (u, js.Stage(jnp.eye(2), 1.0, 1.0)),
    "Reading step's Stage": lambda u, k: (u, js.Stage({"p": u[0]}, 1.0, 1.0)),
    "true or false": lambda u, k: (u, js.Stage(u[0], 1.0, 1.0, u[1])),
    "out of bounds": lambda u, k: (u, js.Stage(u[k], 1.0, 1.0)),
    "Declare enough": lambda u, k: (u, js.Stage(u[2], 1.0, 1.0)),
    "features is NaN": lambda u, k: (u, js.Stage(jnp.log(u[0] - 0.5), 1.0, 1.0)),
    "negative in 256 of 256 instances, first at stage 2": lambda u, k: (u, js.Stage(0, 1 - k, 1)),
    "reward is NaN or infinite": lambda u, k: (u, js.Stage(u[0], 1.0, jnp.divide(1, k))),
    "two different results": lambda u, k: (u, js.Stage(np.random.random(), 1.0, 1.0)),
    "No instance takes any time": lambda u, k: (u, js.Stage(u[0], 0.0, 1.0)),
    "step raised ZeroDivisionError": lambda u, k: 1 / 0,
    r"Logistic\(2\)": lambda u, k: (u, js.Stage([u[0], k], 1.0, 1.0)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_check_names_the_fault(message):
    problem = js.Simulator(keep, FAULTS[message], stages=3, uniforms=2)
    with pytest.raises(js.InputError, match=message):
        js.check_problem(problem, POLICY, objective=js.rate)


def test_the_check_accepts_a_while_loop():
    def start(key):
        return jax.random.poisson(key, 3.0)

    problem = js.Simulator(start, lambda n, k: (n, js.Stage(n, n, 1.0)), stages=1)
    js.check_problem(problem, POLICY)
    assert_mean_is(js.rollout(problem, POLICY, FAIR_COIN, KEY, 10_000).time, 3)


POLICY_FAULTS = {
    "not a logit": lambda params, k, y: 5 * y[0],
    "from nan": lambda params, k, y: jnp.sqrt(y[0] - 0.5),
    r"shape \(1,\)": lambda params, k, y: y,
    "parameters for every stage": lambda params, k, y: jax.nn.sigmoid(params[k]),
    "jnp.where": lambda params, k, y: 1.0 if y[0] < 0.5 else 0.0,
}


@pytest.mark.parametrize("message", POLICY_FAULTS)
def test_the_check_names_a_policys_fault(message):
    class Faulty(js.Policy):
        continue_probability = staticmethod(POLICY_FAULTS[message])

        def prior(self):
            return js.Prior(np.zeros(3), np.ones(3))

    with pytest.raises(js.InputError, match=message):
        js.check_problem(js.MailSorter(), Faulty())


def test_the_check_says_how_to_declare_a_size():
    def policy(**options):
        @dataclass(frozen=True)
        class ByStage(js.Policy):
            stages: int = field(default=5, **options)

            def prior(self):
                return js.Prior(jnp.zeros(self.stages), jnp.ones(self.stages))

            def continue_probability(self, params, stage, features):
                return jax.nn.sigmoid(params[stage])

        return ByStage()

    js.check_problem(js.MailSorter(), policy(metadata=js.STATIC))
    with pytest.raises(js.InputError, match="STATIC"):
        js.check_problem(js.MailSorter(), policy())


@pytest.mark.optimised
@pytest.mark.parametrize("engine", ["xla", "fused"])
def test_a_long_problem_that_reuses_one_uniform_compiles_and_trains(engine):
    def step(seen, k):
        return seen, js.Stage(seen[k], 0.01, k / 60)

    problem = js.Simulator(
        lambda u: u[1:] + (u[0] < 0.5), step, stages=60, uniforms=61, overhead=1.0
    )
    value = js.value_function(problem, POLICY, js.rate, js.exact_sum, 16)

    def train(key):
        return js.train(js.dga(value, optax.adam(0.1)), FAIR_COIN, key, 100)[0]["bias"]

    assert (js.map_runs(train, engine=engine)(jax.random.split(KEY, 2)) < -1).all()

"""Other units for costs or for rewards give the same policy."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxstop as js
from jaxstop.fitting.selection.splits import shuffled
from tests.oracles import run_live

UNIT = st.floats(-9, 12).map(lambda power: 10.0**power)


def in_other_units(draws):
    """The corners of the range, and some draws from within it."""

    def decorate(test):
        test = given(second=UNIT, point=UNIT)(test)
        test = example(second=1e-9, point=1e12)(example(second=1e12, point=1e-9)(test))
        return settings(max_examples=draws)(test)

    return decorate


def logs(second=1.0, point=1.0):
    """Few values of the feature, so that many instances differ only in their outcomes."""
    rng = np.random.default_rng(0)
    sure = rng.integers(1, 10, (600, 3)) / 10
    right = rng.random((600, 3)) < np.maximum(sure, [0, 0.7, 0.95])
    spent = np.cumsum(rng.integers(1, 4, (600, 3)) * [0.1, 0.3, 0.7], axis=1)
    cost = np.diff(spent, prepend=0)  # equal costs differ in their last bits
    return js.Traces.from_arrays(sure, cost * second, right * point, feature_names=["sure"])


def stages_run(policy, second):
    return [run.stages for run in run_live(policy.start, logs(second))]


@in_other_units(25)
def test_splits(second, point):
    ours, theirs = shuffled(logs(second, point), 0), shuffled(logs(), 0)
    np.testing.assert_array_equal(ours.features, theirs.features)
    np.testing.assert_allclose(ours.cost / second, theirs.cost)
    np.testing.assert_allclose(ours.reward / point, theirs.reward)


GOALS = {
    "rate": lambda second, point: {"overhead": 5 * second},
    "price": lambda second, point: {"price": 0.15 * point / second},
    "budget": lambda second, point: {"budget": 0.8 * second},
    "max_drop": lambda second, point: {"max_drop": 0.2 * point, "reward_range": (0, point)},
}


@pytest.mark.parametrize("goal", GOALS)
def test_fit(goal):
    def fitted(second, point):
        policy = js.fit(logs(second, point), **GOALS[goal](second, point))
        found = policy.evidence["held_out"]
        return stages_run(policy, second), [found["reward"] / point, found["cost"] / second]

    stages, figures = fitted(1.0, 1.0)
    assert len(set(stages)) > 1

    @in_other_units(1)
    def check(second, point):
        assert fitted(second, point) == (stages, pytest.approx(figures))

    check()


def write_table(folder, second, point):
    js.write_traces(logs(second, point), folder / "logs.csv")
    return {"kind": "table", "path": str(folder / "logs.csv"), "overhead": 5 * second}


@pytest.mark.parametrize(
    ("train", "objective", "optimizer"),
    [
        (js.run_sweep, "rate", {"steps": 150}),
        (js.run_sweep, "price", {"steps": 150}),
        (js.run_sweep, "rate", {"kind": "ce_dga", "steps": 5}),
        (js.tune, "rate", {"steps": 150, "learning_rate": {"low": 0.01, "high": 0.1}}),
    ],
)
def test_studies(tmp_path_factory, train, objective, optimizer):
    def trained(second, point):
        folder = tmp_path_factory.mktemp("study")
        price = {"price": 0.15 * point / second} if objective == "price" else {}
        spec = {
            "problem": write_table(folder, second, point),
            "policy": {"kind": "threshold"},
            "objective": {"kind": objective, **price},
            "optimizer": optimizer,
            "tune": {"trials": 4, "batch": 4},
        }
        train(spec, folder / "out")
        (winner,) = (folder / "out" / "best").glob("*.json")
        return stages_run(js.load_policy(winner), second)

    stages = trained(1.0, 1.0)
    assert len(set(stages)) > 1

    @in_other_units(1)
    def check(second, point):
        assert trained(second, point) == stages

    check()


def learned_online(second, point):
    policy, traces = js.SigmoidGrid(3, 2), logs(second, point)
    learner = js.OnlineLearner(policy, np.zeros((3, 2)), stages=3, overhead=5 * second, batch=50)
    for row in traces.starts[:300]:
        ticket = learner.start()
        while not learner.should_stop(ticket, traces.features[row], cost=traces.cost[row]):
            row += 1
        learner.report(ticket, traces.reward[row])
    return learner.params


def test_the_online_learner():
    params = learned_online(1.0, 1.0)
    assert np.abs(params).max() > 0.01

    @in_other_units(2)
    def check(second, point):
        np.testing.assert_allclose(learned_online(second, point), params, atol=1e-4)

    check()

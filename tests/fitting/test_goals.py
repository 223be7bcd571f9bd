"""Fitting for another policy's goal, and for a goal that a contributor adds."""

from dataclasses import dataclass

import numpy as np
import pytest

import jaxstop as js
from jaxstop.fitting import goals
from jaxstop.fitting.criteria import Criterion

QUICK = {"families": ["fixed", "threshold"], "folds": 2}


@pytest.fixture(scope="module")
def table():
    """Each stage alone earns a half. Going on below a confidence of c earns 0.5 + (c − c²) / 2."""
    sure, first, second = np.random.default_rng(0).random((3, 20_000))
    return js.Traces.from_arrays(np.c_[sure, sure], [1, 4], np.c_[first < sure, second < 0.5])


@dataclass(frozen=True, kw_only=True)
class AtLeast(Criterion):
    least: float

    def allows(self, mean_reward, cost):
        return mean_reward >= self.least


@dataclass(frozen=True, kw_only=True)
class MinReward(goals.Goal):
    name, words = "min_reward", "the least cost that earns {min_reward:g}"
    min_reward: float

    def criterion(self):
        return AtLeast(lambda means: -means.time, least=self.min_reward)


def test_a_goal_with_a_constraint_of_its_own_is_met_and_reported(table, monkeypatch, tmp_path):
    monkeypatch.setattr(goals, "GOALS", (*goals.GOALS, MinReward))
    fitted = js.fit(table, goal={"objective": "min_reward", "min_reward": 0.58}, **QUICK)
    assert js.evaluate(fitted, table)[:2] == pytest.approx((0.58, 1 + 4 * 0.2), rel=0.06)
    assert fitted.evidence["in_sample"]["reward"] >= 0.58
    js.save_report(fitted, tmp_path / "report.html")
    assert "the least cost that earns 0.58" in (tmp_path / "report.html").read_text()
    assert js.fit(table, goal=fitted.goal, **QUICK).goal == fitted.goal


def test_an_argument_replaces_the_number_in_another_policys_goal(table):
    goal = js.fit(table, budget=2, overhead=50, **QUICK).goal
    assert js.fit(table, goal=goal, **QUICK).goal == goal
    changed = js.fit(table, goal=goal, budget=3, overhead=0.0, **QUICK).goal
    assert changed == {"objective": "budget", "budget": 3, "overhead": 0}
    with pytest.raises(js.InputError, match="one goal"):
        js.fit(table, goal=goal, price=1)

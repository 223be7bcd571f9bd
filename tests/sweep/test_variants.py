"""Methods are compared on equal terms."""

import json

import numpy as np
import optax
import pandas as pd
import pytest
from scipy import stats

import jaxstop as js
from jaxstop.sweep.runs.budget import count_estimates
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.spec.sections import read_specs
from jaxstop.sweep.study import Study
from tests.oracles import cascade_traces

SPEC = """
seeds = 5
[score]
hard = false
[[optimizer]]
learning_rate = [0.03, 0.1]
episodes = 6400
[[optimizer]]
variant = "the same"
episodes = 6400
eps = 1e-7
[[optimizer]]
kind = "cross_entropy"
population = 12
batch = 50
episodes = 6400
"""


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("variants")
    (folder / "spec.toml").write_text(SPEC)
    return folder, js.run_sweep(folder / "spec.toml", folder / "out")


def test_each_variant_has_its_own_settings_and_spends_its_budget(compared):
    rows = pd.read_csv(compared[0] / "out" / "summary.csv")
    assert rows["optimizer.variant"].tolist() == ["dga", "dga", "the same", "cross_entropy"]
    np.testing.assert_array_equal(rows["optimizer.learning_rate"], [0.03, 0.1, 0.1, np.nan])
    assert (rows.steps.tolist(), rows.episodes.tolist()) == ([100] * 3 + [10], [6400] * 3 + [6000])


def test_a_variant_trains_as_it_would_alone(compared, tmp_path):
    optimizer = {"kind": "cross_entropy", "population": 12, "batch": 50, "steps": 10}
    js.run_sweep({"seeds": 5, "score": {"hard": False}, "optimizer": optimizer}, tmp_path)
    alone, among = (pd.read_csv(x / "results.csv") for x in (tmp_path, compared[0] / "out"))
    assert alone.objective.tolist() == among.objective[15:].tolist()


def test_variants_are_told_apart_only_if_they_differ(compared, cli):
    folder, ((best,)) = compared[0], compared[1]["best"]
    assert [each["tied"] for each in best["variants"]] == [True, True, False]
    exact = pd.read_csv(folder / "out" / "results.csv").objective.to_numpy().reshape(4, 5)
    gaps, worse = exact[best["run"] // 5] - exact[3], best["variants"][2]
    assert (worse["low"], worse["high"]) == pytest.approx(
        stats.ttest_1samp(gaps, 0).confidence_interval(), abs=0.05
    )
    tested = best["tested_over_seeds"]
    assert tested["low"] < exact[best["run"] // 5].mean() < tested["high"]
    printed = cli("sweep", folder / "spec.toml", "--out", folder / "out").out
    assert ("cannot be told apart" in printed, "worse" in printed) == (True, True)


def test_the_variants_of_several_sections_are_crossed():
    policies = [{"kind": "grid", "bins": [2, 3]}, {"kind": "mlp"}]
    prices = [{"kind": "rate"}, {"kind": "price", "price": [0.1, 0.2, 0.3]}]
    plan = Plan(read_specs({"policy": policies, "objective": prices}), 0)
    assert len({json.dumps(plan.varied(each)) for each in range(plan.count)}) == plan.count == 3 * 4


@pytest.mark.parametrize("kind", ["dga", "random_search", "cross_entropy", "ce_dga"])
def test_the_episodes_of_a_step_are_those_that_it_asks_for(kind):
    study = Study(read_specs({"optimizer": {"kind": kind}}), 0, None)
    recipe = study.recipe(study.spec.fixed)
    assert study.episodes_a_step(recipe) == 64 * count_estimates(recipe)


def test_a_budget_serves_a_users_optimiser_and_a_whole_table(tmp_path):
    js.write_traces(cascade_traces(100), tmp_path / "log.csv")
    optimizer = {"target": lambda value: js.cross_entropy(value, 1.0, population=7, elites=2)}
    spec = {
        "problem": {"kind": "table", "path": tmp_path / "log.csv"},
        "optimizer": optimizer | {"batch": 0, "episodes": 1300},
    }
    js.run_sweep(spec, tmp_path / "out")
    results = js.load_study(tmp_path / "out").results
    assert (results["steps"], results["episodes"]) == ([3], [3 * 7 * 60])


def test_a_users_optimiser_keeps_a_setting_of_its_own_called_episodes(tmp_path):
    def mine(value, episodes):
        return js.random_search(value, 1.0, population=episodes)

    js.run_sweep({"optimizer": {"target": mine, "episodes": 4, "steps": 3}}, tmp_path)
    assert js.load_study(tmp_path).results["episodes"] == [3 * 5 * 64]


def test_a_variant_that_always_diverges_is_named(tmp_path):
    broken = {"variant": "broken", "transform": lambda rate: optax.scale(np.nan), "steps": 2}
    (best,) = js.run_sweep({"optimizer": [broken, {"steps": 2}]}, tmp_path)["best"]
    assert {x["variant"]: x["test"] is None for x in best["variants"]} == {
        "dga": False,
        "broken": True,
    }

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from helpers.simulated_logs import draw_groups, evidence_log, with_segments

import jaxstop as js

QUICK = ("fixed", "threshold", "per-stage")
ROWS = {"instance": [1, 1, 2], "stage": [1, 2, 1], "cost": [1] * 3, "reward": [0, 1, 1]}


@pytest.fixture(scope="module")
def population():
    traces = with_segments(evidence_log(0, 40_000, 4))
    latency = np.tile([10.0, 10, 40, 200], 40_000) * np.random.default_rng(0).lognormal(
        0, 0.1, 160_000
    )
    return replace(traces, second_cost=latency, second_cost_name="latency")


def tricky_drop(fitted, traces):
    drops = traces.reward[traces.ends] - traces.reward[fitted.stopping_rows(traces)]
    return drops[traces.segments["kind"] == "tricky"].mean()


def test_a_promise_for_every_segment_protects_the_one_that_the_mean_hides(population):
    table, goal = (
        draw_groups(population, 8000, 0),
        {"max_drop": 0.03, "families": QUICK, "folds": 2},
    )
    overall, each = js.fit(replace(table, segments={}), **goal), js.fit(table, **goal)
    assert tricky_drop(overall, population) > 0.04
    assert tricky_drop(each, population) <= 0.03
    assert each.evidence["saving"]["value"] > 0.2
    assert each.evidence["certificate"]["weakest_segment"]["label"] == "tricky"

    low, high = each.evidence["segments"][1]["loss"]["interval"]
    assert low < tricky_drop(each, population) < high
    claimed = replace(overall, evidence=overall.evidence | {"segments": each.evidence["segments"]})
    moved = [check.name for check in js.check_drift(claimed, population) if check.moved]
    assert moved == ["drop where 'kind' is 'tricky'"]


def test_a_segment_too_small_to_certify_is_named(population):
    table = draw_groups(population, 2000, 0)
    table = replace(table, segments={"customer": ["rare"] * 3 + ["usual"] * 1997})
    evidence = js.fit(table, max_drop=0.03, families=QUICK, folds=2).evidence
    assert evidence["certified"] is False
    assert "'customer' is 'rare'" in evidence["warnings"][0]
    assert evidence["certificate"]["more_groups"] > 20_000


def test_segments_and_a_second_cost_are_no_features_unless_named():
    table = ROWS | {"class": [3, 3, 4], "ms": [5, 6, 7], "x": [0, 0, 0]}
    traces = js.read_traces(table, segments=["class"], second_cost="ms")
    assert traces.feature_names == ("x",)
    assert (traces.segments["class"].tolist(), traces.second_spent.tolist()) == (
        ["3", "4"],
        [5, 11, 7],
    )
    assert js.read_traces(table, ["class"], segments=["class"]).feature_names == ("class",)
    joined = js.Traces.concatenate([traces, traces.take(np.array([1]))])
    assert (joined.segments["class"][-1], joined.second_cost[-1]) == ("4", 7)


def test_a_wide_table_has_them_too():
    table = {
        "lang": ["fr", "de"],
        "reward_1": [0, 1],
        "reward_2": [1, 1],
        "ms_1": [1, 2],
        "ms_2": [5, 6],
    }
    traces = js.read_traces(table, wide=True, costs=[1, 9], segments=["lang"], second_cost="ms")
    assert (traces.segments["lang"].tolist(), traces.second_spent.tolist()) == (
        ["fr", "de"],
        [1, 6, 2, 8],
    )


@pytest.mark.parametrize(
    ("read", "fit", "cause"),
    [
        ({"segments": ["ms"]}, {}, "row 1: instance '1' is in ms '6', but in '5' on row 0"),
        ({"segments": ["lang"]}, {}, "no column is named lang"),
        ({"second_cost": "debt"}, {}, "debt is '-1'. A cost cannot be negative"),
        ({}, {"limits": {"p95": 9}}, "name the column to limit"),
        ({"second_cost": "ms"}, {"limits": {"median": 9}}, "such as p95"),
        ({"second_cost": "ms"}, {"limits": {"mean": 5}}, "first stage alone has a mean of 6"),
    ],
)
def test_mistakes_are_named(read, fit, cause):
    with pytest.raises(js.InputError, match=cause):
        js.fit(js.read_traces(ROWS | {"ms": [5, 6, 7], "debt": [0, -1, 0]}, **read), price=0, **fit)


@pytest.mark.parametrize(
    "goal", [{"price": 0.005}, {"budget": 2.0}, {"overhead": 200}, {"max_drop": 0.05}]
)
@pytest.mark.parametrize(("statistic", "most"), [("mean", 35), ("p90", 100)])
def test_a_limit_holds_on_new_data_beside_any_goal(population, goal, statistic, most):
    table = replace(draw_groups(population, 3000, 0), segments={})
    fitted = js.fit(table, **goal, limits={statistic: most}, families=QUICK, folds=2)
    latency = population.second_spent[fitted.stopping_rows(population)]
    truth = latency.mean() if statistic == "mean" else np.quantile(latency, 0.9)
    low, high = fitted.evidence["second_cost"]["statistics"][statistic]["interval"]
    assert low <= truth <= min(high, most)
    assert fitted.evidence["in_sample"]["stages"] > 1.3
    assert not any(check.moved for check in js.check_drift(fitted, population))
    slower = replace(population, second_cost=4 * population.second_cost)
    assert [check.kind for check in js.check_drift(fitted, slower) if check.moved] == ["limit"]


def test_under_a_limit_it_finds_what_brute_force_does(population):
    def figures(policy):
        rows = policy.stopping_rows(population)
        utility = (population.reward[rows] - 0.005 * population.spent[rows]).mean()
        return utility, np.mean(population.second_spent[rows] > 100)

    grid = itertools.product([1, 1.5, 2, 3], [1, 1.5, 2, 3], [0, 0.3, 0.5, 0.7, 1])
    tried = [
        figures(js.FittedPolicy(js.Threshold(3), {"thresholds": np.array(x)}, ("margin",), 4))
        for x in grid
    ]
    fitted = js.fit(
        draw_groups(population, 15_000, 0),
        price=0.005,
        limits={"p95": 100},
        families=["per-stage"],
        folds=2,
    )
    utility, late = figures(fitted)
    assert late <= 0.05
    assert utility > max(each for each, share in tried if share <= 0.05) - 0.002


def test_with_no_certificate_nothing_that_breaks_a_limit_is_saved(cli, population, tmp_path):
    js.write_traces(draw_groups(population, 60, 0), tmp_path / "log.csv")
    fit = "fit", tmp_path / "log.csv", "--out", tmp_path / "p.json", "--second-cost", "latency"
    flags = "--max-drop", 0.01, "--family", "threshold", "--report", tmp_path / "r.html"
    refused = cli(*fit, *flags, "--limit", "p95=100")
    assert (refused.code, [x.name for x in tmp_path.iterdir()]) == (2, ["log.csv"])
    assert "above the 100 in --limit" in refused.err
    assert cli(*fit, *flags, "--limit", "p95=1000", "--json").json["certified"] is False


def test_a_narrowly_certified_policy_is_held_to_its_limit_by_its_own_figures(population):
    """Some tenths of the testing groups then fall back on every stage, which is not saved."""
    for seed in range(7, 12):
        try:
            table, limits = draw_groups(population, 1500, seed), {"p95": 100}
            evidence = js.fit(table, max_drop=0.05, limits=limits, families=QUICK).evidence
        except js.InputError as error:
            evidence = {"certified": "could not be certified" not in str(error)}
        assert evidence["certified"] == ("second_cost" in evidence)


def test_a_limit_that_rules_out_one_family_leaves_the_others_their_certificate():
    sure, luck = np.random.default_rng(0).random((2, 3000))
    reward, columns = np.c_[luck < sure**0.25, np.ones(3000)], np.c_[sure, sure]
    table = js.Traces.from_arrays(columns, [1, 4], reward, second_cost=[50, 300])
    assert js.fit(table, max_drop=0.05, limits={"mean": 300}, families=QUICK).evidence["certified"]


def test_a_learned_score_keeps_a_limit(population):
    table = draw_groups(population, 2000, 0)
    fitted = js.fit(table, price=0.001, limits={"p99": 100}, families=["logistic"], folds=2)
    assert np.mean(table.second_spent[fitted.stopping_rows(table)] > 100) <= 0.01


def test_the_commands_carry_segments_limits_and_units_into_the_report(cli, population, tmp_path):
    log, policy, report = (tmp_path / name for name in ("log.csv", "policy.json", "report.html"))
    table = draw_groups(population, 3000, 0)
    js.write_traces(
        replace(table, segments={"kind": np.char.add("<b>", table.segments["kind"])}), log
    )
    named = ["--segment", "kind", "--second-cost", "latency"]
    units = ["--cost-unit", "$^{", "--second-cost-unit", "ms"]
    goal = ["--price", 0.01, "--limit", "p95=100", "--family", "threshold"]
    result = cli("fit", log, *goal, *named, *units, "--out", policy, "--report", report)
    assert "kind = <b>tricky" in result.out
    page = report.read_text()
    assert "kind = &lt;b&gt;tricky" in page
    assert "at most 100 ms" in page

    found = json.loads(cli("evaluate", policy, log, *named, "--json").out)
    assert found["segments"][1]["loss"]["value"] == pytest.approx(
        tricky_drop(js.load_policy(policy), table)
    )
    assert found["second_cost"]["statistics"]["p95"]["value"] <= 100
    assert "a p95 of" in cli("evaluate", policy, log, *named).out
    assert "give --second-cost latency" in cli("evaluate", policy, log).err

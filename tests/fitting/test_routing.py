import itertools
import json
import runpy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxstop as js

MODELS = ["tiny", "waste", "maths", "prose", "giant"]
COSTS = np.array([1, 20, 4, 4.5, 30])
ROUTE = {"route": True, "before": ["subject"], "folds": 2}


def models(count, seed):
    """Two specialists, a calibrated tiny model, a giant, and one that is dear and bad."""
    rng = np.random.default_rng(seed)
    subject, sure = rng.integers(4, size=count), rng.uniform(0.3, 1, (count, 5))
    sure[:, 1] *= 0.5
    sure[:, 2:4] = np.where(np.c_[subject % 2 == 0, subject % 2 == 1], sure[:, 2:4] ** 0.3, 0.3)
    sure[:, 4] = 0.95
    right = rng.random((count, 5)) < sure
    wrong = rng.choice(["B", "C", "D", ""], (count, 5))
    return pd.DataFrame(
        {
            "instance": np.arange(count).repeat(5),
            "stage": np.tile(np.arange(1, 6), count),
            "cost": np.tile(COSTS, count),
            "reward": right.ravel(),
            "subject": subject.repeat(5),
            "confidence": sure.ravel(),
            "answer": np.where(right, "A", wrong).ravel(),
        }
    )


def live(start, table):
    """The loop of the manual. It shows a run nothing of a stage that it did not ask for."""
    runs, rows = [], table.to_dict("records")
    for first in range(0, len(rows), 5):
        run = start({"subject": rows[first]["subject"]})
        while run.next_stage is not None:
            row = rows[first + run.next_stage - 1]
            run.observe(row, cost=row["cost"])
        runs.append(run)
    return runs


@pytest.fixture(scope="module")
def router():
    return js.fit(models(3000, 0), price=0.01, **ROUTE)


def utility(fitted, table, price=0.01):
    means = js.evaluate(fitted, js.read_traces(table))
    return means.reward - price * means.cost


def test_a_router_beats_the_cascade_and_every_chain_and_says_what_it_earns(router):
    test, evidence = models(20_000, 1), router.evidence
    chain = js.fit(models(3000, 0), price=0.01, families=["chain"], **ROUTE)
    assert utility(router, test) > utility(chain, test) + 0.01
    assert evidence["rivals"]["chain"]["value"] > evidence["rivals"]["threshold"]["value"]
    truth = js.evaluate(router, js.read_traces(test))
    for name in ("reward", "cost"):
        assert evidence["interval"][name][0] < getattr(truth, name) < evidence["interval"][name][1]
    assert evidence["against"]["stage"] == 5
    assert evidence["by_stage"][1]["runs"] < 0.005


def test_the_best_chain_equals_brute_force():
    rng = np.random.default_rng(0)
    sure = rng.integers(4, size=(400, 4)).astype(float)
    reward, cost = (
        rng.random((400, 4)) < 0.3 + 0.1 * sure + 0.1 * np.arange(4),
        np.array([1, 2, 4, 9]),
    )

    def worth(chain, cuts):
        total, going = 0, np.ones(400, bool)
        for stage, cut in zip(chain, [*cuts, -1], strict=True):
            stops = going & (sure[:, stage] > cut)
            total += reward[stops, stage].sum() - 0.02 * cost[stage] * going.sum()
            going &= ~stops
        return total / 400

    best = max(
        worth(chain, cuts)
        for length in (1, 2, 3)
        for chain in itertools.combinations(range(4), length)
        for cuts in itertools.product(range(-1, 4), repeat=length - 1)
    )
    fitted = js.fit(
        js.Traces.from_arrays(sure, cost, reward),
        price=0.02,
        route=True,
        families=["chain"],
        folds=2,
    )
    found = fitted.evidence["in_sample"]
    assert best - 0.004 < found["reward"] - 0.02 * found["cost"] <= best + 1e-12
    assert "Unless 'feature_0' is above" in fitted.in_words()


def test_with_only_what_is_known_before_it_pays_for_one_of_many_models():
    subject = np.random.default_rng(0).integers(12, size=900)
    traces = js.Traces.from_arrays(
        np.tile(subject[:, None], 12),
        1,
        subject[:, None] == np.arange(12),
        feature_names=["subject"],
    )
    fitted = js.fit(traces, price=0.1, **ROUTE)
    assert [fitted.start({"subject": x}).next_stage for x in range(12)] == list(range(1, 13))
    assert js.evaluate(fitted, traces)[:3] == (1, 1, 1)


def test_runs_batches_files_and_exports_take_the_same_routes(router, tmp_path):
    table = models(400, 2)
    table.loc[::11, "confidence"] = np.nan
    js.save_policy(router, tmp_path / "router.json")
    js.export_policy(loaded := js.load_policy(tmp_path / "router.json"), tmp_path / "router.py")
    runs = live(loaded.start, table)
    exported = live(runpy.run_path(str(tmp_path / "router.py"))["start"], table)
    assert [(x.route, x.best_stage, x.answer) for x in runs] == [
        (x.route, x.best_stage, x.answer) for x in exported
    ]
    assert any(run.best_stage != run.route[-1] for run in runs)
    assert "answer" in loaded.features

    batch = loaded.start_batch(400, table[::5])
    while batch.next_stage is not None:
        rows = table.iloc[5 * batch.running + batch.next_stage - 1]
        batch.observe(rows, rows.cost)
    ran, answering = router.routes_taken(js.read_traces(table))
    assert [run.best_stage for run in runs] == batch.best_stages.tolist() == answering.tolist()
    assert [run.cost for run in runs] == batch.cost.tolist() == (ran @ COSTS).tolist()


def test_it_sees_nothing_of_a_stage_that_it_did_not_run(router):
    traces = js.read_traces(models(2000, 3))
    ran, answering = router.routes_taken(traces)
    skipped, noise = ~ran.ravel(), np.random.default_rng(0).random(ran.size)
    spoiled = replace(
        traces,
        features=np.c_[traces.features[:, 0], np.where(skipped, noise, traces.features[:, 1])],
        cost=np.where(skipped, 99 * noise, traces.cost),
        answer_codes=np.where(skipped, noise.round(), traces.answer_codes),
    )
    assert 0.3 < skipped.mean() < 0.9
    for before, after in zip((ran, answering), router.routes_taken(spoiled), strict=True):
        np.testing.assert_array_equal(before, after)


def test_how_answers_are_numbered_tells_it_nothing():
    rng = np.random.default_rng(0)
    right = rng.random((2000, 2)) < 0.7
    # Numbered by first appearance, the second stage's number would tell whether the first agreed.
    number = np.c_[np.zeros(2000), right[:, 0] != right[:, 1]]
    traces = js.Traces.from_arrays(
        np.where(right, 7, number + 8), [1, 2], right, feature_names=["answer"]
    )
    assert js.fit(traces, price=0.01, route=True, folds=2).evidence["held_out"]["reward"] < 0.74


@pytest.mark.parametrize(
    "goal", [{"budget": 4}, {"overhead": 100}, {"max_drop": 0.05}, {"max_drop": 0.02, "against": 1}]
)
def test_every_goal_is_served(goal):
    fitted, test = js.fit(models(3000, 0), **goal, **ROUTE), js.read_traces(models(20_000, 1))
    truth, evidence = js.evaluate(fitted, test), fitted.evidence
    if "budget" in goal:
        assert 3 < evidence["in_sample"]["cost"] <= 4
        assert truth.reward > 0.85
    elif "overhead" in goal:
        assert truth.rate > 0.85 / 104
    elif "against" in goal:  # nothing is cheaper than the tiny model
        assert (evidence["certified"], truth.cost) == (False, 1)
    else:
        assert evidence["certified"]
        assert truth.reward > 0.95 - 0.05
        assert evidence["saving"]["value"] == pytest.approx(1 - truth.cost / 30, abs=0.02)
        assert truth.cost < 15


def test_a_limit_on_a_second_cost_counts_only_the_stages_that_ran():
    table = models(3000, 0).assign(ms=np.tile([5, 5, 50, 50, 900], 3000))
    fitted = js.fit(
        js.read_traces(table, second_cost="ms"), price=0.001, limits={"p99": 200}, **ROUTE
    )
    assert fitted.evidence["by_stage"][4]["runs"] <= 0.01
    assert 50 <= fitted.evidence["second_cost"]["statistics"]["p99"]["value"] <= 110


def test_drift_is_checked_stage_by_stage(router):
    table = models(3000, 4)
    assert not any(check.moved for check in js.check_drift(router, js.read_traces(table)))
    table.loc[table.stage == 3, "confidence"] *= 0.8
    moved = [check.name for check in js.check_drift(router, js.read_traces(table)) if check.moved]
    assert any("confidence at stage 3" in name for name in moved)


@pytest.mark.parametrize(
    ("change", "arguments", "cause"),
    [
        (
            lambda x: x.drop(index=9),
            {},
            "row 8: this instance has 4 stage.*must not depend on which others",
        ),
        (
            lambda x: x.assign(agree_prev=1, run_length=1),
            {},
            r'ignore=\["agree_prev", "run_length"\]',
        ),
        (
            lambda x: x.assign(instance=x.index // 50, stage=x.index % 50),
            {"before": []},
            "limit of 32",
        ),
        (lambda x: x, {"before": ["confidence"]}, "not known before any stage"),
        (lambda x: x, {"before": ["subjct"]}, "Did you mean 'subject'"),
        (lambda x: x, {"families": ["mlp"]}, "among single, chain, value"),
        (lambda x: x, {"against": 9}, "takes a stage"),
        (lambda x: x, {"budget": 0.5}, "cheapest stage alone costs more"),
        (lambda x: x.assign(cost=x.cost * (x.stage != 3)), {}, "stage 3 costs 0"),
        (lambda x: x, {"route": False}, "belong to `route`"),
    ],
)
def test_what_cannot_be_routed_is_refused_with_the_fix(change, arguments, cause):
    with pytest.raises(js.InputError, match=cause):
        js.fit(change(models(20, 0)), **ROUTE | arguments)


def test_a_refused_observation_leaves_the_run_as_it_was(router):
    with pytest.raises(js.InputError, match="'subject' is missing"):
        router.start({})
    run = router.start({"subject": 0})
    stage = run.next_stage
    for features, cost in [
        ({"answer": "A"}, 1),
        ({"confidence": 0.5}, 1),
        ({"confidence": 1, "answer": "A"}, -1),
    ]:
        with pytest.raises(js.InputError):
            run.observe(features, cost)
    assert (run.next_stage, run.route, run.cost) == (stage, (), 0)
    while run.next_stage is not None:
        run.observe({"confidence": 0.99, "answer": None}, 1)
    with pytest.raises(js.InputError, match="has ended"):
        run.observe({"confidence": 0.99, "answer": None}, 1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda forks: forks.pop(),
        lambda forks: forks[1]["readings"][0].__setitem__(0, 2),
        lambda forks: forks[1]["actions"].__setitem__(1, -3),
        lambda forks: forks[1]["weights"].append(1),
    ],
)
def test_a_stored_router_opens_and_a_damaged_one_is_refused(damage, tmp_path):
    stored = Path(__file__).parents[1] / "runtime" / "router-v4.json"
    for confidence, route in [(0.9, (1,)), (0.7, (1, 3))]:
        run = js.load_policy(stored).start()
        while run.next_stage is not None:
            run.observe({"confidence": confidence}, 1)
        assert run.route == route
    damage((document := json.loads(stored.read_text()))["forks"])
    (tmp_path / "router.json").write_text(json.dumps(document))
    with pytest.raises(js.InputError, match="is damaged"):
        js.load_policy(tmp_path / "router.json")


def test_a_plain_fit_says_when_one_stage_alone_is_better():
    def warnings(cost):
        right = np.random.default_rng(0).random((1000, 3)) < [0.5, 0.5, 0.9]
        traces = js.Traces.from_arrays(np.zeros((1000, 3)), cost, right)
        return " ".join(js.fit(traces, price=0.02, families=["fixed"]).evidence["warnings"])

    assert "Stage 3 alone earns" in warnings([1, 5, 6])
    assert "alone" not in warnings([1, 1, 1])  # as the layers of one network cost
    assert "alone" not in warnings([1, 5, 60])


def test_the_commands_fit_report_check_and_export_a_router(cli, tmp_path):
    log, out, page = (tmp_path / name for name in ("log.csv", "router.json", "report.html"))
    table = models(1500, 0)
    named = table.assign(
        stage=np.array(["<b>", *MODELS[1:]])[table.stage - 1],
        subject="no. " + table.subject.astype(str),
    )
    named.to_csv(log, index=False)
    stages = [word for name in ["<b>", *MODELS[1:]] for word in ("--stage", name)]
    route = ["--route", "--before", "subject", "--category", "subject", "--against", "giant"]
    result = cli(
        "fit", log, *stages, *route, "--price", 0.01, "--folds", 2, "--out", out, "--report", page
    )
    words = " ".join(result.out.split())
    assert "of the cost of 'giant' alone" in words
    assert "Not worth having for this goal: 'waste'" in words
    assert "&lt;b&gt; → " in page.read_text()
    assert "<b>" not in page.read_text()

    found = json.loads(cli("evaluate", out, log, *stages, "--json").out)
    assert found["reward"] == js.load_policy(out).evidence["in_sample"]["reward"]
    assert found["moved"] is False
    assert "run.observe(" in cli("export", out, "--out", tmp_path / "router.py").out


def test_a_chain_takes_what_is_known_before_from_the_start():
    length = np.random.default_rng(0).random(500)
    traces = js.Traces.from_arrays(
        np.c_[length, length], [0.1, 9], np.c_[length < 0.5, np.ones(500)], feature_names=["length"]
    )
    chain = js.fit(traces, price=0.01, route=True, before=["length"], families=["chain"], folds=2)
    run = chain.start({"length": 0.9})
    run.observe({}, 0.1)
    assert (chain.before, chain.features, run.next_stage) == (("length",), (), 2)


def test_a_budget_that_a_limit_rules_out_is_not_passed_in_silence():
    table = js.read_traces(models(200, 0).eval("ms = 100 / cost"), second_cost="ms")
    with pytest.raises(js.InputError, match="keeps the `budget`"):
        js.fit(table, budget=2, limits={"mean": 4}, families=["single"], **ROUTE)


def test_an_audited_router_writes_one_log_in_every_form_and_is_refitted_on_it(router, tmp_path):
    table = models(4000, 1)
    js.export_policy(router, tmp_path / "router.py")
    logs, rewards = [], table.reward.to_numpy().reshape(-1, 5)
    for start in (router.start, runpy.run_path(str(tmp_path / "router.py"))["start"]):
        runs = live(partial(start, audit=0.4, rng=np.random.default_rng(0)), table)
        ran = [[row["stage"] - 1 for row in run.rows(0)] for run in runs]
        logs.append([row for x, run in enumerate(runs) for row in run.rows(x, rewards[x, ran[x]])])
    assert logs[0] == logs[1]
    assert [len(run.answers) == 5 for run in runs] == [run.audited for run in runs]
    assert [run.best_stage for run in runs] == [x.best_stage for x in live(router.start, table)]

    before = {"subject": table.subject[::5]}
    batch = router.start_batch(4000, before, audit=0.4, rng=np.random.default_rng(0))
    while batch.next_stage is not None:
        rows = table.iloc[5 * batch.running + batch.next_stage - 1]
        batch.observe(rows[["confidence", "answer"]], rows.cost)
    by_run, by_batch = pd.DataFrame(logs[0]), pd.DataFrame(batch.rows(rewards=rewards))
    by_batch = by_batch.sort_values(["instance", "stage"], ignore_index=True)
    pd.testing.assert_frame_equal(by_run, by_batch, check_dtype=False, check_like=True)
    assert batch.best_stages.tolist() == [run.best_stage for run in runs]

    assert utility(router, by_run) == pytest.approx(utility(router, table), abs=0.02)
    refitted = js.fit(by_run, price=0.01, **ROUTE)
    assert utility(refitted, table) > utility(router, table) - 0.02


def test_stages_in_another_order_are_refused():
    table = models(200, 0).assign(stage=np.tile(MODELS, 200))
    fitted = js.fit(js.read_traces(table, stages=MODELS), price=0.01, families=["single"], **ROUTE)
    with pytest.raises(js.InputError, match="numbers the stages otherwise"):
        js.evaluate(fitted, js.read_traces(table, stages=MODELS[::-1]))


def test_text_answers_are_written_and_joined_without_becoming_a_feature(tmp_path):
    traces = js.read_traces(table := models(20, 0))
    js.write_traces(
        js.Traces.concatenate([traces, js.read_traces(table.drop(columns="answer"))]),
        tmp_path / "log.csv",
    )
    again = js.read_traces(tmp_path / "log.csv")
    assert again.feature_names == traces.feature_names
    np.testing.assert_array_equal(again.answer_codes, np.r_[traces.answer_codes, [np.nan] * 100])

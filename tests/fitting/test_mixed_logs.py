import csv
import json
import runpy
import uuid
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers.simulated_logs import draw_groups, evidence_log, served

import jaxstop as js
from jaxstop.traces.audits import complete_instances

QUICK = ("fixed", "threshold")
STAGES = 4


def stop_above(margin, cap=STAGES):
    params = {"thresholds": np.array([margin])}
    return js.FittedPolicy(js.Threshold(), params, ("margin",), cap, evidence={"longest": STAGES})


def serve(start, traces, audit, seed):
    """A live system, one instance at a time."""
    rng, log = np.random.default_rng([seed, 1]), []
    for instance, (first, length) in enumerate(zip(traces.starts, traces.lengths, strict=True)):
        run = start(audit=audit, rng=rng)
        for row in range(first, first + length):
            features = dict(zip(traces.feature_names, traces.features[row], strict=True))
            if run.should_stop(features, traces.cost[row]):
                break
        log += run.rows(instance, traces.reward[first : first + run.stages])
    return log


def as_columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.fixture(scope="module")
def population():
    return evidence_log(0, 40_000, STAGES)


@pytest.fixture(scope="module")
def log(population):
    return served(stop_above(0.6), population, 0.2, seed=0)


def test_an_audited_run_goes_past_the_policy_and_its_cap():
    run = stop_above(0.5, cap=2).start(audit=1)
    assert [run.should_stop({"margin": 0.9}, 1) for _ in range(4)] == [False, False, False, True]
    assert run.audited
    assert [row["stopped"] for row in run.rows("a")] == [0] * 4


def test_rows_are_plain_and_say_where_the_policy_acted():
    run = stop_above(0.5).start(audit=0.25, rng=np.random.default_rng(0))
    run.should_stop({"margin": np.float32(0.25), "language": "fr", "stage": 9, "gap": np.nan}, 2)
    run.should_stop({"margin": 0.75}, np.int64(3))
    first, second = json.loads(
        json.dumps(run.rows(np.int64(7), np.array([False, True])), allow_nan=False)
    )
    assert first == {
        **{"instance": 7, "stage": 1, "cost": 2, "reward": 0, "stopped": 0, "audit_chance": 1},
        **{"audit_share": 0.25, "audit_drawn": 0, "audit_rows": 2},
        **{"margin": 0.25, "language": "fr", "gap": None},
    }
    assert (second["stopped"], second["audit_chance"], second["reward"]) == (1, 0.25, 1)


def test_a_run_keeps_each_stages_answer_for_grading():
    policy = js.FittedPolicy(js.Threshold(), {"thresholds": np.array([0.9])}, ("confidence",), 3)
    run = policy.start(audit=0)
    for probabilities in ([0.6, 0.4], [0.05, 0.95]):
        run.should_stop_on_probabilities(probabilities, 1)
    assert run.answers == [0, 1]
    assert run.rows(0)[1]["margin"] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda policy: policy.start(audit=5), "at most 1"),
        (lambda policy: policy.start_batch(3, audit=-1), "at least 0"),
        (lambda policy: policy.start(audit=0.3, rng=0), "not a seed"),
        (lambda policy: policy.start_batch(8, audit=0.3, rng=0), "not a seed"),
        (lambda policy: policy.start().rows(0), "start with audit"),
        (lambda policy: policy.start_batch(3).rows(), "start with audit"),
        (lambda policy: policy.start(audit=0).rows(0, [1]), "each of the 0 stage"),
    ],
)
def test_mistakes_in_auditing_are_named(call, cause):
    with pytest.raises(js.InputError, match=cause):
        call(stop_above(0.5))


def test_runs_batches_and_exported_files_write_the_same_log(population, tmp_path):
    policy, table = stop_above(1.0, cap=3), draw_groups(population, 300, 0)
    js.export_policy(policy, tmp_path / "policy.py")
    rows = serve(policy.start, table, 0.3, seed=1)
    assert serve(runpy.run_path(str(tmp_path / "policy.py"))["start"], table, 0.3, seed=1) == rows
    js.write_traces(served(policy, table, 0.3, seed=1), tmp_path / "log.csv")
    by_run, by_batch = js.read_traces(as_columns(rows)), js.read_traces(tmp_path / "log.csv")
    assert 100 < by_run.stopped.sum() < 260
    for name in ("features", "cost", "reward", "lengths", "stopped", "audit_chance", "audit_share"):
        assert np.array_equal(getattr(by_run, name), getattr(by_batch, name))


def test_weights_undo_the_old_policys_choice_of_what_ran(population, log):
    cautious, whole = stop_above(2.0), complete_instances(log)
    truth = js.evaluate(cautious, population)
    assert js.evaluate(cautious, log)[:2] == pytest.approx(truth[:2], rel=0.015)
    assert js.evaluate(cautious, whole) == js.evaluate(cautious, log)
    assert js.evaluate(cautious, replace(whole, audit_chance=None)).cost > 1.04 * truth.cost


def test_the_policy_that_wrote_a_log_is_measured_on_all_of_it(population, log):
    policy = stop_above(0.6)
    assert js.evaluate(policy, log) == pytest.approx(js.evaluate(policy, population))
    assert js.evaluate(policy, complete_instances(log)).cost == pytest.approx(
        js.evaluate(policy, population).cost, rel=0.02
    )


def test_traces_that_end_by_themselves_are_weighted_rightly(population):
    table = draw_groups(population, 6000, 0)
    lengths = np.random.default_rng(0).integers(1, STAGES + 1, 6000)
    columns = (
        x.reshape(6000, STAGES, -1).squeeze() for x in (table.features, table.cost, table.reward)
    )
    table = js.Traces.from_arrays(*columns, lengths=lengths, feature_names=table.feature_names)
    log = js.read_traces(as_columns(serve(stop_above(0.5).start, table, 0.3, seed=0)))
    assert js.evaluate(stop_above(99), log).stages == pytest.approx(lengths.mean(), rel=0.03)


@pytest.mark.parametrize("family", ["threshold", "per-stage", "logistic"])
def test_a_fit_on_a_mixed_log_is_as_good_as_one_on_whole_logs(population, family):
    def utility(means):
        return means["reward"] - 0.05 * means["cost"]

    log = served(stop_above(0.3), draw_groups(population, 20_000, 0), 0.1, seed=0)
    fitted = js.fit(log, price=0.05, families=[family], folds=2)
    truth = js.evaluate(fitted, population)._asdict()
    best = max(
        utility(js.evaluate(stop_above(x), population)._asdict()) for x in np.arange(0, 3, 0.1)
    )
    assert utility(truth) > best - 0.005
    assert utility(fitted.evidence["held_out"]) == pytest.approx(utility(truth), abs=0.02)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda log: replace(log, audit_chance=None), "with no `audit_chance`"),
        (
            lambda log: log.take(np.flatnonzero(log.stopped | (log.audit_chance == 1))),
            "none was audited",
        ),
        (
            lambda log: replace(log, audit_chance=np.maximum(log.audit_chance, 0.6)),
            "should have let about",
        ),
        (lambda log: replace(log, audit_chance=None, stopped=None), "look cut short"),
    ],
)
def test_stopped_instances_that_nothing_stands_for_are_never_certified(log, change, cause):
    table = change(log.take(np.arange(5000)))
    natural = table.stopped is not None  # the log's own word outweighs the user's
    evidence = js.fit(table, max_drop=0.05, families=QUICK, folds=2, natural_ends=natural).evidence
    assert evidence["certified"] is False
    assert cause in evidence["warnings"][0]


def without_stopped(rows):
    return rows[rows.groupby("instance").stopped.transform("max") == 0]


@pytest.mark.parametrize(
    ("audit", "cut", "cause"),
    [
        (0, without_stopped, "served with no audit"),
        (1e-5, without_stopped, "never said to stop"),
        (0, lambda rows: without_stopped(rows).filter(regex="^(?!audit_[sdr])"), "never said to"),
        (0, lambda rows: rows[rows.stopped == 0], "with no `audit_chance`"),
        (0.3, lambda rows: rows[rows.stopped == 0], "have lost some rows"),
        (1, lambda rows: rows[rows.stage < 3], "have lost some rows"),
        (0.3, lambda rows: rows[rows.audit_chance == 1], "have lost some rows"),
        (0.3, lambda rows: rows.filter(regex="^(?!audit_[sdr]|stopped)"), "no column stopped"),
    ],
)
def test_what_was_filtered_out_of_a_served_log_still_shows(population, tmp_path, audit, cut, cause):
    rows = pd.DataFrame(serve(stop_above(0.6).start, draw_groups(population, 3000, 0), audit, 0))
    js.write_traces(js.read_traces(cut(rows)), tmp_path / "log.csv")
    evidence = js.fit(tmp_path / "log.csv", max_drop=0.1, families=QUICK, folds=2).evidence
    assert evidence["certified"] is False
    assert cause in evidence["warnings"][0]


@pytest.mark.parametrize(
    ("audit", "cut"),
    [
        (0.2, lambda rows: without_stopped(rows[rows.audit_drawn == 0])),
        (0.3, lambda rows: rows[rows.groupby("instance").audit_chance.transform("min") == 1]),
        (0, lambda rows: without_stopped(rows).filter(regex="^(?!audit_[sdr])")),
    ],
)
def test_a_filtered_log_is_not_redeemed_by_a_sound_one(population, audit, cut):
    rows, sound = (
        pd.DataFrame(
            serve(stop_above(1.5).start, draw_groups(population, count, seed), share, seed)
        )
        for seed, (count, share) in enumerate([(4000, audit), (1000, 0.2)])
    )
    sound = sound.eval("instance = -1 - instance")
    fit = partial(js.fit, max_drop=0.1, families=QUICK, folds=2)
    assert fit(pd.concat([cut(rows), sound])).evidence["certified"] is False
    never_served = pd.DataFrame(serve(stop_above(99).start, draw_groups(population, 500, 2), 0, 0))
    plain = never_served.filter(regex="^(?!audit_|stopped)")
    assert fit(pd.concat([plain, sound])).evidence["certified"]


def test_a_served_log_without_its_columns_is_refused(population):
    rows = pd.DataFrame(serve(stop_above(0.6).start, draw_groups(population, 30, 0), 0.3, 0))
    with pytest.raises(js.InputError, match="it has no 'stopped'"):
        js.read_traces(rows.drop(columns="stopped"))


def test_a_log_that_is_fair_without_its_stopped_instances_is_still_of_use(population):
    table, cautious = draw_groups(population, 6000, 0), stop_above(2.0)
    rows = pd.DataFrame(serve(stop_above(0.3).start, table, 0.3, 0))
    others = pd.DataFrame(serve(stop_above(1.0).start, table, 0.5, 1)).eval(
        "instance = -1 - instance"
    )
    audited = rows[rows.audit_drawn == 1]
    for kept in (without_stopped(rows), audited, pd.concat([audited, others])):
        assert js.evaluate(cautious, js.read_traces(kept)).cost == pytest.approx(
            js.evaluate(cautious, table).cost, rel=0.02
        )
        assert js.fit(kept, max_drop=0.05, families=QUICK, folds=2).evidence["certified"]


def test_the_log_of_a_policy_that_never_stops_early_is_whole(population):
    uncertified = js.fit(draw_groups(population, 20, 0), max_drop=0.01, families=QUICK, folds=2)
    for start, audit in [(uncertified.start, 0), (stop_above(0.6).start, 1)]:
        rows = as_columns(serve(start, draw_groups(population, 1000, 0), audit, 0))
        assert js.fit(rows, max_drop=0.05, families=QUICK, folds=2).evidence["certified"]


def test_a_column_named_stopped_is_a_feature_if_it_is_asked_for_or_means_something_else():
    table = {"instance": [1, 1, 2], "stage": [1, 2, 1], "cost": [1] * 3, "reward": [0, 1, 1]}
    marked = table | {"Stopped": [False, False, True]}
    assert js.read_traces(marked).stopped.tolist() == [False, True]
    assert js.read_traces(marked, ["Stopped"]).stopped is None
    assert js.read_traces(table | {"stopped": [1, 0, 1]}).feature_names == ("stopped",)
    assert js.read_traces(table | {"cut": [0, 0, 1]}, columns={"stopped": "cut"}).stopped.sum() == 1
    with pytest.raises(js.InputError, match=r"row 2: cut is '3'"):
        js.read_traces(table | {"cut": [0, 0, 3]}, columns={"stopped": "cut"})
    with pytest.raises(js.InputError, match="from 0 to 1"):
        js.read_traces(marked | {"audit_chance": [1, 1, 5]})


def test_a_policy_is_checked_refitted_and_certified_from_its_own_logs_twice(cli, tmp_path):
    policy, log = tmp_path / "policy.json", tmp_path / "log.csv"
    fit = [
        "fit",
        log,
        "--max-drop",
        0.03,
        "--out",
        policy,
        "--family",
        "threshold",
        "--folds",
        2,
        "--json",
    ]
    js.write_traces(evidence_log(0, 2000, STAGES, least_ease=1.0), log)
    assert json.loads(cli(*fit).out)["certified"]

    for turn, ease in enumerate([0.4, -0.2], start=1):  # the questions grow harder
        world = evidence_log(turn, 30_000, STAGES, least_ease=ease)
        rows = serve(js.load_policy(policy).start, draw_groups(world, 8000, 0), 0.2, turn)
        with log.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        checks = json.loads(cli("evaluate", policy, log, "--json").out)["checks"]
        drop = next(check for check in checks if check["kind"] == "drop")
        best = world.reward[world.ends].mean()
        assert drop["value"] == pytest.approx(
            best - js.evaluate(js.load_policy(policy), world).reward, abs=0.025
        )
        assert any(check["moved"] for check in checks)

        evidence = json.loads(cli(*fit).out)
        truth = js.evaluate(js.load_policy(policy), world)
        assert evidence["certified"]
        assert best - truth.reward < 0.035
        assert truth.cost < 0.85 * world.spent[world.ends].mean()


def test_stopped_instances_need_no_grading(population):
    rows = serve(stop_above(0.6).start, draw_groups(population, 2000, 0), 0.3, seed=0)
    stopped = {row["instance"] for row in rows if row["stopped"]}
    ungraded = [row | {"reward": None} if row["instance"] in stopped else row for row in rows]
    logs = [js.read_traces(as_columns(each)) for each in (rows, ungraded)]
    graded, sparing = (js.fit(x, max_drop=0.05, families=QUICK, folds=2) for x in logs)
    assert sparing.evidence["certified"]
    assert sparing.evidence["held_out"] == graded.evidence["held_out"]
    assert js.evaluate(stop_above(0.6), logs[1]) == js.evaluate(
        stop_above(0.6), complete_instances(logs[0])
    )
    with pytest.raises(js.InputError, match="reward is empty"):
        js.fit(replace(logs[1], audit_chance=None), price=0.1)
    with pytest.raises(js.InputError, match="reward must be finite"):
        js.read_traces(as_columns([row | {"reward": None} for row in rows[:-1]] + rows[-1:]))


def test_rows_keep_labels_and_ids_as_they_are():
    run, name = stop_above(0.5).start(audit=0), uuid.uuid4()
    run.should_stop({"margin": 1, "paid": np.True_, "group": 2**62 + 1, "user": name}, 1)
    (row,) = run.rows(name)
    assert json.dumps([row["paid"], row["group"]]) == f"[true, {2**62 + 1}]"
    assert row["instance"] == row["user"] == str(name)


def test_a_stopped_column_that_marks_every_end_may_be_called_natural(population):
    table = replace(draw_groups(population, 500, 0), stopped=np.ones(500))
    fits = [js.fit(table, max_drop=0.05, families=QUICK, natural_ends=x) for x in (False, True)]
    assert [each.evidence["certified"] for each in fits] == [False, True]
    assert "`natural_ends`" in fits[0].evidence["warnings"][0]

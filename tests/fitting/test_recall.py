"""The goals of recall and precision, from a table to a certificate."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from helpers.simulated_logs import draw_groups, rare_class_log
from helpers.two_thresholds import Scored, least_cost_in_hindsight
from scipy import stats
from sklearn.metrics import precision_score, recall_score

import jaxstop as js
from jaxstop.fitting.candidates.answer_thresholds import totals_by_pair
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.certificate.promises import Precision, Recall
from jaxstop.fitting.modes.classify import with_positive

GOAL = {"min_recall": 0.9, "min_precision": 0.85}
QUICK = {"families": ["threshold"], "folds": 2}
APART, COSTS = [2, 3, 12], [1, 3, 20]


@pytest.fixture(scope="module")
def population():
    return rare_class_log(0, 40_000, 0.1, APART, COSTS)


@pytest.fixture(scope="module")
def log(population):
    return draw_groups(population, 3000, 0)


def columns_of(traces, names=(0, 1)):
    names = np.array(names)
    return {
        "instance": np.repeat(np.arange(len(traces.lengths)), traces.lengths),
        "stage": traces.stage,
        "cost": traces.cost,
        "probability": traces.features[:, 0],
        "answer": names[traces.answer_codes.astype(int)],
        "truth": names[np.repeat(traces.truths, traces.lengths).astype(int)],
    }


def shares(fitted, traces, kept=slice(None)):
    """Recall and precision, as scikit-learn has them."""
    said = traces.answer_codes[fitted.stopping_rows(traces)][kept]
    return recall_score(traces.truths[kept], said), precision_score(traces.truths[kept], said)


def said(fitted):
    return " ".join(fitted.evidence["warnings"])


def test_the_totals_of_every_pair_of_levels_are_those_of_running_each():
    traces = with_positive(rare_class_log(1, 60, 0.4, [1, 1, 1, 1], [1, 2, 4, 8]), None)
    decisions, rng = DecisionRows(traces), np.random.default_rng(0)
    side = traces.answer_codes[decisions.rows].astype(int)
    levels = np.where(side, rng.integers(3, size=len(side)), rng.integers(4, size=len(side)))
    expected = []
    for pair in itertools.product([3, 2, 1, 0], [2, 1, 0]):
        goes_on = (levels <= np.array(pair)[side]).reshape(60, 3).cumprod(axis=1)
        expected.append(decisions.added @ goes_on.ravel())
    found = totals_by_pair(decisions, levels, (4, 3), decisions.added)
    np.testing.assert_allclose(found.T, expected, atol=1e-9)


@pytest.mark.parametrize("share", [Recall, Precision])
def test_the_exact_test_is_the_binomial_one(share):
    margins = np.array([[-1.0] * wrong + [0.1] * (100 - wrong) + [0] * 50 for wrong in range(12)])
    expected = [stats.binomtest(100 - x, 100, 0.9, "greater").pvalue <= 0.1 for x in range(12)]
    assert share(0.9, 1).passes_exactly(margins, 0.1).tolist() == expected
    assert 0 < sum(expected) < 12


def test_certificates_are_seldom_false_and_save_much(population):
    fits = [js.fit(draw_groups(population, 1500, x), **GOAL, **QUICK) for x in range(30)]
    recall, precision = np.transpose([shares(each, population) for each in fits])
    assert all(each.evidence["certified"] for each in fits)
    assert np.sum((recall < 0.9) | (precision < 0.85)) <= stats.binom.ppf(0.99, 30, 0.1)
    assert np.mean([js.evaluate(each, population).cost for each in fits]) < 0.25 * sum(COSTS)


def test_it_saves_most_of_what_hindsight_could():
    traces = rare_class_log(0, 25_000, 0.02, [2.5, 12], [1, 20])
    fitted = js.fit(traces, min_recall=0.95, min_precision=0.9, **QUICK)
    best = least_cost_in_hindsight(Scored.from_traces(traces), 0.95, 0.9)
    assert 21 - js.evaluate(fitted, traces).cost > 0.8 * (21 - best)


@pytest.mark.parametrize("family", ["threshold", "per-stage", "logistic", "mlp", "value"])
def test_each_family_is_deployed_as_it_was_certified(family, log, population, tmp_path):
    fitted = js.fit(log, **GOAL, families=[family], folds=2)
    evidence, ladder = fitted.evidence, fitted.evidence["certificate"]["ladder"]
    assert (evidence["certified"], evidence["family"]) == (True, family)
    new = js.evaluate(fitted, population)
    assert new.cost == pytest.approx(ladder["cost"][ladder["certified"]], rel=0.15)
    assert new.cost < 0.4 * sum(COSTS)
    assert new.classes["1"]["recall"] == pytest.approx(shares(fitted, population)[0])
    assert new.classes["1"]["precision"] == pytest.approx(shares(fitted, population)[1])

    js.save_policy(fitted, tmp_path / "p.json")
    js.export_policy(fitted, tmp_path / "p.py")
    exec((tmp_path / "p.py").read_text(), exported := {"__name__": "p"})
    few = log.take(np.arange(300))
    expected = (fitted.stopping_rows(few) - few.starts + 1).tolist()
    assert len(set(expected)) == 3
    features, answers = few.features.reshape(-1, 3), few.answer_codes.reshape(-1, 3).astype(int)
    for start in (js.load_policy(tmp_path / "p.json").start, exported["start"]):
        runs = [start() for _ in expected]
        for run, *stages in zip(runs, features.tolist(), answers.tolist(), strict=True):
            for probability, answer, cost in zip(*stages, COSTS, strict=True):
                if run.should_stop({"probability": probability, "answer": answer}, cost):
                    break
        assert [run.stages for run in runs] == expected
    batch = fitted.start_batch(300)
    for stage, cost in enumerate(COSTS):
        at = batch.running, stage
        batch.should_stop({"probability": features[at], "answer": answers[at]}, cost)
    assert batch.stages.tolist() == expected


def test_classes_may_be_spelled_in_any_way(log):
    plain = js.fit(log, **GOAL, **QUICK).evidence
    for names, positive in [((0, 1), None), ((False, True), None), (("ham", "spam"), "Spam")]:
        fitted = js.fit(columns_of(log, names), **GOAL, positive=positive, **QUICK)
        assert fitted.evidence["held_out"] == plain["held_out"]
        assert set(fitted.features) == {"probability", "answer"}
        assert fitted.evidence["classes"][fitted.goal["positive"]] == plain["classes"]["1"]
        assert fitted.start().should_stop({"probability": 1e-9, "answer": names[0]}, 1)
        assert js.fit(columns_of(log, names), goal=fitted.goal, **QUICK).goal == fitted.goal


def test_without_truths_the_last_stage_judges(log):
    table = columns_of(log)
    assert js.fit(table, **GOAL, **QUICK).evidence["classes_against"] == "truth"
    table["truth"] = 1 - table["truth"]
    assert not js.fit(table, **GOAL, **QUICK).evidence["certified"]
    del table["truth"]
    evidence = js.fit(table, **GOAL, **QUICK).evidence
    assert (evidence["certified"], evidence["classes_against"]) == (True, "last stage")
    assert evidence["classes"]["1"]["before"]["recall"] == 1


def test_each_goal_binds_alone_and_all_bind_together(population):
    log = draw_groups(population, 12_000, 1)
    goals = [{"min_recall": 0.95}, {"min_precision": 0.95}, {"min_recall": 0.95, "max_drop": 0.01}]
    recall, precision, both = (js.fit(log, **each, **QUICK) for each in goals)
    assert shares(recall, population)[0] > 0.945 > shares(recall, population)[1]
    assert shares(precision, population)[1] > 0.945 > shares(precision, population)[0]
    assert shares(both, population)[0] > 0.945
    assert js.evaluate(both, population).reward > 0.989 > js.evaluate(recall, population).reward


def test_a_limit_is_kept(log):
    timed = replace(log, second_cost=np.tile([1.0, 1, 100], len(log.lengths)))
    free = js.fit(timed, **GOAL, **QUICK).evidence["second_cost"]["statistics"]["mean"]["value"]
    evidence = js.fit(timed, **GOAL, limits={"mean": 2 * free}, **QUICK).evidence
    assert evidence["certified"]
    assert evidence["second_cost"]["statistics"]["mean"]["value"] <= 2 * free
    with pytest.raises(js.InputError, match="limit"):
        js.fit(timed, **GOAL, limits={"mean": 1.01}, **QUICK)


def test_a_segment_whose_positives_hide_keeps_its_recall(population):
    hard = np.arange(len(population.lengths)) % 5 == 0
    features = population.features.copy()
    features[population.starts[hard & (population.truths == 1)]] /= 10
    kinds = {"kind": np.where(hard, "hard", "plain")}
    whole = replace(population, features=features, segments=kinds)
    log = draw_groups(whole, 15_000, 0)
    by_segment, overall = (js.fit(x, **GOAL, **QUICK) for x in (log, replace(log, segments={})))
    assert by_segment.evidence["certified"]
    assert shares(by_segment, whole, hard)[0] > 0.9 > shares(overall, whole, hard)[0]


def test_repeats_in_a_group_are_no_new_evidence(population):
    few = draw_groups(population, 200, 0)
    repeated = few.take(np.repeat(np.arange(200), 10))
    grouped, apart = (
        js.fit(replace(repeated, groups=groups), **GOAL, **QUICK).evidence
        for groups in (np.repeat(np.arange(200), 10), np.arange(2000))
    )
    assert (grouped["certified"], apart["certified"]) == (False, True)


def test_a_served_log_with_an_audit_is_fitted_again(log, population):
    old = js.fit(log, min_recall=0.7, **QUICK)
    new = draw_groups(population, 20_000, 5)
    batch = old.start_batch(20_000, audit=0.25, rng=np.random.default_rng(0))
    for stage, cost in enumerate(COSTS):
        rows = new.starts[batch.running] + stage
        features = {"probability": new.features[rows, 0], "answer": new.answer_codes[rows]}
        batch.should_stop(features, cost)
    fitted = js.fit(batch.rows(), **GOAL, **QUICK)
    assert fitted.evidence["certified"]
    assert fitted.evidence["stopped_instances"] > 10_000
    recall, precision = shares(fitted, population)
    assert (recall > 0.9, precision > 0.85) == (True, True)
    low, high = fitted.evidence["classes"]["1"]["interval"]["recall"]
    assert low < recall < high
    assert js.evaluate(fitted, population).cost < 0.5 * sum(COSTS)


def test_too_few_positives_are_counted_and_the_advice_works(population):
    few = draw_groups(population, 300, 0)
    fitted = js.fit(few, min_recall=0.97, **QUICK)
    short, count = fitted.evidence["certificate"]["shortfall"], int(few.truths.sum())
    assert not fitted.evidence["certified"]
    assert f"too few positives: the log has {count} of '1'" in said(fitted)
    assert js.evaluate(fitted, few).stages == 3
    assert js.fit(few, min_recall=short["best"]["recall"], **QUICK).evidence["certified"]
    more = draw_groups(population, 10 * short["positives_needed"], 0)
    assert js.fit(more, min_recall=0.97, **QUICK).evidence["certified"]
    assert 76 < short["positives_needed"] < 250  # 0.97 ** 76 is 0.1


def test_a_log_with_no_positive_says_so(population):
    none = columns_of(rare_class_log(0, 200, 1e-9, APART, COSTS))
    assert "too few positives: the log has 0" in said(js.fit(none, **GOAL, **QUICK))


def test_a_last_stage_that_misses_the_goal_is_told_apart():
    weak = rare_class_log(0, 5000, 0.2, [1, 2], [1, 10])
    fitted = js.fit(weak, min_recall=0.95, **QUICK)
    own = recall_score(weak.truths, weak.answer_codes[weak.ends])
    assert not fitted.evidence["certified"]
    assert f"last stage misses a recall of 0.95 for '1': its own is {own:.3g}" in said(fitted)
    assert "too few" not in said(fitted)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"min_recall": 95}, "such as 0.95"),
        ({"min_precision": 1}, "never errs"),
        ({"min_recall": 0.9}, "'ham', 'spam'. Name one with `positive`"),
        ({"min_recall": 0.9, "positive": "span"}, "spam"),
        ({"positive": "spam"}, "belongs to `min_recall`"),
        ({"min_recall": 0.9, "price": 1}, "one goal"),
        ({"min_recall": 0.9, "positive": "spam", "route": True}, "run in order"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused(log, arguments, words):
    with pytest.raises(js.InputError, match=words):
        js.fit(columns_of(log, ("ham", "spam")), **arguments)


def test_a_table_without_answers_or_with_a_copy_of_the_truth_is_refused(log):
    table = columns_of(log)
    with pytest.raises(js.InputError, match="is_fraud"):
        js.fit(table | {"is_fraud": table["truth"]}, **GOAL)
    with pytest.raises(js.InputError, match="column named answer"):
        js.fit(js.Traces.from_arrays([[1, 2]] * 9, 1, [[0, 1]] * 9), **GOAL)
    table["truth"] = np.arange(len(table["truth"])) % 2
    with pytest.raises(js.InputError, match="one right answer"):
        js.read_traces(table)


def test_odd_logs_get_no_false_alarm(log):
    table = columns_of(log)
    unanswered = (log.stage == 0) & (np.arange(len(log.stage)) % 5 == 0)
    late = table["truth"] * (log.stage == 2)
    for answers in (np.where(unanswered, np.nan, table["answer"]), late):
        fitted = js.fit(table | {"answer": answers}, **GOAL, **QUICK)
        assert (fitted.evidence["certified"], said(fitted)) == (True, "")
    last = {name: values[log.ends] for name, values in table.items()} | {"stage": 0 * log.ends}
    assert "nothing to decide" in said(js.fit(last, **GOAL, **QUICK))


def test_early_positives_may_reach_a_recall_that_the_last_stage_misses():
    log = rare_class_log(0, 6000, 0.3, [2.5, 3, 3], COSTS)
    assert js.fit(log, min_recall=0.985, **QUICK).evidence["certified"]
    few = js.fit(log.take(np.arange(400)), min_recall=0.985, **QUICK)
    assert "last stage misses" in said(few)
    assert "may still reach it" in said(few)
    best = js.fit(log, min_recall=0.9999, **QUICK).evidence["certificate"]["shortfall"]["best"]
    assert best["recall"] > 0.98


def test_a_trace_that_may_be_cut_short_is_not_its_own_truth(log):
    table = columns_of(log)
    del table["truth"]
    is_cut = (log.answer_codes[log.starts] == 0) & (np.arange(len(log.lengths)) % 2 == 0)
    kept = (log.stage == 0) | ~np.repeat(is_cut, log.lengths)
    ragged = {name: values[kept] for name, values in table.items()}
    assert not (fitted := js.fit(ragged, **GOAL, **QUICK)).evidence["certified"]
    assert "natural_ends" in said(fitted)
    assert js.fit(ragged, **GOAL, natural_ends=True, **QUICK).evidence["certified"]


def test_answers_that_are_wrong_only_in_spelling_are_refused(log):
    table, other = columns_of(log, ("ham", "spam")), columns_of(log, ("Ham", "Spam"))
    mixed = np.where(log.stage == 0, other["answer"], table["answer"])
    with pytest.raises(js.InputError, match="as 'Spam' and as 'spam'"):
        js.fit(table | {"answer": mixed}, **GOAL, positive="spam")
    numbered = table | {"truth": columns_of(log)["truth"]}
    with pytest.raises(js.InputError, match="no answer equals any truth"):
        js.fit(numbered, **GOAL, positive="spam")
    assert "classes" not in js.fit(numbered | {"reward": log.reward}, price=0.01, **QUICK).evidence


def test_a_log_that_cannot_judge_the_policy_says_so(log, caplog):
    table = columns_of(log, ("ham", "spam"))
    fitted = js.fit(table, **GOAL, positive="spam", **QUICK)
    del table["truth"]
    for measure in (js.evaluate, js.check_drift):
        with pytest.raises(js.InputError, match="no column reward or truth"):
            measure(fitted, js.read_traces(table))
    assert "recall" not in [check.kind for check in js.check_drift(fitted, log)]
    assert "Recall and precision are not checked" in caplog.text


def test_the_experiments_hindsight_is_the_best_of_every_pair():
    log = Scored.from_traces(rare_class_log(3, 120, 0.3, [1.5, 4], [1, 20])).gated_at(slice(1))
    truth = log.truth
    cuts, costs = np.r_[np.sort(log.scores[:, 0]) - 1e-12, 2], []
    for pair in itertools.combinations_with_replacement(cuts, 2):
        answers, cost = log.run(*pair)
        if (hits := np.sum(answers & truth)) >= 0.9 * truth.sum() and hits >= 0.8 * answers.sum():
            costs.append(cost)
    assert least_cost_in_hindsight(log, 0.9, 0.8) == pytest.approx(min(costs))

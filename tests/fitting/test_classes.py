"""Each class's recall and precision, which are shown whatever the goal."""

import numpy as np
import pytest
from helpers.simulated_logs import rare_class_log
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.metrics import precision_recall_fscore_support

import jaxstop as js

QUICK = {"families": ["threshold"], "folds": 2}
NAMES = np.array(["ok", "<b>fraud</b>", "abuse"])


def outputs(seed, count=4000):
    rng = np.random.default_rng(seed)
    labels, prior = rng.choice(3, count, p=[0.8, 0.1, 0.1]), np.log([0.8, 0.1, 0.1])
    stages = [
        softmax(apart * (rng.normal(size=(count, 3)) + apart * np.eye(3)[labels]) + prior, axis=1)
        for apart in (2, 6)
    ]
    return stages, NAMES[labels]


def traces_of(stages, labels):
    return js.traces_from_probabilities(stages, labels, cost=[1, 10], classes=NAMES)


@pytest.mark.parametrize(
    "goal", [{"price": 0.02}, {"min_recall": 0.9, "min_precision": 0.8, "positive": NAMES[1]}]
)
def test_the_figures_are_those_of_the_answers_that_a_live_policy_gives(goal, tmp_path):
    js.write_traces(traces_of(*outputs(0)), tmp_path / "log.csv")
    fitted = js.fit(traces_of(*outputs(0)), **goal, **QUICK)
    assert js.fit(tmp_path / "log.csv", **goal, **QUICK).evidence["classes"].keys() == {*NAMES}
    stages, labels = outputs(1, 20_000)
    batch = fitted.start_batch(len(labels))
    for stage, cost in zip(stages, [1, 10], strict=True):
        batch.should_stop_on_probabilities(stage[batch.running], cost)
    assert 1 < batch.stages.mean() < 1.7
    found = js.evaluate(fitted, traces_of(stages, labels)).classes
    truth = precision_recall_fscore_support(labels, NAMES[batch.answers], labels=NAMES)
    for name, precision, recall, _, count in zip(NAMES, *truth, strict=True):
        own = found[name]
        assert (own["recall"], own["precision"]) == pytest.approx((recall, precision))
        assert (own["instances"], own["before"]["recall"] > 0.99) == (count, True)
        low, high = fitted.evidence["classes"][name]["interval"]["recall"]
        assert low - 0.01 < recall < high + 0.01 < low + 0.15


def test_boosted_trees_keep_their_classes():
    X, y = make_classification(6000, n_informative=5, weights=[0.85], flip_y=0, random_state=0)
    y = np.array(["no", "yes"])[y]
    model = GradientBoostingClassifier(n_estimators=60, random_state=0).fit(X[:1500], y[:1500])
    blocks = js.BoostedBlocks(model, block=15)
    fitted = js.fit(blocks.traces(X[1500:], None), min_recall=0.9, positive="yes", **QUICK)
    labels, trees = blocks.predict(X[1500:], fitted)
    assert np.mean(labels[model.predict(X[1500:]) == "yes"] == "yes") > 0.9
    assert trees.mean() < 30
    found = js.evaluate(fitted, blocks.traces(X[1500:], y[1500:])).classes["yes"]
    assert found["recall"] == pytest.approx(np.mean(labels[y[1500:] == "yes"] == "yes"))


def test_the_commands_and_the_report_show_them(cli, tmp_path):
    js.write_traces(traces_of(*outputs(0)), log := tmp_path / "log.csv")
    policy, report = tmp_path / "p.json", tmp_path / "r.html"
    goal = "--min-recall", 0.9, "--min-precision", 0.8, "--positive", NAMES[1]
    result = cli("fit", log, *goal, "--family", "threshold", "--out", policy, "--report", report)
    recall = js.load_policy(policy).evidence["classes"][NAMES[1]]["recall"]
    for text in (result.out, report.read_text()):
        assert "a recall of at least 0.9" in " ".join(text.split())
        assert f"{recall:.3f}" in text
    assert NAMES[1] not in report.read_text()
    assert "recall of 'abuse'" in cli("evaluate", policy, log).out
    assert cli("evaluate", policy, log, "--json").json["classes"][NAMES[1]]["recall"] > 0.9


def test_a_rare_class_that_accuracy_hides_is_pointed_out():
    log = rare_class_log(0, 20_000, 0.02, [3, 12], [1, 20])
    blind, seeing = (js.fit(log, **x, **QUICK) for x in ({"max_drop": 0.01}, {"min_recall": 0.9}))
    assert blind.evidence["classes"]["1"]["recall"] < 0.8
    assert "min_recall" in " ".join(blind.evidence["warnings"])
    assert seeing.evidence["warnings"] == []


@pytest.mark.parametrize("goal", [{"price": 0.0005}, {"min_recall": 0.9}])
def test_the_drift_check_sees_recall_fall_where_accuracy_hardly_does(goal):
    def log(seed, apart):
        traces = rare_class_log(seed, 20_000, 0.02, [3, 12], [1, 20])
        hidden = traces.starts[traces.truths == 1][: 100 * (apart < 3)]
        traces.features[hidden], traces.answer_codes[hidden], traces.reward[hidden] = 1e-9, 0, 0
        return traces

    def moved(traces):
        return [check.name for check in js.check_drift(fitted, traces) if check.moved]

    fitted = js.fit(log(0, 3), **goal, **QUICK)
    assert [moved(log(seed, 3)) for seed in range(1, 9)] == [[]] * 8
    assert "recall of '1'" in moved(log(9, 0))


@pytest.mark.parametrize("names", [[2, 0, 1], NAMES])
def test_a_written_table_remembers_the_order_of_the_classes(names, tmp_path):
    stages, labels = outputs(0)
    labels = np.array(names)[(labels[:, None] == NAMES).argmax(axis=1)]
    traces = js.traces_from_probabilities(stages, labels, cost=[1, 10], classes=names)
    js.write_traces(traces, tmp_path / "log.csv")
    fitted = js.fit(tmp_path / "log.csv", min_recall=0.9, positive=names[1], **QUICK)
    batch = fitted.start_batch(len(labels))
    for stage, cost in zip(stages, [1, 10], strict=True):
        batch.should_stop_on_probabilities(stage[batch.running], cost)
    assert batch.stages.tolist() == (fitted.stopping_rows(traces) - traces.starts + 1).tolist()

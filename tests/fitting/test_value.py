import runpy

import jax
import numpy as np
import pandas as pd
import pytest

import jaxstop as js
from jaxstop.fitting.candidates.regression import regress
from jaxstop.runtime.scaling import rescale
from tests.oracles import random_traces
from tests.runtime.test_agreement import agreed_stages

VALUE = {"families": ["value"], "folds": 2}


def by_subject(count, seed):
    """A small model that is right on the even subjects alone, then one that is always right."""
    rng = np.random.default_rng(seed)
    subject = rng.integers(12, size=count)
    return pd.DataFrame(
        {
            "instance": np.arange(count).repeat(2),
            "stage": np.tile([1, 2], count),
            "cost": np.tile([1, 10], count),
            "reward": np.c_[subject % 2 == 0, np.ones(count)].ravel(),
            "subject": subject.repeat(2),
            "noise": rng.normal(size=2 * count),
        }
    )


def test_left_out_predictions_are_those_of_refitting():
    rng = np.random.default_rng(0)
    terms, weights = rng.normal(size=(300, 4)), rng.uniform(1, 3, 300)
    target = terms @ [1, -2, 0, 0.5] + 3 + rng.normal(size=300)
    found = regress(terms, np.full(4, 100.0), target[None], weights, np.arange(300))
    design, root = np.c_[terms, np.ones(300)], np.sqrt(weights)
    exact = np.linalg.lstsq(design * root[:, None], target * root)[0]
    np.testing.assert_allclose(np.r_[found.weights[0], found.bias], exact, atol=0.02)
    for row in range(5):
        others = np.arange(300) != row
        refitted = np.linalg.lstsq((design * root[:, None])[others], (target * root)[others])[0]
        assert found.left_out[0, row] == pytest.approx(design[row] @ refitted, abs=0.04)


@pytest.mark.parametrize(("offers", "slack"), [(4, 0.003), (30, 0.02)])
def test_it_solves_the_prophet_problem(offers, slack):
    value = 0.0
    for _ in range(offers):
        value = (1 + value**2) / 2
    train, test = (
        js.Traces.from_arrays(x, 1, x) for x in np.random.default_rng(0).random((2, 6000, offers))
    )
    fitted = js.fit(train, price=0, **VALUE)
    assert js.evaluate(fitted, test).reward == pytest.approx(value, abs=slack + 0.006)


def test_whole_numbers_are_tried_as_categories_and_a_default_fit_keeps_its_released_members():
    fitted = js.fit(by_subject(1500, 0), price=0.01)
    test = js.read_traces(by_subject(500, 1))
    assert js.evaluate(fitted, test)[:2] == pytest.approx(
        (1, 1 + 10 * np.mean(by_subject(500, 1).subject % 2))
    )
    fitted = js.fit(by_subject(1500, 0), price=0.01, **VALUE)
    assert "leans most on: 'subject'" in fitted.in_words()
    for subject in range(12):
        inputs = [subject, 0.3, 1, 1]
        seen = rescale(fitted.scaling, np.array(inputs, float))
        on_jax = jax.jit(fitted.policy.should_stop)(fitted.params, 0, seen)
        assert fitted.decide(0, inputs) == on_jax == (subject % 2 == 0)


def test_a_text_column_is_read_only_when_named_and_by_its_labels(tmp_path):
    def named(table):
        return table.assign(subject=table.subject.map("thème {}".format))

    assert js.read_traces(named(by_subject(50, 0))).feature_names == ("noise",)
    fitted = js.fit(
        js.read_traces(named(by_subject(1500, 0)), categories=["subject"]), price=0.01, **VALUE
    )
    js.save_policy(fitted, tmp_path / "policy.json")
    js.export_policy(loaded := js.load_policy(tmp_path / "policy.json"), tmp_path / "policy.py")
    labels = ["the\u0300me 10", " thème 3", "never seen", None]
    stops = loaded.start_batch(4).should_stop({"subject": labels, "noise": 0}, 1).tolist()
    assert stops[:2] == [True, False]
    for start in (loaded.start, runpy.run_path(str(tmp_path / "policy.py"))["start"]):
        assert [start().should_stop({"subject": x, "noise": 0}, 1) for x in labels] == stops

    # With fewer labels, a table gives them other codes.
    js.write_traces(
        js.read_traces(named(by_subject(500, 1).query("subject > 6")), categories=["subject"]),
        tmp_path / "log.csv",
    )
    test = js.read_traces(tmp_path / "log.csv", categories=["subject"])
    assert js.evaluate(loaded, test).reward == 1
    assert js.evaluate(loaded, test).cost == pytest.approx(7, abs=0.7)


def test_history_finds_what_only_an_earlier_stage_showed(tmp_path):
    def logs(seed):
        signs = np.random.default_rng(seed).normal(size=(3000, 4))
        reward = np.c_[np.zeros((3000, 2)), signs[:, 0] * signs[:, 2] > 0, np.ones(3000)]
        return js.Traces.from_arrays(signs, [1, 1, 1, 10], reward)

    def utility(fitted):
        means = js.evaluate(fitted, logs(1))
        return means.reward - 0.03 * means.cost

    forgetful, mindful = (js.fit(logs(0), price=0.03, history=x, **VALUE) for x in (False, True))
    assert utility(forgetful) < 0.62
    assert utility(mindful) > 0.72  # the best possible is 0.76
    assert len(set(agreed_stages(mindful, logs(2).take(np.arange(300)), tmp_path))) > 1


@pytest.mark.parametrize(
    "goal",
    [{"price": 0.02}, {"budget": 6}, {"overhead": 30}, {"max_drop": 0.1, "reward_range": (-1, 1)}],
)
def test_every_goal_and_form_agrees_on_ragged_traces_with_gaps(goal, tmp_path):
    traces = random_traces(np.random.default_rng(0).integers(1, 14, 400))
    traces.reward[:] = np.tanh(traces.features[:, 0] + traces.stage / 3)
    traces.features[::9, 1] = np.nan
    fitted = js.fit(traces, **goal, history=True, natural_ends=True, **VALUE)
    assert fitted.evidence["family"].startswith("value")
    assert np.ptp(agreed_stages(fitted, traces, tmp_path)) > 3
    assert traces.spent[fitted.stopping_rows(traces)].mean() <= goal.get("budget", np.inf)


def test_of_many_features_the_telling_one_is_found():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 2, 60))
    traces = js.Traces.from_arrays(
        features, [1, 10], np.c_[np.abs(features[:, 0, 47]) > 0.7, np.ones(3000)]
    )
    held_out = js.fit(traces, price=0.03, **VALUE).evidence["held_out"]
    assert held_out["reward"] - 0.03 * held_out["cost"] > 0.79  # the best possible is 0.815


def test_a_float32_category_is_known_again_in_a_live_run():
    table = by_subject(600, 0).assign(subject=lambda x: (x.subject / 10).astype("float32"))
    fitted = js.fit(js.read_traces(table, ["subject"], categories=["subject"]), price=0.01, **VALUE)
    assert [fitted.start().should_stop({"subject": np.float32(x)}, 1) for x in (0.1, 0.2)] == [
        False,
        True,
    ]

import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import jaxstop as js
from tests.oracles import cascade_traces

quick_fit = partial(js.fit, families=["fixed", "threshold"])


def threshold(fitted):
    return fitted.params["thresholds"].item()


def two_features(gain_of, count=2000, seed=0):
    """Going on costs 1, and changes the reward by a function of two uniform features."""
    a, b = np.random.default_rng(seed).uniform(-1, 1, (2, count))
    features = np.repeat(np.c_[a, b][:, None], 2, axis=1)
    return js.Traces.from_arrays(features, 1, np.c_[np.zeros(count), gain_of(a, b)])


def test_a_price_gives_the_threshold_at_which_going_on_breaks_even():
    fitted = quick_fit(cascade_traces(), price=0.1)
    assert threshold(fitted) == pytest.approx(0.6, abs=0.01)
    held_out, error = fitted.evidence["held_out"], fitted.evidence["standard_error"]
    for name, truth in {"reward": 0.92, "cost": 3.4, "stages": 1.6}.items():
        assert held_out[name] == pytest.approx(truth, abs=3.5 * error[name])
    assert fitted.evidence["warnings"][-1].startswith("The feature 'confidence' gives away")


def test_the_rate_gives_the_best_threshold():
    traces, cuts = cascade_traces(), np.linspace(0, 1, 1001)
    goes_on = traces.reward[::2] < cuts[:, None]
    rates = np.where(goes_on, 1, traces.reward[::2]).mean(1) / (10 + 1 + 4 * goes_on.mean(1))
    fitted = quick_fit(traces, overhead=10)
    assert threshold(fitted) == pytest.approx(cuts[rates.argmax()], abs=0.015)
    assert js.evaluate(fitted, traces).rate == pytest.approx(rates.max(), rel=1e-4)


def test_a_budget_is_spent_on_the_least_confident():
    fitted = quick_fit(cascade_traces(), budget=2)
    assert threshold(fitted) == pytest.approx(0.25, abs=0.02)
    assert 1.99 < js.evaluate(fitted, cascade_traces()).cost <= 2


def test_the_frontier_follows_the_closed_form():
    curves = quick_fit(cascade_traces(), price=0.1).evidence["frontier"]
    for name in ("fit", "threshold", "oracle"):
        share = (np.array(curves[name]["cost"]) - 1) / 4  # of instances that go on
        assert (share.min(), share.max()) == pytest.approx((0, 1), abs=0.02)
        np.testing.assert_allclose(curves[name]["reward"], 1 - (1 - share) ** 2 / 2, atol=0.01)
    assert curves["fixed"]["cost"] == [1, 5]
    assert curves["fixed"]["reward"] == pytest.approx([0.5, 1], abs=0.01)


@pytest.mark.parametrize(
    ("gain_of", "family", "best"),
    [
        (lambda a, b: 0 * a + 1, "fixed", 1),
        (lambda a, b: np.sign(a), "threshold", 0.5),
        (lambda a, b: np.sign(a + b), "logistic", 0.5),
        (lambda a, b: np.sign(a * b), "mlp", 0.5),
    ],
    ids=["fixed", "threshold", "logistic", "mlp"],
)
@pytest.mark.optimised
def test_the_simplest_family_that_can_solve_it_is_chosen(gain_of, family, best):
    fitted = js.fit(two_features(gain_of), price=0)
    richer = {"logistic": {"mlp", "value"}, "mlp": {"value"}}.get(family, set())
    assert fitted.evidence["family"] in {family, *richer}
    assert js.evaluate(fitted, two_features(gain_of, seed=1)).reward > best - 0.07


def test_thresholds_per_stage_are_chosen_when_the_scale_changes():
    shown = np.random.default_rng(0).uniform(size=(1000, 3))
    reward = np.c_[shown[:, :2], np.full(1000, 0.5)]
    traces = js.Traces.from_arrays(shown * [1, 100, 1], 1, reward)
    fitted = js.fit(traces, price=0, families=["fixed", "threshold", "per-stage"])
    np.testing.assert_allclose(fitted.params["thresholds"], [0.625, 50], rtol=0.08)


@pytest.mark.optimised
def test_units_strays_and_tails_cost_a_learned_policy_nothing():
    traces = two_features(lambda a, b: np.sign(a + b))
    features = np.c_[traces.features[:, 0] + 1e7, np.exp(10 * traces.features[:, 1])]
    features[0] = -1e30
    odd = replace(traces, features=features, cost=traces.cost * 1e40, reward=traces.reward / 1e9)
    assert js.fit(odd, price=1e-50, families=["logistic"]).evidence["held_out"]["reward"] > 0.46e-9


@pytest.mark.optimised
def test_a_gap_that_means_something_is_learned():
    traces = two_features(lambda a, b: np.where(b > 0.5, -1, np.sign(a)))
    a, b = traces.features.T
    gappy = replace(traces, features=np.c_[np.where(b > 0.5, np.nan, a), np.full(len(a), np.nan)])
    fitted = js.fit(gappy, price=0, families=["threshold", "logistic"])
    assert fitted.evidence["held_out"]["reward"] == pytest.approx(0.375, abs=0.03)
    assert fitted.start().should_stop({"feature_0": np.nan, "feature_1": np.nan}, 1)


def test_the_threshold_lies_midway_between_observed_values():
    traces = cascade_traces()
    coarse = replace(traces, features=np.floor(traces.features * 5))
    assert threshold(quick_fit(coarse, price=0.1)) == 2.5


def test_a_signal_on_one_row_of_a_long_trace_is_found():
    rng = np.random.default_rng(0)
    ready, shown = rng.integers(50, 400, 300), rng.normal(size=(300, 400))
    shown[np.arange(300), ready] += 12
    traces = js.Traces.from_arrays(shown, 1, np.arange(400) >= ready[:, None])
    assert js.evaluate(quick_fit(traces, price=1e-3), traces).stages == ready.mean() + 1


def test_an_id_among_the_features_is_pointed_out():
    ids = np.repeat(np.arange(80)[:, None] // 2, 2, axis=1)
    traces = js.Traces.from_arrays(ids, 1, np.ones((80, 2)), feature_names=["question_id"])
    assert "'question_id' looks like an id" in quick_fit(traces).evidence["warnings"][-1]


def test_with_no_features_it_finds_the_best_stage():
    reward = np.tile(np.arange(30) >= 22, (4, 1))
    traces = js.Traces.from_arrays(np.zeros((4, 30, 0)), 1, reward)
    assert quick_fit(traces, price=0.01).evidence["held_out"]["stages"] == 23


def test_a_policy_that_never_stops_is_pointed_out():
    traces = js.Traces.from_arrays(np.zeros((40, 3)), 1, np.tile([0, 0, 1], (40, 1)))
    assert quick_fit(traces, price=0).evidence["warnings"] == [
        "This policy never stops early. To think less, try a higher `price`."
    ]


@pytest.mark.parametrize("folds", [2, 5, 40])
@pytest.mark.slow
def test_repeats_of_a_question_cannot_flatter_the_held_out_figures(folds):
    # Among many features, one memorises much of forty questions whose rewards are coin flips.
    rng, groups = np.random.default_rng(0), np.arange(400) % 40
    features = np.repeat(rng.normal(size=(40, 1, 12)), 2, axis=1)
    first = rng.permutation(40) < 20
    arrays = features[groups], 1, np.c_[first, ~first][groups]
    honest = quick_fit(js.Traces.from_arrays(*arrays, groups=groups), price=0, folds=folds).evidence
    leaky = [quick_fit(js.Traces.from_arrays(*arrays), price=0, seed=seed) for seed in range(5)]
    flattered = np.mean([each.evidence["held_out"]["reward"] for each in leaky])
    assert honest["held_out"]["reward"] < 0.6 < 0.65 < flattered
    mean = honest["held_out"]["reward"]
    assert honest["standard_error"]["reward"] == pytest.approx(np.sqrt(mean * (1 - mean) / 39))


def test_one_long_trace_does_not_multiply_the_memory():
    def peak(longest):
        lengths = np.r_[longest, np.full(4000, 3)]
        values = np.random.default_rng(0).uniform(size=(3, lengths.sum()))
        traces = js.Traces(values[0, :, None], *values[1:], lengths, np.arange(4001), ("x",))
        tracemalloc.start()
        js.fit(traces, price=0.1, families=["threshold", "per-stage", "logistic"])
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10_000) - peak(3) < 160e6  # padded, each column would add 320 MB


def test_traces_of_one_stage_leave_nothing_to_choose():
    evidence = js.fit(js.Traces.from_arrays([[0], [1]], 2, [[0], [1]])).evidence
    assert evidence["held_out"] == {"reward": 0.5, "cost": 2, "stages": 1, "rate": 0.25}
    assert "nothing to decide" in evidence["warnings"][0]


def test_a_table_in_memory_is_read():
    table = {"instance": [0, 0, 1, 1], "stage": [1, 2] * 2, "cost": [1] * 4, "reward": [0, 1] * 2}
    assert quick_fit(table, budget=2).evidence["held_out"]["reward"] == 1


@pytest.mark.parametrize(
    ("traces", "message"),
    [
        (js.Traces.from_arrays([[0, 0]], 1, [[0, 1]]), "only one group"),
        (js.Traces.from_arrays(np.ones((2, 10_001)), 1, np.ones((2, 10_001))), "10,000 stages"),
        (js.Traces.from_arrays(np.ones((2, 2, 1001)), 1, np.ones((2, 2))), "1,000 features"),
        (js.Traces.from_arrays(np.ones((2, 2)), [0, 1], np.ones((2, 2))), "total time of zero"),
        (js.Traces.from_arrays(np.ones((2, 2)), 1, np.ones((2, 2, 2))), "one reward a row"),
    ],
)
def test_what_cannot_be_fitted_is_refused(traces, message):
    with pytest.raises(js.InputError, match=message):
        js.fit(traces)

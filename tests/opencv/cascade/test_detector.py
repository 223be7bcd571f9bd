from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxstop as js
from jaxstop.opencv.cascade.stages import StageRunner
from tests.oracles import opencv_accepts

KEY, BAND = jax.random.key(0), js.Band(22)
REWARDS = [[3, -1], [-4, 10]]


@pytest.mark.parametrize("score", ["stage", "running_sum", "logistic"])
def test_the_engine_the_detector_and_a_plain_loop_agree(responses, score):
    problem = js.CascadeProblem(responses, overhead=7.0, rewards=REWARDS, score=score)
    assert responses.low_contrast.any()
    for member in range(12):  # some have crossed bands, and some run to the last stage
        params = js.random_params(BAND, KEY, member)
        params = jax.tree.map(lambda leaf, scale=1 + 3 * (member % 2): scale * leaf, params)
        detector = problem.detector(BAND, params)
        expected = []
        for sums, flat in zip(responses.responses, responses.low_contrast, strict=True):
            scores = detector.weights @ sums
            ends = (scores < detector.low) | (scores > detector.high)
            end = 0 if flat else np.r_[ends[:-1], True].argmax()
            expected.append((not flat and scores[end] >= detector.low[end], end + 1))
        accepted, stages = map(np.array, zip(*expected, strict=True))
        np.testing.assert_array_equal(detector.decide(responses), (accepted, stages))
        reward = np.array(REWARDS)[responses.label, accepted.astype(int)]
        time = 7 + responses.cost.cumsum()[stages - 1]
        outcome = js.expectation(problem, js.Hard(BAND), params)
        np.testing.assert_array_equal(outcome, (reward, time, stages))


def test_figures_weigh_the_classes_equally(responses):
    detector = js.Detector.stock(responses)
    figures = detector.judge(responses)
    assert figures.reward == pytest.approx((figures.tpr + 100 - figures.fpr) / 2)
    assert detector.judge(responses[np.r_[:200, 100:200]]) == pytest.approx(figures)


def test_calibration_passes_the_share_asked_for_at_each_stage(responses):
    passes = responses.responses[:100] >= js.Detector.calibrated(responses, 0.9).low
    assert passes.mean(axis=0).min() == 0.91  # the tenth lowest of 100 passes


def test_logistic_scores_match_scikit_learn(responses):
    from sklearn.linear_model import LogisticRegression

    problem = js.CascadeProblem(responses, score="logistic")
    weights = problem.detector(BAND, problem.cautious_params()).weights
    seen = responses[~responses.low_contrast]
    truth = LogisticRegression(C=0.1, tol=1e-8, max_iter=1000).fit(
        seen.responses[:, :4], seen.label
    )
    np.testing.assert_allclose(weights[3], np.r_[truth.coef_[0], np.zeros(18)], atol=1e-3)


def test_classify_runs_only_the_stages_asked_for(
    cascade, responses, windows, monkeypatch, tmp_path
):
    problem = js.CascadeProblem(responses, score="running_sum")
    js.save_detector(problem.detector(BAND, problem.cautious_params()), tmp_path / "d.json")
    detector, sums, computed = js.load_detector(tmp_path / "d.json"), StageRunner.sums, []

    def counting(runner, stage, these):
        computed.append(len(these))
        return sums(runner, stage, these)

    monkeypatch.setattr(StageRunner, "sums", counting)
    decisions = detector.classify(cascade, windows)
    np.testing.assert_array_equal(decisions, detector.decide(responses))
    assert np.mean(decisions.accepted == responses.label) > 0.8  # untrained
    assert sum(computed) == decisions.stages[~responses.low_contrast].sum() < 200 * 22 / 3


def test_an_exported_xml_decides_in_opencv_as_the_policy_does(
    cascade, responses, windows, tmp_path
):
    policy, problem = js.RejectOnly(22), js.CascadeProblem(responses[::2])
    optimizer = js.cross_entropy(js.value_function(problem, policy), policy.prior().std)
    params, _ = js.train(optimizer, policy.prior().mean, KEY, 10)
    learned = problem.detector(policy, params)
    # Thresholds at observed sums, to float32's precision, leave no room for rounding.
    knife_edge = replace(learned, low=np.float64(np.float32(responses.responses[:100].min(0))))
    unseen = np.r_[windows, windows[:, :, ::-1], np.roll(windows, 1, axis=1)]
    for detector in (learned, knife_edge, js.Detector.calibrated(responses)):
        detector.export_xml(cascade, tmp_path / "new.xml")
        accepted = detector.classify(cascade, unseen).accepted
        assert 0.2 < accepted.mean() < 0.8
        np.testing.assert_array_equal(opencv_accepts(tmp_path / "new.xml", unseen), accepted)
    assert "License Agreement" in (tmp_path / "new.xml").read_text()


def test_what_opencv_cannot_run_is_not_exported(cascade, responses, tmp_path):
    for policy, score in ((BAND, "stage"), (js.RejectOnly(22), "running_sum")):
        detector = js.CascadeProblem(responses, score=score).detector(policy, policy.prior().mean)
        with pytest.raises(js.InputError, match="only reject early"):
            detector.export_xml(cascade, tmp_path / "new.xml")
    assert not list(tmp_path.iterdir())


def test_another_cascade_is_refused(responses, windows):
    with pytest.raises(js.InputError, match="another cascade"):
        js.Detector.stock(responses).classify(js.load_cascade("haarcascade_eye.xml"), windows)


def test_a_version_1_detector_opens():
    folder = Path(__file__).parent
    decisions = js.load_detector(folder / "detector-v1.json").decide(
        js.load_responses(folder / "responses-v1.npz")
    )
    assert decisions.accepted.tolist() == [True, False]


@pytest.mark.parametrize(
    "change", [{"rewards": [1, 0]}, {"cost": -np.ones(22)}, {"overhead": -1}, {"score": "mean"}]
)
def test_a_bad_setting_is_refused(responses, change):
    with pytest.raises(js.InputError, match=f"{next(iter(change))} must"):
        js.CascadeProblem(responses, **change)

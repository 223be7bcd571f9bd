"""From images to a cascade for OpenCV, by commands alone."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import jaxstop as js
from tests.scenes import scenes, write_scenes

SPEC = """
[problem]
kind = "cascade"
path = "r.npz"
rewards = [[100, -400], [0, 100]]
[policy]
kind = "reject_only"
[optimizer]
kind = "cross_entropy"
steps = 8
batch = 0
"""


def test_mine_sweep_evaluate_and_export(cli, tmp_path, monkeypatch, windows):
    monkeypatch.chdir(tmp_path)
    np.save("faces.npy", windows[:100])
    write_scenes(tmp_path / "photos", 5)
    (tmp_path / "spec.toml").write_text(SPEC)
    images = ["--positives=faces.npy", "--negatives=photos", "--mine=100"]
    assert cli("cascade", *images, "--out=r.npz", "--json").json["negatives"] == 100
    assert "false positives, %" in cli("sweep", "spec.toml", "--out=study").out
    (best,) = cli("sweep", "spec.toml", "--out=study", "--json").json["best"]
    tpr, fpr = best["detector"]["tpr"], best["detector"]["fpr"]
    assert best["detector"]["reward"] == pytest.approx((tpr + 100 - 5 * fpr) / 2)

    path = f"study/{best['file']}"
    figures = cli("evaluate", path, "r.npz", "--json").json
    assert cli("export", path, "--out=d.xml").code == 0
    classifier = cv2.CascadeClassifier("d.xml")
    found = [len(classifier.detectMultiScale(window, 2, 0)) for window in windows[:100]]
    assert figures["detector"]["tpr"] == pytest.approx(sum(found))
    assert cli("export", path, "--out=d.py").code == 2
    assert "--xml" in cli("export", path, "--out=e.xml", "--xml=haarcascade_eye.xml").err


def test_mined_negatives_are_hard_and_hold_no_detection(cascade):
    mined = js.mine_negatives(cascade, scenes(6), 120)
    decisions = js.Detector.stock(found := js.cascade_responses(cascade, [], mined)).decide(found)
    assert (len(mined), decisions.accepted.sum(), found.low_contrast.sum()) == (120, 0, 0)
    assert 0.3 < (decisions.stages > 7).mean() < 0.6
    with pytest.raises(js.InputError, match="no negatives"):
        js.mine_negatives(cascade, [np.zeros((9, 9)), np.zeros((99, 99))], 5)


@pytest.mark.parametrize(("move", "words"), [(0, ""), (-5, "flood"), (1000, "rejects every")])
def test_a_useless_detector_draws_a_warning(cascade, responses, tmp_path, caplog, move, words):
    stock = js.Detector.stock(responses)
    detector = replace(stock, low=stock.low + np.where(np.arange(22) > 2, move, 0))
    detector.beside_stock(responses)
    detector.export_xml(cascade, tmp_path / "d.xml")
    assert [words in record.message for record in caplog.records] == [True] * (2 if move else 0)


def test_raise_only_keeps_a_detector_from_flooding(cascade, responses, tmp_path, caplog):
    stock = js.Detector.stock(responses)
    replace(stock, low=stock.low - 5).export_xml(cascade, tmp_path / "d.xml", raise_only=True)
    assert js.load_cascade(tmp_path / "d.xml").threshold == pytest.approx(cascade.threshold)
    assert not caplog.text

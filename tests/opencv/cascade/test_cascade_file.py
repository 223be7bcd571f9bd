import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from scipy.io import loadmat
from skimage.data import lfw_subset

import jaxstop as js
from tests.oracles import opencv_accepts

BUNDLED = sorted(Path(cv2.data.haarcascades).glob("*.xml"))
DEFAULT = Path(cv2.data.haarcascades, "haarcascade_frontalface_alt.xml").read_text()
OLD = Path(cv2.data.haarcascades, "haarcascade_license_plate_rus_16stages.xml").read_text()


def trial_windows(height, width):
    """Real images, textures, flat windows, and noise on both sides of the contrast limit."""
    rng = np.random.default_rng(0)
    images = [*(255 * lfw_subset()), *(rng.uniform(0, 255, (n, n)) for n in [3, 5, 9] * 100)]
    if data := os.environ.get("JAXSTOP_DATA"):
        for name in ("faces", "nonfaces"):
            images += list(np.moveaxis(loadmat(f"{data}/faces/{name}.mat")[name], -1, 0)[::25])
    windows = [cv2.resize(np.float32(image), (width, height)) for image in images]
    windows += [np.full((height, width), level) for level in (0, 128, 255)]
    windows += [rng.normal(128, std, (height, width)) for std in np.linspace(9, 11, 100)]
    return np.rint(windows).clip(0, 255).astype(np.uint8)


def cut(xml, stages, path):
    tree = ElementTree.parse(xml)
    del tree.find("*/stages")[stages:]
    tree.write(path, xml_declaration=True)
    return path


@pytest.mark.parametrize("xml", BUNDLED, ids=lambda path: path.stem)
def test_decisions_from_our_responses_equal_opencvs(xml, tmp_path):
    cascade = js.load_cascade(xml.name)
    windows = trial_windows(*cascade.window)
    responses = js.cascade_responses(cascade, windows, [])
    assert 40 < responses.low_contrast.sum() < len(windows) / 4
    decisions = js.Detector.stock(responses).decide(responses)
    np.testing.assert_array_equal(decisions.accepted, opencv_accepts(xml, windows))
    for stages in (1, 2, 4):
        truth = opencv_accepts(cut(xml, stages, tmp_path / "cut.xml"), windows)
        assert stages > 1 or 0 < truth.mean() < 1
        np.testing.assert_array_equal(decisions.stages > stages, truth)


def test_the_last_sum_is_the_one_that_opencv_reports(responses, windows):
    classifier = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt.xml")
    sums = [
        classifier.detectMultiScale3(w, 1.1, 0, outputRejectLevels=True)[2] for w in windows[:100]
    ]
    accepted = [index for index, found in enumerate(sums) if len(found)]
    assert len(accepted) > 10
    assert responses.responses[accepted, -1].tolist() == [sums[index][0] for index in accepted]
    assert (responses.cost.sum(), len(responses.cost)) == (2135, 22)


FAULTS = {
    "cut short": DEFAULT[:50_000],
    "not XML": "\x89PNG",
    "not a Haar or LBP cascade": "<html></html>",
    "its features are HOG": DEFAULT.replace("HAAR", "HOG"),
    "does not suit features of type LBP": DEFAULT.replace("HAAR", "LBP"),
    "points to nothing": DEFAULT.replace("0 -1 0 4.01", "0 -1 9999 4.01"),
    "'1 -1 0' points": DEFAULT.replace("0 -1 0 4.01", "1 -1 0 4.01"),
    "1 nodes and 1 leaves": DEFAULT.replace("3.3794190734624863e-02 ", ""),
    "does not fit": DEFAULT.replace("3 7 14 4 -1.", "3 7 140 4 -1."),
    "<stageThreshold> must": DEFAULT.replace("8.2268941402435303e-01", "nan"),
    "window is 20 × 0": DEFAULT.replace("<height>20", "<height>0"),
    "one to three": OLD.replace("<rects>", "<rects>" + "<_>0 0 1 1 1.</_>" * 2, 1),
    "<stage_threshold> is missing": OLD.replace("stage_threshold", "other", 2),
    "cannot convert": '<opencv_storage><a type_id="opencv-haar-classifier"></a></opencv_storage>',
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_xml_is_named_with_its_fault(tmp_path, message):
    (tmp_path / "bad.xml").write_text(FAULTS[message])
    with pytest.raises(js.InputError, match=rf"bad\.xml.*{message}"):
        js.load_cascade(tmp_path / "bad.xml")


def test_an_old_cascade_exports_with_its_opening_comment(tmp_path):
    (tmp_path / "old.xml").write_text(OLD)
    cascade = js.load_cascade(tmp_path / "old.xml")
    windows = trial_windows(*cascade.window)
    detector = js.Detector.calibrated(js.cascade_responses(cascade, windows, []), 0.95)
    detector.export_xml(cascade, tmp_path / "new.xml")
    accepted = opencv_accepts(tmp_path / "new.xml", windows)
    assert 0 < accepted.mean() < 1
    np.testing.assert_array_equal(detector.classify(cascade, windows).accepted, accepted)
    assert "Automatically converted" in (tmp_path / "new.xml").read_text()


def test_an_unknown_name_lists_the_bundled_ones():
    with pytest.raises(js.InputError, match=r"haarcascade_eye\.xml"):
        js.load_cascade("eyes.xml")


def test_an_opencv_without_cascades_says_what_to_install(monkeypatch):
    monkeypatch.delattr(cv2, "CascadeClassifier")
    with pytest.raises(js.InputError, match=r"without cascades.*pip install"):
        js.load_cascade()
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(js.InputError, match=r"does not load.*pip install"):
        js.load_cascade()

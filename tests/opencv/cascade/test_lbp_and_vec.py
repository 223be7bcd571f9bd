import struct

import cv2
import numpy as np
import pytest

import jaxstop as js
from tests.oracles import opencv_accepts

HEIGHT, WIDTH, STAGES, STUMPS = 15, 18, 3, 4
RNG = np.random.default_rng(0)
RECTS = np.c_[RNG.integers(0, 4, (STAGES * STUMPS, 2)), RNG.integers(1, 5, (STAGES * STUMPS, 2))]
SUBSETS = RNG.integers(-(2**31), 2**31, (len(RECTS), 8))
LEAVES = RNG.integers(-8, 8, (len(RECTS), 2)) / 8
WINDOWS = np.r_[RNG.integers(256, size=(600, HEIGHT, WIDTH)), np.zeros((1, HEIGHT, WIDTH))]
WINDOWS = WINDOWS.astype(np.uint8)


def joined(values):
    return " ".join(map(str, values.tolist()))


def lbp_xml(rects=RECTS):
    stumps = [
        f"<_><internalNodes>0 -1 {index} {joined(SUBSETS[index])}</internalNodes>"
        f"<leafValues>{joined(LEAVES[index])}</leafValues></_>"
        for index in range(len(rects))
    ]
    stages = "".join(
        "<_><stageThreshold>-0.3</stageThreshold>"
        f"<weakClassifiers>{''.join(stumps[first : first + STUMPS])}</weakClassifiers></_>"
        for first in range(0, len(stumps), STUMPS)
    )
    features = "".join(f"<_><rect>{joined(rect)}</rect></_>" for rect in rects)
    return (
        '<?xml version="1.0"?>\n<opencv_storage><cascade><stageType>BOOST</stageType>'
        f"<featureType>LBP</featureType><height>{HEIGHT}</height><width>{WIDTH}</width>"
        "<featureParams><maxCatCount>256</maxCatCount></featureParams>"
        f"<stages>{stages}</stages><features>{features}</features></cascade></opencv_storage>"
    )


def vote(window, index):
    """The eight outer blocks, clockwise from the top left, against the middle one."""
    x, y, w, h = RECTS[index]
    blocks = window[y : y + 3 * h, x : x + 3 * w].reshape(3, h, 3, w).sum(axis=(1, 3))
    code = np.packbits(blocks.ravel()[[0, 1, 2, 5, 8, 7, 6, 3]] >= blocks[1, 1]).item()
    return LEAVES[index, 1 - (SUBSETS[index, code // 32] >> code % 32 & 1)]


def test_an_lbp_cascade_matches_its_definition_and_opencv(tmp_path):
    (tmp_path / "lbp.xml").write_text(lbp_xml())
    cascade = js.load_cascade(tmp_path / "lbp.xml")
    responses = js.cascade_responses(cascade, WINDOWS, [])
    votes = np.array([[vote(window, x) for x in range(len(RECTS))] for window in WINDOWS])
    np.testing.assert_array_equal(responses.responses, votes.reshape(-1, STAGES, STUMPS).sum(2))
    assert not responses.low_contrast.any()

    calibrated = js.Detector.calibrated(responses, 0.8)
    calibrated.export_xml(cascade, tmp_path / "new.xml")
    for detector, name in [(js.Detector.stock(responses), "lbp.xml"), (calibrated, "new.xml")]:
        accepted = detector.decide(responses).accepted
        assert 0 < accepted.mean() < 1
        assert (accepted == opencv_accepts(tmp_path / name, WINDOWS)).all()


def test_an_lbp_feature_must_fit_three_times(tmp_path):
    (tmp_path / "lbp.xml").write_text(lbp_xml(np.r_[RECTS[1:], [[1, 0, 6, 1]]]))
    with pytest.raises(js.InputError, match="'1 0 6 1' does not fit"):
        js.load_cascade(tmp_path / "lbp.xml")


def vec(images):
    samples = (b"\0" + struct.pack(f"<{x.size}h", *x.ravel()) for x in images)
    return struct.pack("<iihh", len(images), images[0].size, 0, 0) + b"".join(samples)


@pytest.mark.parametrize("side", [20, 24])
def test_a_vec_reads_as_its_images_do(tmp_path, cascade, windows, side):
    images = [cv2.resize(window, (side, side)) for window in windows[:9]]
    (tmp_path / "p.vec").write_bytes(vec(images))
    from_file, direct = (js.cascade_responses(cascade, x, []) for x in (tmp_path / "p.vec", images))
    np.testing.assert_array_equal(from_file.responses, direct.responses)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "empty"), (vec(WINDOWS[:2])[:-1], "cut short"), (vec(WINDOWS[:2]), "-w 20 -h 20")],
    ids=["empty", "cut", "shape"],
)
def test_a_bad_vec_is_named(tmp_path, cascade, content, message):
    (tmp_path / "p.vec").write_bytes(content)
    with pytest.raises(js.InputError, match=rf"p\.vec.*{message}"):
        js.cascade_responses(cascade, tmp_path / "p.vec", [])


def test_positives_that_the_cascade_rejects_draw_a_warning(cascade, windows, caplog):
    js.cascade_responses(cascade, windows[:100], [])
    assert not caplog.text
    js.cascade_responses(cascade, windows[:100, ::-1], [])
    assert "stock cascade accepts only" in caplog.text

import shutil

import cv2
import numpy as np
import pytest
from matplotlib.image import imread
from scipy.stats import binomtest

import jaxstop as js
from jaxstop.opencv.cascade.cascade_file import least_passing
from jaxstop.opencv.cascade.photos import shuffled_photos
from jaxstop.opencv.cascade.scan import Scan, matched
from jaxstop.opencv.cascade.stages import LeafReader, stage_runner
from jaxstop.opencv.pruning.evidence import Comparison
from jaxstop.opencv.pruning.gates import Gate, copied_gates, learned_gates
from jaxstop.opencv.pruning.search import Search
from jaxstop.opencv.pruning.survey import Surveyor
from tests.scenes import scenes, write_scenes

STOCK = cv2.data.haarcascades + "haarcascade_frontalface_alt.xml"


@pytest.fixture(scope="module")
def cascade():
    return js.load_cascade()


def boxes(xml, photo, *settings):
    return np.reshape(cv2.CascadeClassifier(str(xml)).detectMultiScale(photo, *settings), (-1, 4))


@pytest.mark.parametrize("raised", [0, 0.7])
@pytest.mark.parametrize(
    "scan", [Scan(1.1, 0), Scan(1.25, 0, (36, 36), (50, 50)), Scan(1.1, 0, (44, 44), (44, 44))]
)
def test_a_survey_knows_which_windows_opencv_finds(cascade, tmp_path, scan, raised):
    low = least_passing(cascade.threshold) + raised * (np.arange(22) < 3)
    (tmp_path / "c.xml").write_bytes(cascade.xml_passing_from(low))
    rng, wrong, count = np.random.default_rng(0), 0, 0
    for photo in shuffled_photos(scenes(4), rng):
        found = Surveyor(cascade, scan, rng)(photo, 1).detections(low)
        settings = scan.scale_factor, 0, 0, scan.min_size, scan.max_size
        truth = boxes(tmp_path / "c.xml", photo.pixels(), *settings)
        wrong += len(set(map(tuple, found)) ^ set(map(tuple, truth)))
        count += len(truth)
    assert count > 30
    assert wrong <= 0.02 * count  # at the edges, and after a long run of rejections


@pytest.mark.parametrize("name", ["frontalface_alt", "fullbody", "smile"])  # square, tall and wide
def test_a_scan_has_opencvs_scales_whatever_its_sizes(name):
    cascade, rng = js.load_cascade(f"haarcascade_{name}.xml"), np.random.default_rng(0)
    anything = cascade.classifier(np.full(len(cascade.threshold), -1e6))
    for _ in range(60):
        photo = np.uint8(255 * (rng.random(rng.integers(10, 90, 2)) < 0.5))
        least = rng.integers(0, 100, 2) if rng.random() < 0.5 else rng.integers(100).repeat(2)
        most = (least + rng.choice([0, 0, 1, 3, 30])) * (rng.random() < 0.8)
        scan = Scan(
            rng.choice([1.03, 1.1, 1.25, 2]), 0, tuple(least.tolist()), tuple(most.tolist())
        )
        corners = [x.boxes(np.zeros((1, 2), int))[0] for x in scan.levels(photo, cascade.window)]
        found = scan.detect(anything, photo)
        assert {*map(tuple, corners)} == {*map(tuple, found[~found[:, :2].any(axis=1)])}


@pytest.mark.slow
@pytest.mark.optimised
def test_one_size_is_pruned_at_the_nearest_scale(cascade, tmp_path):
    photos, out = list(scenes(15)), tmp_path / "fast.xml"
    result = js.prune(cascade, photos, out, keep=0.8, min_neighbors=1, min_size=44, max_size=44)
    stock, fast = (
        sum(len(boxes(xml, photos[x], 1.1, 1, 0, (44, 44), (44, 44))) for x in result.held_out)
        for xml in (STOCK, out)
    )
    assert result.boxes["kept"] + result.boxes["lost"] == stock > 5
    assert result.boxes["kept"] + result.boxes["new"] == fast > stock / 2


@pytest.mark.optimised
def test_a_pruned_cascade_does_less_and_its_report_is_opencvs_own(cli, cascade, tmp_path):
    folder, out = write_scenes(tmp_path / "photos", 18), tmp_path / "fast.xml"
    result = cli("prune", folder, "--out", out, "--keep=0.9", "--min-neighbors=2", "--json").json
    assert sorted(result["learned_from"] + result["held_out"]) == sorted(
        path.name for path in folder.iterdir()
    )

    def fates(photos):
        pairs = [matched(boxes(STOCK, x, 1.1, 2), boxes(out, x, 1.1, 2)) for x in photos]
        kept, old = map(np.concatenate, zip(*pairs, strict=True))
        return {"kept": kept.sum(), "lost": (~kept).sum(), "new": (~old).sum()}

    assert result["boxes"] == fates(cv2.imread(str(folder / x), 0) for x in result["held_out"])
    fresh = fates(scenes(30, seed=1))
    assert fresh["kept"] > 0.8 * (fresh["kept"] + fresh["lost"]) > 20 * fresh["new"]

    pruned, background = js.load_cascade(out), js.mine_negatives(cascade, scenes(3, seed=2), 300)
    found = [js.cascade_responses(each, [], background) for each in (cascade, pruned)]
    before, after = (js.Detector.stock(each).decide(each).stages for each in found)
    assert pruned.cost.cumsum()[after - 1].mean() < cascade.cost.cumsum()[before - 1].mean() / 2
    assert imread(result["picture"]).std() > 0.1


@pytest.mark.parametrize("name", ["alt", "alt2"])  # stumps, and trees
def test_the_leaves_that_are_read_add_up_to_opencvs_own_sums(name):
    cascade, photo = js.load_cascade(f"haarcascade_frontalface_{name}.xml"), next(scenes(1))
    (height, width), ends = cascade.window, cascade.cost.cumsum().astype(int)
    windows = np.array([photo[x : x + height, x : x + width] for x in range(4, 40)])
    windows = windows[~stage_runner(cascade).low_contrast(windows)]
    leaves = LeafReader(cascade, ends[4])(windows)
    values = np.array([list(map(float, tree.leaves)) for tree in cascade.weak_classifiers])
    for stage, members in enumerate(np.split(np.arange(ends[4]), ends[:4])):
        truth = stage_runner(cascade).sums(stage, windows)
        assert truth.std() > 0
        assert Gate(members, values[members]).sums(leaves) == pytest.approx(truth, abs=1e-5)


@pytest.mark.optimised
@pytest.mark.parametrize("make_gates", [copied_gates, learned_gates])
def test_opencv_finds_the_windows_that_a_search_expects(cascade, tmp_path, make_gates):
    rng, scan = np.random.default_rng(0), Scan(1.1, 0)
    photos = shuffled_photos(scenes(6), rng)
    surveys = [Surveyor(cascade, scan, rng)(photo, 1) for photo in photos]
    search = Search(cascade, surveys, make_gates, np.arange(6) < 3, rng)
    low = search.thresholds(0.2, seed=0)
    gated, least = search.pruned(low)
    (tmp_path / "g.xml").write_bytes(gated.xml_passing_from(least))
    pairs = [[boxes(x, y.pixels(), 1.1, 0) for x in (STOCK, tmp_path / "g.xml")] for y in photos]
    lost = sum((~matched(*pair)[0]).sum() for pair in pairs[3:])
    assert len(gated.cost) > len(cascade.cost)
    assert search.work(low) < 0.5
    assert search.lost(low) == pytest.approx(lost, rel=0.1)
    assert lost > 10


def test_open_gates_change_no_box_and_keep_the_licence(cascade, tmp_path):
    gates = [Gate(np.arange(size), np.ones((size, 2))) for size in (5, 30)]
    gated, photo = cascade.with_stages(1, gates), next(scenes(1))
    (tmp_path / "g.xml").write_bytes(gated.xml_passing_from(least_passing(gated.threshold)))
    assert js.load_cascade(tmp_path / "g.xml").cost[:4].tolist() == [3, 5, 30, 16]
    before, after = (sorted(boxes(x, photo, 1.1, 0).tolist()) for x in (STOCK, tmp_path / "g.xml"))
    assert before == after != []
    assert "Intel License Agreement" in (tmp_path / "g.xml").read_text()


def test_boxes_that_share_their_fate_widen_the_interval():
    def kept(lost):
        photo, seconds = shuffled_photos(scenes(1), np.random.default_rng(0))[0], np.array([2, 1])
        each = [Comparison(photo, [0] * (10 - x), [0] * x, [], seconds) for x in lost]
        return js.Pruned.of(each, []).kept

    exact = binomtest(90, 100).proportion_ci()
    assert kept([1] * 10) == pytest.approx((0.9, exact.low, exact.high))
    assert kept([10] + [0] * 9).low < 0.6


def test_a_box_is_matched_once():
    one, two = np.array([[0, 0, 10, 10]]), np.array([[1, 0, 10, 10], [0, 1, 10, 10], [6, 0, 9, 9]])
    assert [each.sum() for each in matched(two, one)] == [1, 1]


def test_copies_count_once_and_a_huge_photograph_is_shrunk(caplog):
    huge, small = np.zeros((3000, 4000), np.uint8), next(scenes(1))
    photos = shuffled_photos([huge, small, small.copy()], np.random.default_rng(0))
    assert sorted(photo.pixels().shape for photo in photos) == [small.shape, (1732, 2309)]
    assert "Shrank 1" in caplog.text


@pytest.mark.parametrize(
    ("count", "flags", "message"),
    [
        (0, [], "There are 0 photographs. To --keep 0.97, give at least 9 photographs, with about"),
        (9, ["--keep=0.99"], "100 to learn from"),
        (9, ["--min-size=500"], "makes 0 detections"),
        (9, ["--keep=97"], "--keep must"),
        (9, ["--scale-factor=1"], "--scale-factor must"),
        (9, ["--min-size=3by4"], "--min-size must"),
        (9, ["--min-size=50", "--max-size=40x60"], "above --max-size"),
    ],
)
def test_what_cannot_be_pruned_is_refused(cli, tmp_path, count, flags, message):
    folder = write_scenes(tmp_path / "photos", count)
    result = cli("prune", folder, "--out", tmp_path / "fast.xml", *flags)
    assert (result.code, list(tmp_path.iterdir())) == (2, [folder])
    assert message in result.err


def test_an_unreadable_photograph_is_named(cli, tmp_path):
    folder = write_scenes(tmp_path / "photos", 2)
    shutil.copy(STOCK, folder / "broken.jpg")
    command = "prune", folder, "--out", tmp_path / "fast.xml"
    assert "broken.jpg is not a readable image" in cli(*command).err
    assert "There are 2 photographs" in cli(*command, "--skip-unreadable").err

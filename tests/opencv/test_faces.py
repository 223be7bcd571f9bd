import cv2
import faces
import jax
import numpy as np
import pytest
from helpers.faces import training as face_training
from helpers.faces.data import TRAINING, load_images, responses_of
from matplotlib.image import imread
from skimage.data import lfw_subset

import jaxstop as js


@pytest.mark.optimised
@pytest.mark.slow
def test_the_real_images_meet_the_papers_table(data, monkeypatch):
    monkeypatch.setattr(face_training, "RUNS", 2)
    images = load_images(data)
    first = [each[:TRAINING] for each in images]
    train, held_out = responses_of(*first), responses_of(*(each[TRAINING:] for each in images))

    calibrated = js.Detector.calibrated(train).judge(train)
    assert calibrated.reward == pytest.approx(96.95, abs=1.5)
    assert calibrated.stages == pytest.approx(13.17, abs=0.5)
    runs, _ = face_training.cross_entropy_runs(train, jax.random.key(0), with_gradient=True)
    in_sample = np.mean([run.judge(train)[:2] for run in runs], axis=0)
    unseen = face_training.best_detector(*first)[0].judge(held_out)
    assert in_sample[0] >= 97.7
    assert unseen.reward >= 97.3
    assert max(in_sample[1], unseen.stages) <= 6.1


@pytest.mark.slow
def test_the_whole_experiment_runs_on_a_small_set(monkeypatch, tmp_path):
    images = np.array([cv2.resize(image, (24, 24)) for image in lfw_subset()])
    monkeypatch.setattr(faces, "load_images", lambda data: [images[:100], images[100:]])
    monkeypatch.setattr(faces, "TRAINING", 60)
    for name, value in {"RUNS": 2, "ITERATIONS": 5, "FOLDS": 2}.items():
        monkeypatch.setattr(face_training, name, value)
    result = faces.experiment(None, tmp_path, seed=0)
    for name in ("stock", "calibrated", "random", "ce", "ce_dga", "best"):
        for split in ("train", "held_out"):
            row = result[name][split]
            assert row["reward"] == pytest.approx((row["tpr"] + 100 - row["fpr"]) / 2)
    assert result["best"]["held_out"]["reward"] > result["random"]["held_out"]["reward"]
    assert [imread(path).std() > 0.05 for path in tmp_path.glob("*.png")] == [True] * 3


def test_a_folder_without_the_images_is_refused(tmp_path):
    with pytest.raises(js.InputError, match="Give --data the folder above"):
        load_images(tmp_path)

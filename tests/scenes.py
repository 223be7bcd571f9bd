"""Small photographs: real faces on real backgrounds."""

import cv2
import numpy as np
from skimage import data


def scenes(count, seed=0):
    rng, faces = np.random.default_rng(seed), np.uint8(255 * data.lfw_subset()[:100])
    backgrounds = [data.brick(), data.grass(), data.moon(), data.gravel()]
    for index in range(count):
        top, left = rng.integers(300, size=2)
        scene = backgrounds[index % 4][top : top + 131, left : left + 190].copy()
        for row, column in np.ndindex(2, 3):
            size, y, x = rng.integers(34, 56), 4 + 62 * row, 4 + 62 * column
            face = np.pad(faces[rng.integers(100)], 3, "edge")
            scene[y : y + size, x : x + size] = cv2.resize(face, (size, size))
        yield scene


def write_scenes(folder, count, seed=0):
    folder.mkdir()
    for index, scene in enumerate(scenes(count, seed)):
        cv2.imwrite(str(folder / f"{index}.png"), scene)
    return folder

"""Viola and Jones's training images, and the paper's split of them."""

import sys
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import jaxstop

SOURCE = (
    "https://raw.githubusercontent.com/aelg/TBMI26/"
    "f7d161b8bc3f7bdfe9f2d7f1a4a440a96ef90bee/assignment3/boosting"
)
SHA256 = {
    "faces": "350e4989e24b4c20ffa3f503ebf30fd525485449ae27ac1771f18af0705e6533",
    "nonfaces": "599dfa842007fc5218bd80ed24ae3d492903dcfaf2261bda485ce3674fe155be",
}
TRAINING = 1000  # the first of each class


def load_images(data: Path | None) -> list[np.ndarray]:
    """Faces and non-faces as [images, 24, 24], from `data`/faces or from a download."""
    images = []
    for name, sha256 in SHA256.items():
        if data is None:
            path = jaxstop.download(f"{SOURCE}/{name}.mat", sha256)
        else:
            path = data / "faces" / f"{name}.mat"
        try:
            images.append(np.moveaxis(loadmat(str(path))[name], -1, 0))
        except Exception as error:  # SciPy raises many kinds on a damaged file
            raise jaxstop.InputError(
                f"{path} does not hold the array {name} ({error}). Give --data the folder above "
                "faces/, or leave it out to download the images."
            ) from None
        if len(images[-1]) <= TRAINING:
            raise jaxstop.InputError(f"{path} needs more than {TRAINING} images, to hold some out.")
    print(f"{len(images[0]):,} faces and {len(images[1]):,} non-faces", file=sys.stderr)
    return images


def responses_of(faces: np.ndarray, others: np.ndarray) -> jaxstop.Responses:
    """These faces sit higher in their frames than the ones that the cascade was trained on."""
    return jaxstop.cascade_responses(jaxstop.load_cascade(), faces, others, shift=1)


def augmented(faces: np.ndarray, others: np.ndarray) -> list[np.ndarray]:
    """Six views of each, [views, images, 24, 24], the original first.

    Faces are mirrored and moved by a pixel. Non-faces are mirrored and turned.
    """

    def moved(down: int, right: int) -> np.ndarray:
        padded = np.pad(faces, ((0, 0), (1, 1), (1, 1)), "edge")
        return np.roll(padded, (down, right), (1, 2))[:, 1:-1, 1:-1]

    upright = [faces, moved(-1, 0), moved(0, -1)]
    mirrored = [view[:, :, ::-1] for view in (faces, moved(1, 0), moved(0, -1))]
    turned = [np.rot90(others, turns, (1, 2)) for turns in range(4)]
    return [np.array(upright + mirrored), np.array([*turned, others[:, :, ::-1], others[:, ::-1]])]

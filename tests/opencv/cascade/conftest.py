import cv2
import numpy as np
import pytest
from skimage.data import lfw_subset

import jaxstop as js


@pytest.fixture(scope="session")
def cascade():
    return js.load_cascade()


@pytest.fixture(scope="session")
def windows():
    """100 faces, then 100 non-faces, at the default cascade's size."""
    images = np.rint(255 * lfw_subset()).astype(np.uint8)
    return np.array([cv2.resize(image, (20, 20)) for image in images])


@pytest.fixture(scope="session")
def responses(cascade, windows):
    return js.cascade_responses(cascade, windows[:100], windows[100:])

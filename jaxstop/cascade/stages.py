"""Each stage's sum, computed by OpenCV itself."""

import threading
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from jaxstop.cascade.cascade_file import Cascade

_this_thread = threading.local()


class StageRunner:
    """OpenCV reports the sum of a cascade's last stage only, so each stage is made a cascade.

    Its classifiers hold scratch space, so each thread has its own: see `stage_runner`.
    """

    def __init__(self, cascade: Cascade) -> None:
        self._classifiers = list(map(cascade.one_stage_classifier, range(len(cascade.threshold))))

    def low_contrast(self, windows: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """Which windows OpenCV rejects before any stage, for a standard deviation of 10 or less.

        `sums` cannot tell: it gets 0 for them, as if they had passed.
        """
        detect = self._classifiers[0].detectMultiScale
        return np.array([len(detect(window, 2, 0)) == 0 for window in windows], bool)

    def sums(self, stage: int, windows: NDArray[np.uint8]) -> NDArray[np.float64]:
        detect = self._classifiers[stage].detectMultiScale3
        return np.array([detect(window, 2, 0, outputRejectLevels=True)[2][0] for window in windows])


def stage_runner(cascade: Cascade) -> StageRunner:
    """The calling thread's runner. It is kept, because building one takes a tenth of a second."""
    runners = vars(_this_thread).setdefault("runners", WeakKeyDictionary())
    if cascade not in runners:
        runners[cascade] = StageRunner(cascade)
    return runners[cascade]

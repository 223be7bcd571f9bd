"""Each stage's sum, computed by OpenCV itself."""

import threading
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from jaxstop.cascade.cascade_file import Cascade

_COLUMN = 500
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
        return np.isnan(self._scan(0, windows, with_sums=False))

    def sums(self, stage: int, windows: NDArray[np.uint8]) -> NDArray[np.float64]:
        return self._scan(stage, windows, with_sums=True)

    def _scan(self, stage: int, windows: NDArray[np.uint8], with_sums: bool) -> NDArray[np.float64]:
        """One call scans a column of windows, which costs far less than a call for each."""
        count, height, width = windows.shape
        pitch = height + height % 2  # a scan takes every other row
        classifier, found = self._classifiers[stage], np.full(count, np.nan)
        for first in range(0, count, _COLUMN):
            column = np.pad(windows[first : first + _COLUMN], [(0, 0), (0, pitch - height), (0, 0)])
            column = np.pad(column.reshape(-1, width), [(0, 1), (0, 0)])  # or the last is missed
            if with_sums:
                boxes, _, sums = classifier.detectMultiScale3(column, 2, 0, outputRejectLevels=True)
            else:
                sums = np.zeros(len(boxes := classifier.detectMultiScale(column, 2, 0)))
            index, between = np.divmod(np.reshape(boxes, (-1, 4))[:, 1].astype(int), pitch)
            found[first + index[between == 0]] = np.ravel(sums)[between == 0]
        return found


def stage_runner(cascade: Cascade) -> StageRunner:
    """The calling thread's runner. It is kept, because building one takes a tenth of a second."""
    runners = vars(_this_thread).setdefault("runners", WeakKeyDictionary())
    if cascade not in runners:
        runners[cascade] = StageRunner(cascade)
    return runners[cascade]

"""Have OpenCV itself compute each stage's sum, and each weak classifier's leaf.

Responses, detectors and pruning all get their numbers here, so no Haar or LBP feature is written a
second time.
"""

import threading
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from jaxstop.opencv.cascade.cascade_file import Cascade

_EXACT_BITS = 24  # of a whole number in OpenCV's float32 leaves and sums

_this_thread = threading.local()


class StageRunner:
    """Computes the sum of any single stage of an OpenCV cascade, on image windows.

    OpenCV reports only the sum of a cascade's last stage, so each stage is built as a cascade of
    its own. Those hold scratch space, so each thread gets its own runner from `stage_runner`.
    """

    def __init__(self, cascade: Cascade) -> None:
        self._classifiers = list(map(cascade.one_stage_classifier, range(len(cascade.threshold))))

    def low_contrast(self, windows: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """Mark the windows that OpenCV rejects at once, for a standard deviation of 10 or less.

        `sums` cannot tell: it gets 0 for them, as if they had passed.
        """
        detect = self._classifiers[0].detectMultiScale
        return np.array([len(detect(window, 2, 0)) == 0 for window in windows], bool)

    def sums(self, stage: int, windows: NDArray[np.uint8]) -> NDArray[np.float64]:
        """Compute one stage's sum on each of [windows, height, width]."""
        return _sums(self._classifiers[stage], windows)


class LeafReader:
    """Finds which leaf a window reaches in each of a cascade's first `count` weak classifiers.

    OpenCV gives only sums, and each call has a high overhead. So many trees share one call: their
    leaf values are replaced by leaf indices, shifted into separate bits of the sum.
    """

    def __init__(self, cascade: Cascade, count: int) -> None:
        trees = cascade.weak_classifiers[:count]
        width = max(len(tree.nodes) for tree in trees).bit_length()
        per_call, self._mask = _EXACT_BITS // width, 2**width - 1
        self._calls, places = np.divmod(np.arange(len(trees)), per_call)
        self._shifts = width * places
        marked = [
            tree._replace(leaves=[str(leaf << shift) for leaf in range(len(tree.leaves))])
            for tree, shift in zip(trees, self._shifts, strict=True)
        ]
        self._classifiers = [
            cascade.summing_classifier(marked[start : start + per_call])
            for start in range(0, len(trees), per_call)
        ]

    def __call__(self, windows: NDArray[np.uint8]) -> NDArray[np.unsignedinteger]:
        """Return the index of each leaf reached, as [windows, weak classifiers]."""
        packed = np.array([_sums(each, windows) for each in self._classifiers], int).T
        leaves = packed[:, self._calls] >> self._shifts & self._mask
        return leaves.astype(np.min_scalar_type(self._mask))


def _sums(classifier: Any, windows: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Compute the sum of a one-stage OpenCV classifier on each window."""
    detect = classifier.detectMultiScale3
    return np.array([detect(window, 2, 0, outputRejectLevels=True)[2][0] for window in windows])


def stage_runner(cascade: Cascade) -> StageRunner:
    """Return this thread's runner for a cascade. It is kept, as building one takes 0.1 s."""
    runners = vars(_this_thread).setdefault("runners", WeakKeyDictionary())
    if cascade not in runners:
        runners[cascade] = StageRunner(cascade)
    return runners[cascade]

"""`Detector`: a cascade with new thresholds, which may reject or accept a window early.

It is a hard `Band` policy in the cascade's own units. `CascadeProblem.detector` makes one from
trained parameters, and `detector_file` stores it.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop.errors import InputError, require_number
from jaxstop.opencv.cascade import warnings
from jaxstop.opencv.cascade.cascade_file import Cascade, least_passing
from jaxstop.opencv.cascade.images import Images, read_windows
from jaxstop.opencv.cascade.responses import Responses
from jaxstop.opencv.cascade.stages import stage_runner
from jaxstop.policies import Band
from jaxstop.storage.files import PathLike, write_atomically

RIGHT_OR_WRONG = ((100.0, 0.0), (0.0, 100.0))
"""The paper's reward matrix, as `[label][answer]`."""

NEVER = 1e30
"""A threshold that no score passes. It is finite, so that JSON can hold it."""

logger = logging.getLogger(__name__)


class Decisions(NamedTuple):
    """Whether a detector accepted each image, and after how many stages."""

    accepted: NDArray[np.bool_]
    stages: NDArray[np.intp]
    """How many were run. A low-contrast window counts as rejected at the first."""


class Figures(NamedTuple):
    """A detector's mean reward, stages and cost, and its true and false positive rates in %.

    The means weigh the two classes equally.
    """

    reward: float
    stages: float
    cost: float
    tpr: float
    fpr: float


@dataclass(frozen=True, eq=False)
class Detector:
    """A rule for each stage of a cascade, which rejects a window, accepts it or goes on.

    At stage k it rejects a score below `low[k]` and accepts one above `high[k]`, as `Band` does.
    The score is `weights[k]` · the sums of the stages so far. Get one from
    `CascadeProblem.detector`, `load_detector`, `stock` or `calibrated`.

    Args:
        low: [stages], the score below which it rejects.
        high: [stages], the score above which it accepts.
        weights: [stages, stages], lower triangular: each stage's score from the stages' sums.
        cascade: The SHA-256 of the XML that it belongs to.
        shift: The framing of the images that it was made from, as in `cascade_responses`.
    """

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    weights: NDArray[np.float64]
    cascade: str
    """The SHA-256 of the XML that it belongs to."""
    shift: int = 0
    """The framing of the images that it was made from."""

    @classmethod
    def stock(cls, responses: Responses) -> Self:
        """Make the detector that decides as OpenCV does with the XML's own thresholds."""
        return cls._rejecting_below(least_passing(responses.threshold), responses)

    @classmethod
    def calibrated(cls, responses: Responses, passing: float = 0.995) -> Self:
        """Make a detector whose thresholds are each set to pass a share of the positives.

        Args:
            responses: Of labelled images. Only the positives with enough contrast count.
            passing: The least share of those that each stage, on its own, passes.

        Returns:
            A detector that only rejects early, so it can be exported as XML.
        """
        require_number("passing", passing, most=1)
        positives = responses.responses[(responses.label == 1) & ~responses.low_contrast]
        if not len(positives):
            raise InputError("Calibration needs positives, and none has enough contrast.")
        # A new positive falls below the k-th lowest of n with probability k / (n + 1).
        rank = np.clip(int((1 - passing) * (len(positives) + 1)), 1, len(positives))
        least = np.sort(positives, axis=0)[rank - 1]
        return cls._rejecting_below(least_passing(least - 1e-4), responses)

    @classmethod
    def _rejecting_below(cls, low: NDArray[np.float64], responses: Responses) -> Self:
        never, own_sum = np.full(len(low), NEVER), np.eye(len(low))
        return cls(low, never, own_sum, responses.cascade, responses.shift)

    def decide(self, responses: Responses) -> Decisions:
        """Decide on cached responses, and return each image's `accepted` and `stages`."""
        self._check_cascade(responses.cascade)
        if responses.shift != self.shift:
            logger.warning(
                "These images were framed with a shift of %d, and the detector's with %d.",
                responses.shift,
                self.shift,
            )
        return self._walk(responses.low_contrast, lambda k, these: responses.responses[these, k])

    def classify(self, cascade: Cascade, images: Images) -> Decisions:
        """Classify new images, running only the stages that each one needs.

        Args:
            cascade: The one that this detector was made for.
            images: A folder, a .mat, .npy or .vec file, or arrays.

        Returns:
            For each image, whether it is `accepted` and how many `stages` it ran.
        """
        self._check_cascade(cascade.digest)
        windows, runner = read_windows(images, cascade.window, self.shift), stage_runner(cascade)
        return self._walk(
            runner.low_contrast(windows), lambda k, these: runner.sums(k, windows[these])
        )

    def judge(self, responses: Responses, rewards: ArrayLike = RIGHT_OR_WRONG) -> Figures:
        """Measure the detector on the cached responses of labelled images.

        Args:
            responses: Of both positives and negatives.
            rewards: A 2 × 2 matrix, as `[label][answer]`.

        Returns:
            The mean `reward`, `stages` and `cost`, with the classes weighted equally, and `tpr` and
            `fpr` in %.
        """
        label, counts = responses.label, np.bincount(responses.label, minlength=2)
        if not counts.all():
            raise InputError("Judging needs both positives and negatives.")
        if np.shape(rewards) != (2, 2):
            raise InputError("rewards must be 2 × 2, as [label][answer].")
        accepted, stages = self.decide(responses)
        reward = np.asarray(rewards)[label, accepted.astype(int)]
        by_image = (reward, stages, responses.cost.cumsum()[stages - 1])
        means = np.average(by_image, axis=1, weights=1 / counts[label]).tolist()
        tpr, fpr = (100 * float(accepted[label == kind].mean()) for kind in (1, 0))
        return Figures._make([*means, tpr, fpr])

    def beside_stock(
        self, responses: Responses, rewards: ArrayLike = RIGHT_OR_WRONG
    ) -> dict[str, dict[str, float]]:
        """Measure this detector and the stock cascade on the same images.

        It warns if this one rejects every image, or would flood a scan with boxes.

        Args:
            responses: Of both positives and negatives.
            rewards: A 2 × 2 matrix, as `[label][answer]`.

        Returns:
            The figures of `judge` as dicts, under "detector" and "stock".
        """
        both = {"detector": self, "stock": Detector.stock(responses)}
        figures = {name: each.judge(responses, rewards)._asdict() for name, each in both.items()}
        accepted, stock = (each.decide(responses).accepted for each in both.values())
        warnings.about_decisions(responses.label, accepted, stock)
        return figures

    def export_xml(self, cascade: Cascade, path: PathLike, *, raise_only: bool = False) -> None:
        """Write the cascade with these thresholds, for stock OpenCV to load.

        The detector must only reject early, on each stage's own sum.

        Args:
            cascade: The one that this detector was made for.
            path: Where to write the XML.
            raise_only: Keep each threshold at least the cascade's own, so it accepts no new window.
        """
        self._check_cascade(cascade.digest)
        if (self.high[:-1] < NEVER).any() or (self.weights != np.eye(len(self.low))).any():
            raise InputError(
                "OpenCV can only reject early, on each stage's own sum. Make the detector with "
                'score="stage" and RejectOnly ("reject_only" in a sweep), or run this one with '
                "classify."
            )
        low = np.maximum(self.low, least_passing(cascade.threshold)) if raise_only else self.low
        write_atomically(path, cascade.xml_passing_from(low))
        warnings.about_thresholds(cascade, low)

    def _walk(
        self, low_contrast: NDArray[np.bool_], sums: Callable[[int, np.ndarray], np.ndarray]
    ) -> Decisions:
        """Take windows through the stages, where `sums(stage, indices)` gives their sums."""
        count, last = len(low_contrast), len(self.low) - 1
        band, params = Band(last + 1), {"low": self.low, "high": self.high}
        decisions = Decisions(np.zeros(count, bool), np.ones(count, np.intp))
        running, scores = np.flatnonzero(~low_contrast), np.zeros((count, last + 1))
        for stage in range(last + 1):
            scores[running] += sums(stage, running)[:, None] * self.weights[:, stage]
            score = scores[running, stage, None]
            decisions.accepted[running] = band.answer(params, stage, score)
            decisions.stages[running] = stage + 1
            running = running[~band.should_stop(params, stage, score)]
            if not len(running):
                break
        return decisions

    def _check_cascade(self, digest: str) -> None:
        if digest != self.cascade:
            raise InputError("This detector was made for another cascade. Give the same `xml`.")

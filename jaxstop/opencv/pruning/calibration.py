"""Choose the gates and the risk that keep enough detections on new photographs.

The *risk* is the smoothed share of detections that `search` may lose on its own photographs. It
differs from the share lost on new ones, so `prune` has it set here by cross-validation.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap

import numpy as np
from numpy.typing import NDArray

from jaxstop._util.workers import in_parallel
from jaxstop.opencv.cascade.cascade_file import Cascade, least_passing
from jaxstop.opencv.pruning.gates import GateMaker, copied_gates, learned_gates
from jaxstop.opencv.pruning.search import Search
from jaxstop.opencv.pruning.survey import Survey

FOLDS = 3
_RISKS = np.geomspace(0.25, 1.9, 6)  # times the share that may be lost
# For each kind of gate, the risk that is usually right, as a multiple of that share too.
_USUAL_RISK: dict[GateMaker, float] = {copied_gates: 0.65, learned_gates: 0.5}
_LOSSES_TO_TRUST = 6  # with so many to count, cross-validation weighs as much as the usual risk


def calibrated_cascade(
    cascade: Cascade,
    surveys: Sequence[Survey],
    photo_of: NDArray[np.intp],
    keep: float,
    rng: np.random.Generator,
    progress: Callable[[float], object],
) -> tuple[Cascade, NDArray[np.float64]]:
    """Speed up a cascade, so that it still makes the share `keep` of its detections on new photos.

    It adds *gates*, short stages that reject background early, and raises thresholds. Learned gates
    suit some cascades and overfit others, so each kind of gate is tuned by cross-validation, and
    the kind that leaves less work wins. `surveys` holds the windows recorded from photographs, and
    `photo_of` each one's photograph, so that a photograph stays in one fold.

    Returns:
        The cascade with its gates, and the least sum that passes each of its stages.
    """
    stock, seed, allowed = least_passing(cascade.threshold), int(rng.integers(2**31)), 1 - keep
    boxes = np.array([len(survey.detections(stock)) for survey in surveys])
    fold_of = _balanced_folds(np.bincount(photo_of, boxes))[photo_of]
    included = [fold_of != fold for fold in range(FOLDS + 1)]  # the last leaves none out
    objects = (boxes / np.bincount(photo_of)[photo_of]).sum()  # each has several views
    trust = allowed * objects / (allowed * objects + _LOSSES_TO_TRUST)

    def calibrated(done: int, make_gates: GateMaker) -> tuple[Search, NDArray[np.float64]]:
        search = partial(Search, cascade, surveys, make_gates)
        *folds, whole = in_parallel(search, included, rng.spawn(len(included)))

        def lost_share(risk: float) -> float:
            progress((done + np.mean(allowed * _RISKS < risk)) / len(_USUAL_RISK))
            return sum(fold.lost(fold.thresholds(risk, seed)) for fold in folds) / boxes.sum()

        validated, usual = _risk_that_loses(allowed, lost_share), _USUAL_RISK[make_gates] * allowed
        return whole, whole.thresholds(validated**trust * usual ** (1 - trust), seed)

    rivals = starmap(calibrated, enumerate(_USUAL_RISK))
    search, low = min(rivals, key=lambda rival: rival[0].work(rival[1]))
    return search.pruned(low)


def _risk_that_loses(allowed: float, lost_share: Callable[[float], float]) -> float:
    """Find what share of detections a search may lose in training, to lose `allowed` held out.

    `lost_share(risk)` gives the held-out loss when the training loss is set to `risk`. It is noisy,
    so it is smoothed by isotonic regression and then inverted.
    """
    from scipy.optimize import isotonic_regression

    risks, losses = [0.0], [0.0]
    for risk in allowed * _RISKS:
        risks.append(risk)
        losses.append(lost_share(risk))
        if losses[-1] > allowed:
            break
    rising = isotonic_regression(losses).x + 1e-9 * np.arange(len(losses))
    return max(float(np.interp(allowed, rising, risks)), risks[1] / 4)


def _balanced_folds(boxes: np.ndarray) -> NDArray[np.intp]:
    """Assign photographs to cross-validation folds that have about equal numbers of detections.

    `boxes` counts each photograph's. The most crowded are placed first.
    """
    folds, totals = np.zeros(len(boxes), np.intp), np.zeros(FOLDS)
    for photo in np.argsort(-boxes, kind="stable"):
        folds[photo] = totals.argmin()
        totals[folds[photo]] += boxes[photo]
    return folds

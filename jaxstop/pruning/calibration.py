"""The risk at which thresholds keep their promise on photographs that they did not learn from."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from jaxstop.cascade.cascade_file import Cascade, least_passing
from jaxstop.cascade.scan import matched
from jaxstop.pruning.search import Search
from jaxstop.pruning.survey import Survey

FOLDS = 3
_RISKS = np.geomspace(0.2, 2, 9)  # times the share that may be lost
_USUAL_RISK = 0.65  # the same
_LOSSES_TO_TRUST = 6  # with so many to count, cross-validation weighs as much as the usual risk


def calibrated_thresholds(
    cascade: Cascade,
    surveys: Sequence[Survey],
    photo_of: NDArray[np.intp],
    keep: float,
    rng: np.random.Generator,
    progress: Callable[[float], object],
) -> NDArray[np.float64]:
    """Cross-validation counts real boxes, as OpenCV groups them. A photograph is in one fold."""
    from scipy.optimize import isotonic_regression

    search, seed = Search(cascade, surveys, rng), int(rng.integers(2**31))
    boxes = np.array(list(map(len, search.detections)))
    fold_of = _balanced_folds(np.bincount(photo_of, boxes))[photo_of]

    allowed = 1 - keep

    def lost(risk: float, fold: int) -> int:
        low = search.thresholds(risk, fold_of != fold, seed)
        return sum(
            (~matched(search.detections[index], surveys[index].detections(low))[0]).sum()
            for index in np.flatnonzero(fold_of == fold).tolist()
        )

    risks, losses = [0.0], [0.0]
    for done, risk in enumerate(allowed * _RISKS):
        progress(done / len(_RISKS))
        risks.append(risk)
        losses.append(sum(lost(risk, fold) for fold in range(FOLDS)) / boxes.sum())
        if min(losses[-2:]) > allowed:
            break
    rising = isotonic_regression(losses).x + 1e-9 * np.arange(len(losses))
    validated = max(float(np.interp(allowed, rising, risks)), risks[1] / 4)
    objects = (boxes / np.bincount(photo_of)[photo_of]).sum()  # each has several views
    trust = allowed * objects / (allowed * objects + _LOSSES_TO_TRUST)
    risk = validated**trust * (_USUAL_RISK * allowed) ** (1 - trust)
    low = search.thresholds(risk, np.ones(len(surveys), bool), seed)
    return np.maximum(low, least_passing(cascade.threshold))


def _balanced_folds(boxes: np.ndarray) -> NDArray[np.intp]:
    """Each photograph, from the most crowded, joins the fold with the fewest boxes."""
    folds, totals = np.zeros(len(boxes), np.intp), np.zeros(FOLDS)
    for photo in np.argsort(-boxes, kind="stable"):
        folds[photo] = totals.argmin()
        totals[folds[photo]] += boxes[photo]
    return folds

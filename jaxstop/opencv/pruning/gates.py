"""Make *gates*: short stages of a cascade's own weak classifiers, to reject background sooner.

OpenCV runs a stage to its end, though a few of its weak classifiers could reject most windows.
Gates follow the first stage, since one before it would change which windows a scan skips.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jaxstop.opencv.cascade.cascade_file import Cascade, least_passing
from jaxstop.opencv.pruning.survey import CANDIDATES, Survey, Windows
from jaxstop.stats.logistic import logistic_weights

_SHORTEST_TO_COPY = 12  # weak classifiers in a stage
_SIZES = (7, 16, 32)  # of the learned gates
_DRAWN = 4000  # windows of each class, for each gate
_ACCEPTED_WEIGHT = 0.7  # of that class
_EXPECTED_LOSS = 0.03  # of the accepted windows at each stage: what the next gate is trained for
_RIDGE = 1e-3


class Gate(NamedTuple):
    """A short stage to insert in a cascade, so that it rejects background sooner.

    It reuses some of the cascade's weak classifiers, with new values for their leaves.
    """

    members: NDArray[np.intp]
    """Indices among the cascade's weak classifiers."""
    values: NDArray[np.float64]
    """[members, leaves]: what each leaf adds to the sum."""

    def sums(self, leaves: np.ndarray) -> NDArray[np.float64]:
        """Compute its sum on each window, from `leaves` of [windows, weak classifiers]."""
        return self.values[np.arange(len(self.members)), leaves[:, self.members]].sum(axis=1)


GateMaker: TypeAlias = Callable[[Cascade, Sequence[Survey], np.random.Generator], list[Gate]]


def copied_gates(
    cascade: Cascade, surveys: Sequence[Survey], rng: np.random.Generator
) -> list[Gate]:
    """Make one short extra stage for a cascade, by copying the first third of its second stage.

    The list is empty if that stage is already short. Nothing is learned from the photographs'
    `surveys`, so it cannot overfit them.
    """
    values = _stock_values(cascade)
    if len(cascade.cost) < 2 or cascade.cost[1] < _SHORTEST_TO_COPY:
        return []
    members = np.arange(len(values))[int(cascade.cost[0]) :][: int(cascade.cost[1]) // 3]
    return [Gate(members, values[members])] if len(members) else []


def learned_gates(
    cascade: Cascade, surveys: Sequence[Survey], rng: np.random.Generator
) -> list[Gate]:
    """Learn short extra stages for a cascade, of growing size, that reject background early.

    Each is a logistic regression on a few of the cascade's weak classifiers. It separates the
    windows that the cascade accepts from the background that passes the stage before it.
    """
    accepted = Windows.joined([survey.accepted for survey in surveys])
    background = Windows.joined([survey.background for survey in surveys])
    stock, values = least_passing(cascade.threshold), _stock_values(cascade)
    votes = (values - values.min(1, keepdims=True)) / np.ptp(values, 1, keepdims=True).clip(1e-30)
    worth = np.concatenate([_worth(survey, stock) for survey in surveys])
    remaining = np.concatenate([survey.weights for survey in surveys])

    def drawn(windows: Windows, weights: np.ndarray) -> np.ndarray:
        leaves = rng.choice(windows.leaves, _DRAWN, p=weights / weights.sum())
        return votes[np.arange(len(votes)), leaves]

    gates = []
    accepted_sums, background_sums = (x.sums[:, 0].astype(float) for x in (accepted, background))
    for size in _SIZES:
        low = np.quantile(accepted_sums, _EXPECTED_LOSS, weights=worth, method="inverted_cdf")
        remaining *= np.where(background_sums >= low, 1, 1e-3)  # not 0, in case none passes
        members, weights = _selected(drawn(accepted, worth), drawn(background, remaining), size)
        gates.append(gate := Gate(members, weights[:, None] * votes[members]))
        accepted_sums, background_sums = gate.sums(accepted.leaves), gate.sums(background.leaves)
    return gates


def _stock_values(cascade: Cascade) -> NDArray[np.float64]:
    """Return the leaf values of the cascade's first `CANDIDATES` trees, as [trees, leaves].

    Those are the weak classifiers that an inserted stage may reuse. A tree with fewer leaves than
    the others is padded by repeating them.
    """
    trees = cascade.weak_classifiers[:CANDIDATES]
    most = max(len(tree.leaves) for tree in trees)
    return np.array([np.resize(list(map(float, tree.leaves)), most) for tree in trees])


def _worth(survey: Survey, stock: NDArray[np.float64]) -> NDArray[np.float64]:
    """Weigh each window that a cascade accepts in a photograph, by how much it matters to keep it.

    OpenCV groups overlapping windows into a detection, and one with few windows needs them all. The
    detections of a crowded photograph share its light and sharpness, so each counts for less.
    """
    owners = survey.owners(detections := survey.detections(stock))
    fellows = np.where(owners >= 0, np.bincount(owners + 1)[owners + 1], 1)
    need = 1 / np.maximum(fellows, survey.scan.min_neighbors + 1) ** 2
    return need / np.sqrt(max(len(detections), 1))


def _selected(
    accepted: np.ndarray, background: np.ndarray, size: int
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Choose `size` weak classifiers and their weights, by forward stepwise logistic regression.

    It separates the `accepted` windows from the `background`. Both hold the classifiers' outputs,
    as [windows, weak classifiers].
    """
    from scipy.special import expit, logit

    columns = np.c_[np.ones(2 * _DRAWN), np.r_[accepted, background]].T.copy()
    labels = np.repeat([1, 0], _DRAWN)
    shares = np.where(labels, _ACCEPTED_WEIGHT, 1 - _ACCEPTED_WEIGHT) / _DRAWN

    members, squares = [0], columns**2
    weights = logit([_ACCEPTED_WEIGHT])  # the intercept's
    for _ in range(min(size, len(columns) - 1)):
        # The score test: what each column would gain, were those chosen refitted with it.
        chance = expit(weights @ columns[members])
        curvature = shares * chance * (1 - chance)
        crossed = (columns[members] * curvature) @ columns.T
        solved = np.linalg.solve(crossed[:, members] + _RIDGE * np.eye(len(members)), crossed)
        unexplained = squares @ curvature + _RIDGE - (crossed * solved).sum(axis=0)
        gains = (columns @ (shares * (labels - chance))) ** 2 / unexplained
        gains[members] = -1
        members.append(int(gains.argmax()))
        signed = columns[members] * (2 * labels - 1)
        weights = logistic_weights(signed.T, np.append(weights, 0), _RIDGE, shares)
    return np.array(members[1:]) - 1, weights[1:]

"""Real logs of a rare class, each with the one score that two thresholds would use."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from helpers.faces.data import TRAINING, load_images, responses_of
from helpers.two_thresholds import Scored
from pyarrow import csv

import jaxstop

BLOCK = 50  # neighbouring non-faces are tiles of one photograph


class RealLog(NamedTuple):
    traces: jaxstop.Traces
    scored: Scored
    blocks: np.ndarray
    """Instances of one block stay on one side of a split."""


def real_log(
    features: dict[str, np.ndarray],
    score: np.ndarray,
    cost: np.ndarray,
    answers: np.ndarray,
    truths: np.ndarray | None = None,
    block: int = 1,
) -> RealLog:
    judge = answers[:, -1] if truths is None else truths
    traces = jaxstop.Traces.from_arrays(
        np.stack(list(features.values()), axis=-1),
        cost,
        answers == judge[:, None],
        feature_names=list(features),
        answers=answers.astype(int),
        truths=None if truths is None else truths.astype(int),
    )
    scored = Scored(score, cost.cumsum(), answers[:, -1], judge)
    return RealLog(traces, scored, np.arange(len(judge)) // block)


def face_logs(data: Path) -> Iterator[tuple[str, RealLog]]:
    """The score is the running sum of the stages' margins. The first 1,000 of a class set it up."""
    faces, others = load_images(data)
    found = responses_of(faces, others)
    found = found[~found.low_contrast]
    margin = found.responses - found.threshold
    total, is_face = margin.cumsum(axis=1), found.label == 1
    sets_up = np.where(is_face, is_face.cumsum(), (~is_face).cumsum()) <= TRAINING
    # Halfway between the scores of the least face-like faces and the most face-like others.
    ends = (np.quantile(total[sets_up & x], q, 0) for x, q in ((is_face, 0.05), (~is_face, 0.95)))
    answers = total > sum(ends) / 2
    margin, total, answers, is_face = (x[~sets_up] for x in (margin, total, answers, is_face))
    features = {"running_sum": total, "margin": margin}
    yield (
        "faces, against their labels",
        real_log(features, total, found.cost, answers, is_face, BLOCK),
    )
    passed = np.logical_and.accumulate(margin >= 0, axis=1)
    yield (
        "faces, against the stock cascade",
        real_log(features, np.where(passed, total, -1e9), found.cost, passed, None, BLOCK),
    )


def api_logs(data: Path) -> Iterator[tuple[str, RealLog]]:
    """One class against the rest, as the last of some prediction APIs has it.

    The last of the four for sentiment is little better than chance, so it is left out.
    """
    emotions, reviews = (data / "traces" / f"api_{name}.csv" for name in ("rafdb", "imdb"))
    yield "`api_rafdb`, class 5", api_log(emotions, 5, [1, 2, 3, 4])
    yield "`api_imdb`, class 1 thinned", api_log(reviews, 1, [1, 2, 3], kept=0.15)
    yield "`api_rafdb`, two stages, one score", api_log(emotions, 5, [1, 4], one_score=True)
    yield "`api_imdb`, two stages, one score", api_log(reviews, 1, [2, 3], 0.15, one_score=True)


def api_log(
    table: Path, positive: int, stages: Sequence[int], kept: float = 1.0, one_score: bool = False
) -> RealLog:
    """To make the class rare, only a share of its instances is `kept`."""
    read = csv.read_csv(table)
    cost, confidence, predicted = (
        read[name].to_numpy().reshape(-1, 4)[:, np.array(stages) - 1]
        for name in ("cost", "confidence", "pred_class")
    )
    is_kept = (np.random.default_rng(0).random(len(cost)) < kept) | (predicted[:, -1] != positive)
    confidence, predicted = confidence[is_kept], predicted[is_kept]
    answers, features = predicted == positive, {"confidence": confidence}
    if not one_score:
        features |= {"positives_so_far": answers.cumsum(axis=1), "pred_class": predicted}
    return real_log(features, np.where(answers, confidence, -confidence), cost[0], answers)

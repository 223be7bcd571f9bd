"""A boosted classifier as stages: blocks of trees, whose scores add up."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop.adapters.probabilities import traces_from_probabilities
from jaxstop.errors import InputError, require_count
from jaxstop.features.probabilities import is_numpy
from jaxstop.floats import as_floats
from jaxstop.runtime import FittedPolicy
from jaxstop.traces import Traces

_ROWS_CHECKED = 100


class EarlyExit(NamedTuple):
    """By instance: the predicted label, and how many trees it took."""

    labels: np.ndarray
    trees: NDArray[np.intp]


class _Ensemble(NamedTuple):
    rounds: int
    trees_a_round: int
    classes: np.ndarray
    block: Callable[[int, int], Callable[[Any], np.ndarray]]
    """From a span of rounds to the function that gives their raw scores."""
    whole: Callable[[Any], np.ndarray]
    """The model's own raw scores."""


class BoostedBlocks:
    """A boosted ensemble as stages, each of which costs its number of trees.

    Args:
        model: A fitted `GradientBoostingClassifier`, `HistGradientBoostingClassifier` or LightGBM
            model.
        block: The number of boosting rounds in a stage, or the rounds after which stages end, as in
            [2, 5, 10, 20].
    """

    def __init__(self, model: Any, block: int | Sequence[int] = 10) -> None:
        self._model = ensemble = _lightgbm(model) or _scikit_learn(model)
        for size in block if np.iterable(block) else [block]:
            require_count("block", size)
        ends: Any = block if np.iterable(block) else range(block, ensemble.rounds, block)
        if any(a >= b for a, b in pairwise(ends)):
            raise InputError(f"block must list rounds that rise, not {block!r}.")
        bounds = [0, *(int(end) for end in ends if end < ensemble.rounds), ensemble.rounds]
        self._blocks = [ensemble.block(*span) for span in pairwise(bounds)]
        self.cost = np.diff(bounds) * ensemble.trees_a_round

    def traces(
        self, X: Any, y: ArrayLike | None = None, *, groups: ArrayLike | None = None
    ) -> Traces:
        """Use rows that the model was not trained on: it is too sure of the others.

        Without `y`, the reward is agreement with the whole ensemble, which needs no labels.
        """
        X = _rows_for_model(X)
        scores = np.cumsum([block(X) for block in self._blocks], axis=0)
        sample = np.arange(min(scores.shape[1], _ROWS_CHECKED))
        if not np.allclose(scores[-1, sample], self._model.whole(_take(X, sample)), atol=1e-6):
            raise InputError(
                "This model's score is not the sum of its trees', so it has no blocks."
            )
        probabilities = [_probabilities(each) for each in scores]
        return traces_from_probabilities(
            probabilities, y, self.cost, classes=self._model.classes, groups=groups
        )

    def predict(self, X: Any, fitted: FittedPolicy) -> EarlyExit:
        """Run each block on only the rows that the policy has not stopped."""
        keys = ("first_stage", "all_stages")
        if set(keys) <= set(fitted.evidence):
            logged = [fitted.evidence[key][name] for key in keys for name in ("stages", "cost")]
            if not np.allclose(logged, [1, self.cost[0], len(self.cost), self.cost.sum()]):
                raise InputError("The policy was fitted on other blocks. Give the same `block`.")
        X = _rows_for_model(X)
        batch, scores = fitted.start_batch(np.shape(X)[0]), np.zeros(())
        for block, cost in zip(self._blocks, self.cost, strict=True):
            if len(batch.running) == 0:
                break
            scores = scores + block(_take(X, batch.running))
            scores = scores[~batch.should_stop_on_probabilities(_probabilities(scores), cost)]
        answers = [] if batch.answers is None else batch.answers
        return EarlyExit(self._model.classes[answers], batch.cost.astype(np.intp))


def _rows_for_model(X: Any) -> Any:
    """A DataFrame keeps its names and categories, and a sparse matrix stays sparse."""
    if hasattr(X, "iloc"):
        return X
    if hasattr(X, "tocsr"):
        return X.tocsr()
    if hasattr(X, "to_pandas") and find_spec("pandas"):
        return X.to_pandas()
    is_plain = is_numpy(X) and X.dtype.char in "fdOU"
    return X if is_plain else as_floats("X", X, lenient=True)


def _take(X: Any, rows: NDArray[np.intp]) -> Any:
    return getattr(X, "iloc", X)[rows]


def _probabilities(scores: np.ndarray) -> np.ndarray:
    if scores.ndim == 1:
        scores = np.column_stack([np.zeros_like(scores), scores])
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def _lightgbm(model: Any) -> _Ensemble | None:
    booster = getattr(model, "booster_", model)
    if not hasattr(booster, "num_model_per_iteration"):
        return None
    about = booster.dump_model(num_iteration=1)
    objective = about.get("objective", "custom")
    # Only the classifier's wrapper can say that a loss of the user's own was for classes.
    own_loss = objective == "custom" and hasattr(model, "classes_")
    if not (own_loss or objective.startswith(("binary", "multiclass"))) or about["average_output"]:
        raise InputError(
            "Give a boosted classifier: a Booster with the objective binary or multiclass, or an "
            "LGBMClassifier with any loss."
        )
    trees = booster.num_model_per_iteration()

    def block(first: int, end: int) -> Callable[[Any], np.ndarray]:
        # As a model of its own, because `predict` prepares every tree on each call.
        text = booster.model_to_string(num_iteration=end - first, start_iteration=first)
        return partial(type(booster)(model_str=text).predict, raw_score=True)

    rounds = booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration()
    classes = getattr(model, "classes_", np.arange(max(trees, 2)))
    return _Ensemble(rounds, trees, classes, block, partial(booster.predict, raw_score=True))


def _scikit_learn(model: Any) -> _Ensemble:
    """It cannot run a span of trees, so each block is a shallow copy that holds only those."""
    trees = "_predictors" if hasattr(model, "_predictors") else "estimators_"
    if not all(hasattr(model, name) for name in (trees, "classes_", "n_trees_per_iteration_")):
        raise InputError(
            "Give a fitted GradientBoostingClassifier, HistGradientBoostingClassifier or LightGBM "
            f"classifier, not this {type(model).__name__}."
        )

    def block(first: int, end: int) -> Callable[[Any], np.ndarray]:
        part = copy.copy(model)
        setattr(part, trees, getattr(model, trees)[first:end])
        if first > 0 and trees == "estimators_":
            part.init_ = "zero"
        elif first > 0:
            part._baseline_prediction = np.zeros_like(model._baseline_prediction)
        return part.decision_function

    return _Ensemble(
        len(getattr(model, trees)),
        model.n_trees_per_iteration_,
        model.classes_,
        block,
        model.decision_function,
    )

"""`BoostedBlocks`: run a boosted classifier as stages, so that easy rows can stop early.

A stage is a *block* of consecutive trees, and the blocks' raw scores add up. `ensembles` hides the
differences between libraries, and `traces_from_probabilities` computes the features.
"""

from collections.abc import Sequence
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxstop._util.floats import as_floats
from jaxstop.adapters.ensembles import ensemble_of
from jaxstop.adapters.probabilities import traces_from_probabilities
from jaxstop.errors import InputError, require_count
from jaxstop.features.probabilities import is_numpy
from jaxstop.runtime import FittedPolicy
from jaxstop.traces.table import Traces

_ROWS_CHECKED = 100
_ROUNDING = 1e-3  # XGBoost adds its trees in float32


class EarlyExit(NamedTuple):
    """Each instance's predicted label, and the number of trees that it took."""

    labels: np.ndarray
    trees: NDArray[np.intp]


class BoostedBlocks:
    """A boosted classifier cut into blocks of trees, each a stage that costs its number of trees.

    Make a table with `traces`, give that to `fit`, and run the fitted policy with `predict`.

    Args:
        model: A fitted classifier or Booster of LightGBM or XGBoost, a `GradientBoostingClassifier`
            or a `HistGradientBoostingClassifier`.
        block: The number of boosting rounds in a stage, or the rounds after which stages end, as in
            [2, 5, 10, 20].
    """

    def __init__(self, model: Any, block: int | Sequence[int] = 10) -> None:
        self._model = ensemble = ensemble_of(model)
        for size in block if np.iterable(block) else [block]:
            require_count("block", size)
        ends: Any = block if np.iterable(block) else range(block, ensemble.rounds, block)
        if any(a >= b for a, b in pairwise(ends)):
            raise InputError(f"block must list rounds that rise, not {block!r}.")
        bounds = [0, *(int(end) for end in ends if end < ensemble.rounds), ensemble.rounds]
        self._blocks = [ensemble.block(*span) for span in pairwise(bounds)]
        self._divisors = bounds[1:] if ensemble.averages else [1] * len(self._blocks)
        self.cost = np.diff(bounds) * ensemble.trees_a_round

    def traces(
        self, X: Any, y: ArrayLike | None = None, *, groups: ArrayLike | None = None
    ) -> Traces:
        """Run every block on every row, and return the table to fit a policy on.

        Args:
            X: Rows that the model was not trained on, as it is too sure of the others.
            y: Their labels. Without them, the reward is agreement with the whole ensemble.
            groups: One for each row. Those that share one stay on one side of any split.

        Returns:
            Traces with a stage for each block, whose reward is 1 where the prediction is right.
        """
        X = _rows_for_model(X)
        scores = np.cumsum([block(X) for block in self._blocks], axis=0)
        sample = np.arange(min(scores.shape[1], _ROWS_CHECKED))
        if not np.allclose(scores[-1, sample], self._model.whole(_take(X, sample)), atol=_ROUNDING):
            raise InputError(
                "This model's score is not the sum of its trees', so it has no blocks."
            )
        own = np.stack([self._probabilities(*each) for each in enumerate(scores)], axis=1)
        traces = traces_from_probabilities(
            _shares(own), y, self.cost, classes=self._model.classes, groups=groups
        )
        for name, values in _leads(own).items():
            traces.features[:, traces.feature_names.index(name)] = values.ravel()
        return traces

    def predict(self, X: Any, fitted: FittedPolicy) -> EarlyExit:
        """Predict labels, running each block on only the rows that the policy has not stopped.

        Args:
            X: The rows, as an array, a DataFrame or a sparse matrix.
            fitted: A policy that was fitted on the `traces` of the same blocks.

        Returns:
            Each row's predicted label in `labels`, and the number of trees it took in `trees`.
        """
        if (first := fitted.evidence.get("first_stage")) and (
            every := fitted.evidence.get("all_stages")
        ):
            logged = [first["stages"], first["cost"], every["stages"], every["cost"]]
            if not np.allclose(logged, [1, self.cost[0], len(self.cost), self.cost.sum()]):
                raise InputError("The policy was fitted on other blocks. Give the same `block`.")
        X = _rows_for_model(X)
        batch, scores = fitted.start_batch(np.shape(X)[0]), np.zeros(())
        for stage, (block, cost) in enumerate(zip(self._blocks, self.cost, strict=True)):
            if len(batch.running) == 0:
                break
            scores = scores + block(_take(X, batch.running))
            own = self._probabilities(stage, scores)
            scores = scores[~batch.should_stop_on_probabilities(_shares(own), cost, _leads(own))]
        answers = [] if batch.answers is None else batch.answers
        return EarlyExit(self._model.classes[answers], batch.cost.astype(np.intp))

    def _probabilities(self, stage: int, scores: np.ndarray) -> np.ndarray:
        """Convert the raw scores summed up to this stage to class probabilities."""
        return self._model.link(scores / self._divisors[stage])


def _rows_for_model(X: Any) -> Any:
    """Convert a table of rows to a form that the models take, and that can be indexed by row.

    A DataFrame keeps its names and categories, and a sparse matrix stays sparse.
    """
    if hasattr(X, "num_row"):
        raise InputError("Give the rows themselves, as an array or a DataFrame, not a DMatrix.")
    if hasattr(X, "iloc"):
        return X
    if hasattr(X, "tocsr"):
        return X.tocsr()
    if hasattr(X, "to_pandas") and find_spec("pandas"):
        return X.to_pandas()
    is_plain = is_numpy(X) and X.dtype.char in "fdOU"
    return X if is_plain else as_floats("X", X, lenient=True)


def _take(X: Any, rows: NDArray[np.intp]) -> Any:
    """Select rows by position from a DataFrame, an array or a sparse matrix."""
    return getattr(X, "iloc", X)[rows]


def _shares(probabilities: np.ndarray) -> np.ndarray:
    """Normalise probabilities to sum to 1 over the last axis."""
    return probabilities / probabilities.sum(axis=-1, keepdims=True)


def _leads(probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """Compute `confidence` and `margin`: the top probability, and its lead over the second.

    They use the model's probabilities as they are. One-against-all probabilities do not sum to 1,
    and normalising them would change both.
    """
    ordered = np.sort(probabilities, axis=-1)
    return {"confidence": ordered[..., -1], "margin": ordered[..., -1] - ordered[..., -2]}

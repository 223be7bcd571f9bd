"""Early exit for gradient-boosted trees, from a model to the time that a policy saves."""

import timeit

import lightgbm
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold, train_test_split

import jaxstop

ROUNDS = 100
BLOCKS = [2, 4, 6, 9, 13, 18, 25, 35, 50, 70]
PRICE = 2e-4  # a point of agreement with the whole ensemble is worth 50 trees


def train(X: np.ndarray, y: np.ndarray) -> lightgbm.Booster:
    settings = {"objective": "multiclass", "num_class": 10, "deterministic": True, "verbose": -1}
    return lightgbm.train(settings, lightgbm.Dataset(X, y), ROUNDS)


def fold_models(X: np.ndarray, y: np.ndarray) -> list[tuple[lightgbm.Booster, np.ndarray]]:
    """Models like the real one, each with rows that it has not seen. Those make honest traces."""
    return [(train(X[seen], y[seen]), X[new]) for seen, new in StratifiedKFold(5).split(X, y)]


def log(folds: list[tuple[lightgbm.Booster, np.ndarray]], blocks: list[int]) -> jaxstop.Traces:
    parts = [jaxstop.BoostedBlocks(model, blocks).traces(rows) for model, rows in folds]
    return jaxstop.Traces.concatenate(parts)


def main() -> None:
    X, X_new, y, y_new = train_test_split(
        *load_digits(return_X_y=True), test_size=0.5, random_state=0
    )
    model = train(X, y)
    policy = jaxstop.fit(log(fold_models(X, y), BLOCKS), price=PRICE)

    blocks = jaxstop.BoostedBlocks(model, BLOCKS)
    early = blocks.predict(X_new, policy)
    rows = {
        "every tree": (lambda: model.predict(X_new).argmax(axis=1), model.num_trees()),
        "early exit": (lambda: blocks.predict(X_new, policy).labels, early.trees.mean()),
    }
    print(f"| {len(X_new)} new digits | accuracy, % | trees | ms |\n|---|--:|--:|--:|")
    for name, (predict, trees) in rows.items():
        accuracy, seconds = np.mean(predict() == y_new), min(timeit.repeat(predict, number=1))
        print(f"| {name} | {100 * accuracy:.1f} | {trees:.0f} | {1000 * seconds:.1f} |")


if __name__ == "__main__":
    main()

"""The tree example beside LightGBM's own `pred_early_stop`, over several splits of the digits."""

import argparse
import sys
import timeit
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxstop

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import trees

PRICES = (trees.PRICE / 4, trees.PRICE)
BLOCKS = {"11 blocks": trees.BLOCKS, "every round": list(range(1, trees.ROUNDS))}
SETTINGS = list(
    product([1, 2, 5, 10], np.arange(0.25, 12, 0.05))
)  # how often it checks; its margin


def replay_lightgbm(model: lightgbm.Booster, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[settings, rows]: its answers and its trees, which LightGBM does not report."""
    rounds = range(model.current_iteration())
    scores = np.cumsum([model.predict(X, r, 1, raw_score=True) for r in rounds], axis=0)
    margins, leaders = np.diff(np.sort(scores)[..., -2:])[..., 0], scores.argmax(axis=-1)
    last = []
    for every, margin in SETTINGS:
        stops = (margins > margin) & (np.arange(1, len(rounds) + 1) % every == 0)[:, None]
        stops[-1] = True
        last.append(stops.argmax(axis=0))
    return leaders[last, np.arange(len(X))], (np.array(last) + 1) * model.num_model_per_iteration()


def predict_lightgbm(model: lightgbm.Booster, X: np.ndarray, setting: int) -> np.ndarray:
    every, margin = SETTINGS[setting]
    early = {"pred_early_stop_freq": every, "pred_early_stop_margin": float(margin)}
    return np.argmax(model.predict(X, raw_score=True, pred_early_stop=True, **early), axis=1)


def seconds(function: Callable[[], Any]) -> float:
    return min(timeit.repeat(function, number=1, repeat=9))


def one_split(seed: int) -> tuple[dict[Any, Any], Callable[[int], list[float]]]:
    """Accuracy, trees and seconds by contender. Under "any", LightGBM's by setting."""
    X, X_new, y, y_new = train_test_split(
        *load_digits(return_X_y=True), test_size=0.5, random_state=seed
    )
    model, folds = trees.train(X, y), trees.fold_models(X, y)
    replays = [replay_lightgbm(*fold) for fold in folds]
    answers, counts = (np.concatenate(each, axis=1) for each in zip(*replays, strict=True))
    agreement = (
        answers == np.concatenate([np.argmax(m.predict(rows), 1) for m, rows in folds])
    ).mean(1)
    new_answers, new_counts = replay_lightgbm(model, X_new)
    peer = np.c_[(new_answers == y_new).mean(axis=1), new_counts.mean(axis=1)]

    def theirs(setting: int) -> list[float]:
        predict = partial(predict_lightgbm, model, X_new, setting)
        if (predict() != new_answers[setting]).any():
            sys.exit("The replay of pred_early_stop disagrees with LightGBM.")
        return [*peer[setting], seconds(predict)]

    whole = partial(model.predict, X_new, raw_score=True)
    results: dict[Any, Any] = {
        "any": peer,
        "whole": [np.mean(np.argmax(whole(), 1) == y_new), model.num_trees(), seconds(whole)],
    }
    for price, (name, ends) in product(PRICES, BLOCKS.items()):
        policy = jaxstop.fit(trees.log(folds, ends), price=price)
        ours = partial(jaxstop.BoostedBlocks(model, ends).predict, X_new, policy)
        results[price, name] = [np.mean(ours().labels == y_new), ours().trees.mean(), seconds(ours)]
        as_good = agreement >= min(policy.evidence["held_out"]["reward"], agreement.max())
        results[price, name, "peer"] = theirs(
            int(np.where(as_good, counts.mean(1), np.inf).argmin())
        )
    return results, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=5)
    splits, peers = zip(*map(one_split, range(parser.parse_args().splits)), strict=True)
    means = {key: np.mean([split[key] for split in splits], axis=0) for key in splits[0]}

    def cell(accuracy: float, count: float, time: float) -> str:
        return f"{100 * accuracy:.2f}%, {count:.0f} trees, {1000 * time:.1f} ms"

    print(f"Every tree: {cell(*means['whole'])}.\n")
    print("| blocks | price | jaxstop | `pred_early_stop`, tuned alike | matched in hindsight |")
    print("|---|--:|---|---|---|")
    for name, price in product(BLOCKS, PRICES):
        accuracy, count = means["any"].T
        as_good = accuracy >= min(means[price, name][0] - 1e-9, accuracy.max())
        setting = int(np.where(as_good, count, np.inf).argmin())
        matched = np.mean([theirs(setting) for theirs in peers], axis=0)
        cells = (cell(*each) for each in (means[price, name], means[price, name, "peer"], matched))
        print(f"| {name} | {price:g} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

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

PRICES = (trees.PRICE / 4, trees.PRICE, trees.PRICE * 4)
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


def one_split(seed: int) -> dict[Any, Any]:
    """Accuracy, trees and seconds by contender. Under "any", LightGBM's for every setting."""
    X, X_new, y, y_new = train_test_split(
        *load_digits(return_X_y=True), test_size=0.5, random_state=seed
    )
    model, folds = trees.train(X, y), trees.fold_models(X, y)
    traces, blocks = trees.log(folds), jaxstop.BoostedBlocks(model, trees.BLOCKS)
    replays = [replay_lightgbm(*fold) for fold in folds]
    answers, counts = (np.concatenate(each, axis=1) for each in zip(*replays, strict=True))
    agreement = (
        answers == np.concatenate([np.argmax(m.predict(rows), 1) for m, rows in folds])
    ).mean(1)
    new_answers, new_counts = replay_lightgbm(model, X_new)
    peer = np.c_[(new_answers == y_new).mean(axis=1), new_counts.mean(axis=1)]

    whole = partial(model.predict, X_new, raw_score=True)
    results: dict[Any, Any] = {
        "any": peer,
        "whole": [np.mean(np.argmax(whole(), 1) == y_new), model.num_trees(), seconds(whole)],
    }
    for price in PRICES:
        policy = jaxstop.fit(traces, price=price)
        ours = partial(blocks.predict, X_new, policy)
        results[price, "jaxstop"] = [
            np.mean(ours().labels == y_new),
            ours().trees.mean(),
            seconds(ours),
        ]
        as_good = agreement >= min(policy.evidence["held_out"]["reward"], agreement.max())
        setting = int(np.where(as_good, counts.mean(axis=1), np.inf).argmin())
        theirs = partial(predict_lightgbm, model, X_new, setting)
        if (theirs() != new_answers[setting]).any():
            sys.exit("The replay of pred_early_stop disagrees with LightGBM.")
        results[price, "pred_early_stop"] = [*peer[setting], seconds(theirs)]
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=5)
    splits = [one_split(seed) for seed in range(parser.parse_args().splits)]
    means = {key: np.mean([split[key] for split in splits], axis=0) for key in splits[0]}

    def show(
        price: Any, name: str, accuracy: float, count: float, time: float | None = None
    ) -> None:
        milliseconds = "" if time is None else f"{1000 * time:.1f}"
        print(f"| {price} | {name} | {100 * accuracy:.2f} | {count:.0f} | {milliseconds} |")

    print("| price | | held-out accuracy, % | trees | ms |\n|---|---|--:|--:|--:|")
    show("", "every tree", *means["whole"])
    for price in PRICES:
        show(f"{price:g}", "jaxstop", *means[price, "jaxstop"])
        show("", "`pred_early_stop`", *means[price, "pred_early_stop"])
        as_good = means["any"][means["any"][:, 0] >= means[price, "jaxstop"][0] - 1e-9]
        if len(as_good):
            show("", "the same, matched in hindsight", *as_good[as_good[:, 1].argmin()])


if __name__ == "__main__":
    main()

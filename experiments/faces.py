"""Table 1 and Figures 3 and 4: two thresholds a stage for OpenCV's face cascade."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from helpers.faces import plots as face_plots
from helpers.faces import training as face_training
from helpers.faces.data import TRAINING, load_images, responses_of

import jaxstop

COLUMNS = ("reward", "stages", "tpr", "fpr", "cost")


def summary(runs: list[Any]) -> dict[str, float]:
    means = {name: float(np.mean([getattr(run, name) for run in runs])) for name in COLUMNS}
    return means | {"reward_std": float(np.std([run.reward for run in runs]))}


def experiment(data: Path | None, plots: Path | None, seed: int) -> dict[str, Any]:
    images = load_images(data)
    training_images = [each[:TRAINING] for each in images]
    train, key = responses_of(*training_images), jax.random.key(seed)

    rows = {
        "stock": [jaxstop.Detector.stock(train)],
        "calibrated": [jaxstop.Detector.calibrated(train)],
        "random": face_training.random_detectors(train, key),
    }
    curves = {}
    for name in ("ce", "ce_dga"):
        print(f"Training {name}…", file=sys.stderr)
        rows[name], curves[name] = face_training.cross_entropy_runs(train, key, name == "ce_dga")
    print("Training best…", file=sys.stderr)
    best, validation = face_training.best_detector(*training_images)
    rows["best"] = [best]
    print("Varying the overhead and the rewards…", file=sys.stderr)
    varied = face_training.trade_offs(train, key)

    splits = {"train": train, "held_out": responses_of(*(each[TRAINING:] for each in images))}
    figures = {
        name: {split: [run.judge(these) for run in runs] for split, these in splits.items()}
        for name, runs in rows.items()
    }
    trade_offs = {
        name: [
            {"overhead": overhead, **run.judge(splits["held_out"])._asdict()}
            for overhead, run in zip(face_training.OVERHEADS, runs, strict=True)
        ]
        for name, runs in varied.items()
    }
    if plots is not None:
        plots.mkdir(parents=True, exist_ok=True)
        face_plots.roc_plane(figures).savefig(plots / "faces_roc.png", dpi=100)
        face_plots.learning_curves(curves).savefig(plots / "faces_learning.png", dpi=100)
        face_plots.accuracy_by_cost(trade_offs).savefig(plots / "faces_cost.png", dpi=100)
    return {
        **{name: {split: summary(row[split]) for split in row} for name, row in figures.items()},
        "best_validation": validation,
        "curves": {name: runs.mean(axis=0).tolist() for name, runs in curves.items()},
        "trade_offs": trade_offs,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds faces/; else download")
    parser.add_argument("--plots", type=Path, metavar="DIR", help="draw the figures there")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    try:
        result = experiment(args.data, args.plots, args.seed)
    except jaxstop.InputError as error:
        parser.exit(2, f"Error: {error}\n")
    if args.json:
        print(json.dumps(result))
        return
    print("| | training: E[R] | stages | TPR | FPR | held out: E[R] | stages | TPR | FPR |")
    print("|---" + "|--:" * 8 + "|")
    cells = "{reward:.2f} | {stages:.2f} | {tpr:.1f} | {fpr:.1f}"
    for name in ("stock", "calibrated", "random", "ce", "ce_dga", "best"):
        print(f"| `{name}` |", " | ".join(cells.format(**x) for x in result[name].values()), "|")


if __name__ == "__main__":
    main()

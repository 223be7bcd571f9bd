"""Figures 3 and 4, and accuracy against cost."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

MARKERS = {"random": ".", "stock": "s", "calibrated": "D", "ce_dga": "+", "best": "*"}


def roc_plane(figures: dict[str, dict[str, list[Any]]]) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, 3)
    for axes, split in zip(panels, ("train", "train", "held_out"), strict=True):
        for name, marker in MARKERS.items():
            points = [(each.fpr, each.tpr) for each in figures[name][split]]
            axes.plot(
                *zip(*points, strict=True), marker, label=name, markersize=7, fillstyle="none"
            )
        axes.set(xlabel="false positives, %")
    panels[0].set(title="Figure 3: training images", ylabel="true positives, %")
    for axes, title in zip(panels[1:], ("Its corner", "The corner, held out"), strict=True):
        axes.set(title=title, xlim=(-0.3, 6), ylim=(92, 100.3))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def learning_curves(curves: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, runs in curves.items():
        steps, mean, std = np.arange(runs.shape[1]) + 1, runs.mean(axis=0), runs.std(axis=0, ddof=1)
        axes.plot(steps, mean, label=name)
        axes.fill_between(steps, mean - std, mean + std, alpha=0.25)
    axes.set(title="Figure 4: mean and deviation of ten runs", xlabel="iteration")
    axes.set(ylabel="E[R] × 40,000 / E[T], in sample")
    axes.legend(loc="lower right")
    return figure


def accuracy_by_cost(trade_offs: dict[str, list[dict[str, float]]]) -> Figure:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = figure.subplots(1, 3)
    columns = {"reward": "accuracy", "tpr": "true positives", "fpr": "false positives"}
    for axes, (column, label) in zip(panels, columns.items(), strict=True):
        for name, rows in trade_offs.items():
            axes.semilogx([r["cost"] for r in rows], [r[column] for r in rows], "o-", label=name)
        axes.set(xlabel="weak classifiers an image", ylabel=f"{label}, %")
    figure.suptitle("CE-DGA on held-out images, as the overhead grows from 300 to 200,000")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure

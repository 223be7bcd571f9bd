"""The pictures of a sweep. Each task has its own panels, since its objective has its own scale."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxstop.report.figures import save_figure
from jaxstop.sweep.plan import Column, Plan

_MOST_TASKS = 4
_MOST_SETTINGS = 5
_MOST_DOTS = 2000
_MOST_TICKS = 6
_MOST_CELLS_A_SIDE = 200
_PANEL_INCHES = 3.4, 2.1
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "axes.titley": 1.0,
    "font.size": 9,
}

Curves = Callable[[int], tuple[np.ndarray, np.ndarray]]


def save_plots(folder: Path, plan: Plan, mean: np.ndarray, curves: Curves) -> None:
    """`mean` is each configuration's objective over the seeds."""
    changes_the_task = plan.spec.changes_the_task
    keys = [key for key, column in plan.columns.items() if len(column.values) > 1]
    tasks = {"": np.arange(plan.configurations)}
    if plan.task.max() < _MOST_TASKS and not all(map(changes_the_task, keys)):
        members = (np.flatnonzero(plan.task == task) for task in range(plan.task.max() + 1))
        tasks = {
            _label(plan, each[0], list(filter(changes_the_task, keys))): each for each in members
        }
        keys = [key for key in keys if not changes_the_task(key)]
    tasks = {title: each[np.isfinite(mean[each])] for title, each in tasks.items()}
    grids = [
        key
        for key in keys
        if key in plan.spec.grids and len(plan.spec.grids[key]) <= _MOST_CELLS_A_SIDE
    ]
    with matplotlib.rc_context(_STYLE):
        save_figure(_learning_curves(tasks, mean, curves), folder / "curves.png")
        if keys:
            save_figure(
                _sensitivity(plan, tasks, mean, keys[:_MOST_SETTINGS]), folder / "sensitivity.png"
            )
        if len(grids) > 1:
            widest = sorted(grids, key=lambda key: -len(plan.spec.grids[key]))[:2]
            save_figure(_heat_maps(plan, tasks, mean, *widest), folder / "heatmap.png")


def _learning_curves(tasks: dict[str, np.ndarray], mean: np.ndarray, curves: Curves) -> Figure:
    figure, panels = _panels(1, len(tasks), tasks, below=1.3)
    for axes, (title, members) in zip(panels.flat, tasks.items(), strict=True):
        ranked = members[np.argsort(-mean[members], kind="stable")]
        places = {"best": 0, "worst": len(ranked) - 1, "median": len(ranked) // 2}
        picks = list(places.items())[: len(ranked)]
        for rank, place in picks:
            configuration = ranked[place]
            steps, values = curves(configuration)
            shown = np.isfinite(values)
            axes.plot(
                steps[shown], values[shown], ".-", label=f"{rank}: configuration {configuration}"
            )
        axes.set(title=title, xlabel="step", ylabel="training value, mean of seeds")
        if picks:
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.25), frameon=False)
    return figure


def _sensitivity(
    plan: Plan, tasks: dict[str, np.ndarray], mean: np.ndarray, keys: list[str]
) -> Figure:
    figure, panels = _panels(len(tasks), len(keys), tasks)
    for row, (title, members) in zip(panels, tasks.items(), strict=True):
        shown = np.random.default_rng(0).permutation(members)[:_MOST_DOTS]
        for axes, key in zip(row, keys, strict=True):
            column = plan.columns[key]
            places = _place_axis(axes, column)
            axes.plot(places[column.codes[shown]], mean[shown], ".", color="0.7", markersize=4)
            if key in plan.spec.grids:
                best, order = np.full(len(places), np.nan), np.argsort(places)
                np.fmax.at(best, column.codes[members], mean[members])
                axes.plot(places[order], best[order], label="the best at each value")
            axes.set(title=title, xlabel=key)
        row[0].set_ylabel("objective, mean of seeds")
    return figure


def _heat_maps(
    plan: Plan, tasks: dict[str, np.ndarray], mean: np.ndarray, across: str, up: str
) -> Figure:
    figure, panels = _panels(1, len(tasks), tasks, left=1.2, right=0.8)
    x, y = plan.columns[across], plan.columns[up]
    for axes, (title, members) in zip(panels.flat, tasks.items(), strict=True):
        best = np.full((len(y.values), len(x.values)), np.nan)
        np.fmax.at(best, (y.codes[members], x.codes[members]), mean[members])
        image = axes.imshow(best, origin="lower", aspect="auto")
        figure.colorbar(image, label="best objective", fraction=0.04, pad=0.03)
        _label_ticks(axes.xaxis, x.values)
        _label_ticks(axes.yaxis, y.values)
        axes.set(title=title, xlabel=across, ylabel=up)
    return figure


def _panels(
    rows: int,
    columns: int,
    titles: Iterable[str],
    *,
    left: float = 1.0,
    right: float = 0.25,
    below: float = 0.55,
) -> tuple[Figure, np.ndarray]:
    """With each panel's margins in inches. Fitting them to the text would triple the time."""
    above = 0.15 + 0.19 * max(len(title.splitlines()) for title in titles)
    wide, high = _PANEL_INCHES
    width, height = columns * (left + wide + right), rows * (below + high + above)
    figure = Figure(figsize=(width, height))
    margins = {
        "left": left / width,
        "right": 1 - right / width,
        "bottom": below / height,
        "top": 1 - above / height,
        "wspace": (left + right) / wide,
        "hspace": (below + above) / high,
    }
    return figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins)


def _place_axis(axes: Axes, column: Column) -> np.ndarray:
    """Where each value lies along the x axis."""
    values = column.values
    if len(values) <= _MOST_TICKS or any(isinstance(value, str) for value in values):
        _label_ticks(axes.xaxis, values)
        return np.arange(len(values))
    if max(values) > 50 * min(values) > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    return np.array(values)


def _label_ticks(axis: Any, values: list[Any]) -> None:
    places = range(0, len(values), -(-len(values) // _MOST_TICKS))
    axis.set_ticks(places, [_short(values[place]) for place in places])


def _label(plan: Plan, configuration: int, keys: list[str]) -> str:
    varied = plan.varied(configuration)
    return "\n".join(f"{key} = {_short(varied[key], 30)}" for key in keys if key in varied)


def _short(value: Any, most: int = 14) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)[-most:]

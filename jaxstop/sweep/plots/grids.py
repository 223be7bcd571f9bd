"""The plots of a sweep: learning curves, sensitivity to each setting, and a heat map.

`results` calls this when a sweep has finished. Each task has its own panels, since its objective
has its own scale.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxstop.sweep.plots import panels
from jaxstop.sweep.plots.outputs import Outputs
from jaxstop.sweep.spec.plan import Plan

_MOST_TASKS = 4
_MOST_DOTS = 2000
_MOST_CELLS_A_SIDE = 200

Tasks = dict[str, np.ndarray]
"""From a title to its configurations, the best first."""
Summary = Mapping[str, np.ndarray]
"""By configuration: the `mean` over seeds, and the `low` and `high` ends of its interval."""
Curves = Callable[[int], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""From a configuration to steps, the mean value at each, and its interval's half-width."""


def save_plots(
    folder: Path, outputs: Outputs, plan: Plan, summary: Summary, curves: Curves
) -> None:
    """Draw a sweep's plots, and write them to its folder.

    There are always learning curves. If any setting varies, the objective is plotted against it. If
    two or more vary over grids, the two with the most values also get a heat map.
    """
    changes_the_task, mean = plan.spec.changes_the_task, summary["mean"]
    keys = [key for key, column in plan.columns.items() if len(column.values) > 1]
    tasks = {"": np.arange(plan.configurations)}
    if plan.task.max() < _MOST_TASKS and not all(map(changes_the_task, keys)):
        members = (np.flatnonzero(plan.task == task) for task in range(plan.task.max() + 1))
        tasks = {_title(plan, x[0], list(filter(changes_the_task, keys))): x for x in members}
        keys = [key for key in keys if not changes_the_task(key)]
    tasks = {title: each[np.isfinite(mean[each])] for title, each in tasks.items()}
    tasks = {title: each[np.argsort(-mean[each], kind="stable")] for title, each in tasks.items()}
    grids = [key for key in keys if 0 < len(plan.spec.grids.get(key, ())) <= _MOST_CELLS_A_SIDE]
    with panels.in_style():
        figures = {"curves": _learning_curves(plan, tasks, keys, curves)}
        if keys:
            figures["sensitivity"] = _sensitivity(
                plan, tasks, summary, keys[: panels.MOST_SETTINGS]
            )
        if len(grids) > 1:
            widest = sorted(grids, key=lambda key: -len(plan.spec.grids[key]))[:2]
            figures["heatmap"] = _heat_maps(plan, tasks, mean, *widest)
        for name, figure in figures.items():
            panels.save(figure, folder, outputs, name)


def _learning_curves(plan: Plan, tasks: Tasks, keys: list[str], curves: Curves) -> Figure:
    """Plot training value against step for each task's best, median and worst configurations."""

    def picks(ranked: np.ndarray) -> dict[str, int]:
        places = {"best": 0, "worst": len(ranked) - 1, "median": len(ranked) // 2}
        chosen = sorted(list(places.items())[: len(ranked)], key=lambda pair: pair[1])
        return {
            panels.settings_label(rank, _settings(plan, ranked[place], keys)): ranked[place]
            for rank, place in chosen
        }

    shown = {title: picks(ranked) for title, ranked in tasks.items()}
    below = max(map(panels.room_for_legend, shown.values()))
    figure, row = panels.blank_panels(1, len(tasks), tasks, below=below)
    for axes, (title, labelled) in zip(row.flat, shown.items(), strict=True):
        for label, configuration in labelled.items():
            curve = np.array(curves(configuration))
            steps, values, reach = curve[:, np.isfinite(curve[1])]
            (line,) = axes.plot(steps, values, ".-", label=label)
            band = values - reach, values + reach
            axes.fill_between(steps, *band, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.set(title=title, xlabel="step", ylabel=_mean_label("training value", plan))
        if labelled:
            panels.legend_below(axes)
    return figure


def _sensitivity(plan: Plan, tasks: Tasks, summary: Summary, keys: list[str]) -> Figure:
    """Plot the objective against each varied setting, in a row of panels for each task.

    Configurations are grey dots, and the best at each value of a grid is joined by a line.
    """
    figure, rows = panels.blank_panels(len(tasks), len(keys), tasks)
    for row, (title, ranked) in zip(rows, tasks.items(), strict=True):
        for axes, key in zip(row, keys, strict=True):
            values, codes = plan.columns[key]
            places = panels.place_axis(axes, values, plan.spec.ranges.get(key))
            members = ranked[plan.applies(key)[ranked]]
            dots = np.random.default_rng(0).permutation(members)[:_MOST_DOTS]
            axes.plot(places[codes[dots]], summary["mean"][dots], ".", color="0.7", markersize=4)
            is_grid = 0 < len(plan.spec.grids.get(key, ())) <= _MOST_CELLS_A_SIDE
            best = (
                members[np.unique(codes[members], return_index=True)[1]] if is_grid else members[:1]
            )
            best = best[np.argsort(places[codes[best]])]
            mean, low, high = (summary[name][best] for name in ("mean", "low", "high"))
            style = "o" if isinstance(values[0], str) else ".-"
            axes.errorbar(
                places[codes[best]], mean, (high - low) / 2, fmt=style, elinewidth=1, capsize=2
            )
            axes.set(title=title, xlabel=key)
        row[0].set_ylabel(_mean_label("objective", plan))
    return figure


def _heat_maps(plan: Plan, tasks: Tasks, mean: np.ndarray, across: str, up: str) -> Figure:
    """Plot the best objective at each pair of values of two settings, in a panel for each task."""
    figure, row = panels.blank_panels(1, len(tasks), tasks, left=1.2, right=0.8)
    (x, x_cells), (y, y_cells) = _cells(plan, across, up), _cells(plan, up, across)
    for axes, (title, ranked) in zip(row.flat, tasks.items(), strict=True):
        # One more row and column take the configurations that lie along a whole side.
        best = np.full((len(y) + 1, len(x) + 1), np.nan)
        np.fmax.at(best, (y_cells[ranked], x_cells[ranked]), mean[ranked])
        best = np.fmax(best[:-1, :-1], np.fmax(best[:-1, -1:], best[-1:, :-1]))
        image = axes.imshow(best, origin="lower", aspect="auto")
        figure.colorbar(image, label="best objective", fraction=0.04, pad=0.03)
        panels.label_ticks(axes.xaxis, x)
        panels.label_ticks(axes.yaxis, y)
        axes.set(title=title, xlabel=across, ylabel=up)
    return figure


def _cells(plan: Plan, key: str, other: str) -> tuple[list[Any], np.ndarray]:
    """Return a heat map's labels for the setting `key`, and each configuration's index among them.

    `other` is the setting on the other axis. Some configurations may lack `key`, as when only one
    of the optimisers has it. They get -1, meaning the whole row or column, if they share that with
    none that has `key`. Otherwise they get an extra first position, labelled "none".
    """
    (values, codes), has = plan.columns[key], plan.applies(key)
    lines = np.where(plan.applies(other), plan.columns[other].codes, -1)
    if has.all() or (lines[~has].min() >= 0 and not np.isin(lines[~has], lines[has]).any()):
        return values, np.where(has, codes, -1)
    return ["none", *values], np.where(has, codes + 1, 0)


def _mean_label(what: str, plan: Plan) -> str:
    """Return an axis label that mentions the seeds and the interval, if there are several seeds."""
    seeds = len(plan.spec.seeds)
    return f"{what}\nmean of {seeds:,} seeds, 95% interval" if seeds > 1 else what


def _settings(plan: Plan, configuration: int, keys: list[str]) -> dict[str, object]:
    """Return a configuration's varied settings, limited to `keys`."""
    return {key: value for key, value in plan.varied(configuration).items() if key in keys}


def _title(plan: Plan, configuration: int, keys: list[str]) -> str:
    """Write a panel's title: a line of "setting = value" for each of `keys`."""
    settings = _settings(plan, configuration, keys).items()
    return "\n".join(f"{key} = {panels.short(value, 30)}" for key, value in settings)

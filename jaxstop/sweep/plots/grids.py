"""The plots of a sweep: learning curves, sensitivity to each setting, and a heat map.

Each task has its own panels, since its objective has its own scale.
"""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxstop.sweep.plots import panels
from jaxstop.sweep.plots.views import MOST_DOTS, MOST_SETTINGS, Column, SweepView

_MOST_CELLS_A_SIDE = 200


def figures(view: SweepView) -> dict[str, Figure]:
    """Draw a sweep's plots, by name.

    There are always learning curves. If any setting varies, the objective is plotted against it. If
    two or more vary over grids, the two with the most values also get a heat map.
    """
    found = {"curves": _learning_curves(view)}
    if view.columns:
        found["sensitivity"] = _sensitivity(view)
    grids = [key for key, column in view.columns.items() if _is_short_grid(column)]
    if len(grids) > 1:
        widest = sorted(grids, key=lambda key: -len(view.columns[key].values))[:2]
        found["heatmap"] = _heat_maps(view, *widest)
    return found


def _learning_curves(view: SweepView) -> Figure:
    """Plot training value against step for each task's best, median and worst configurations."""
    labels = [[panels.settings_label(*x[:2]) for x in task.curves] for task in view.tasks]
    below, titles = max(map(panels.room_for_legend, labels)), _titles(view)
    figure, row = panels.blank_panels(1, len(titles), titles, below=below)
    for axes, title, task, labelled in zip(row.flat, titles, view.tasks, labels, strict=True):
        for label, curve in zip(labelled, task.curves, strict=True):
            steps, values, reach = np.array(curve[2:])[:, np.isfinite(curve.values)]
            (line,) = axes.plot(steps, values, ".-", label=label)
            band = values - reach, values + reach
            axes.fill_between(steps, *band, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.set(title=title, xlabel="step", ylabel=_mean_label("training value", view.seeds))
        if labelled:
            panels.legend_below(axes)
    return figure


def _sensitivity(view: SweepView) -> Figure:
    """Plot the objective against each varied setting, in a row of panels for each task.

    Configurations are grey dots, and the best at each value of a grid is joined by a line.
    """
    columns, titles, summary = (
        list(view.columns.items())[:MOST_SETTINGS],
        _titles(view),
        view.summary,
    )
    figure, rows = panels.blank_panels(len(titles), len(columns), titles)
    for row, title, task in zip(rows, titles, view.tasks, strict=True):
        for axes, (key, column) in zip(row, columns, strict=True):
            values, codes, applies, span = column
            places, members = (
                panels.place_axis(axes, values, span),
                task.ranked[applies[task.ranked]],
            )
            dots = np.random.default_rng(0).permutation(members)[:MOST_DOTS]
            axes.plot(places[codes[dots]], summary["mean"][dots], ".", color="0.7", markersize=4)
            firsts = np.unique(codes[members], return_index=True)[1]
            best = members[firsts] if _is_short_grid(column) else members[:1]
            best = best[np.argsort(places[codes[best]])]
            mean, low, high = (summary[name][best] for name in ("mean", "low", "high"))
            style = "o" if isinstance(values[0], str) else ".-"
            axes.errorbar(
                places[codes[best]], mean, (high - low) / 2, fmt=style, elinewidth=1, capsize=2
            )
            axes.set(title=title, xlabel=key)
        row[0].set_ylabel(_mean_label("objective", view.seeds))
    return figure


def _heat_maps(view: SweepView, across: str, up: str) -> Figure:
    """Plot the best objective at each pair of values of two settings, in a panel for each task."""
    titles, sides = _titles(view), (view.columns[across], view.columns[up])
    figure, row = panels.blank_panels(1, len(titles), titles, left=1.2, right=0.8)
    (x, x_cells), (y, y_cells) = _cells(*sides), _cells(*sides[::-1])
    for axes, title, (_, ranked, _) in zip(row.flat, titles, view.tasks, strict=True):
        # One more row and column take the configurations that lie along a whole side.
        best = np.full((len(y) + 1, len(x) + 1), np.nan)
        np.fmax.at(best, (y_cells[ranked], x_cells[ranked]), view.summary["mean"][ranked])
        best = np.fmax(best[:-1, :-1], np.fmax(best[:-1, -1:], best[-1:, :-1]))
        image = axes.imshow(best, origin="lower", aspect="auto")
        figure.colorbar(image, label="best objective", fraction=0.04, pad=0.03)
        panels.label_ticks(axes.xaxis, x)
        panels.label_ticks(axes.yaxis, y)
        axes.set(title=title, xlabel=across, ylabel=up)
    return figure


def _cells(column: Column, other: Column) -> tuple[list[Any], np.ndarray]:
    """Return a heat map's labels for one setting, and each configuration's index among them.

    `other` is the setting on the other axis. Some configurations may lack this one, as when only
    one of the optimisers has it. They get -1, meaning the whole row or column, if they share that
    with none that has it. Otherwise they get an extra first position, labelled "none".
    """
    (values, codes, has, _), lines = column, np.where(other.applies, other.codes, -1)
    if has.all() or (lines[~has].min() >= 0 and not np.isin(lines[~has], lines[has]).any()):
        return values, np.where(has, codes, -1)
    return ["none", *values], np.where(has, codes + 1, 0)


def _is_short_grid(column: Column) -> bool:
    """Tell whether a setting is a grid with few enough values to show each."""
    return column.span is None and len(column.values) <= _MOST_CELLS_A_SIDE


def _mean_label(what: str, seeds: int) -> str:
    """Return an axis label that mentions the seeds and the interval, if there are several seeds."""
    return f"{what}\nmean of {seeds:,} seeds, 95% interval" if seeds > 1 else what


def _titles(view: SweepView) -> list[str]:
    """Write each task's title: a line of "setting = value" for each setting that sets it apart."""
    return [
        "\n".join(f"{key} = {panels.short(value, 30)}" for key, value in task.settings.items())
        for task in view.tasks
    ]

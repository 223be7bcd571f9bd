"""The plots that a sweep draws unasked: curves, sensitivities, a heat map and a frontier.

They show the settings that mattered most, and a star marks each winner. A few tasks have panels of
their own, since their objectives have their own scales, and more share one.
"""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxstop.sweep.plots import chosen, lines, panels
from jaxstop.sweep.plots.views import MOST_LINES, MOST_SETTINGS, MOST_TASKS, Part, SweepView
from jaxstop.sweep.spec.columns import Column, settings_in

_MOST_STARS = 20


def figures(view: SweepView) -> dict[str, Figure]:
    """Draw a sweep's plots, by name.

    There are always learning curves. If any setting varies, the objective is plotted against it.
    Two grids give a heat map, and a grid of prices or overheads a frontier.
    """
    found, keys = {"curves": _learning_curves(view)}, view.varied(view.columns)
    if not (keys and len(view.ranked)):
        return found
    tasks = view.split(apart := view.varied(view.task_keys), view.ranked)
    winners = np.array([members[0] for _, members in tasks])
    winners = winners if len(winners) <= _MOST_STARS else view.ranked[:1]
    if len(tasks) > MOST_TASKS or apart == keys:
        apart, tasks = [], [({}, view.ranked)]
    keys = view.by_importance(key for key in keys if key not in apart)
    found["sensitivity"] = _sensitivity(view, tasks, keys[:MOST_SETTINGS], winners)
    if len(grids := [key for key in keys if lines.is_short_grid(view.columns[key])][:2]) > 1:
        grids.sort(key=lambda key: -len(view.columns[key].values))
        found["heatmap"] = _heat_maps(view, tasks, winners, *grids)
    if along := lines.trade_off_keys(view):
        panelled = view.split(
            (x for x in view.varied(view.task_keys) if x not in along), view.ranked
        )
        if len(panelled) <= chosen.MOST_PANELS:
            found["frontier"] = chosen.figure(view, "time", _usual_by(view), "reward")
    return found


def _usual_by(view: SweepView) -> str | None:
    """Choose the setting that has a line for each value: the first section's variants, if any."""
    return next((x for x in view.variant_keys if len(view.columns[x].values) <= MOST_LINES), None)


def _learning_curves(view: SweepView) -> Figure:
    """Plot the usual learning curves: against episodes where variants are compared, or steps."""
    tasks, named = view.usual_tasks(), []
    keys = [x for x in view.varied(view.columns) if x not in view.task_keys + view.variant_keys]
    columns = {key: view.columns[key] for key in keys}
    for _, members in tasks:
        usual = view.usual_lines(members)
        named.append([(panels.settings_label(x, settings_in(columns, y)), y) for x, y in usual])
    below = max(panels.room_for_legend(label for label, _ in each) for each in named)
    titles = [panels.title(settings) for settings, _ in tasks]
    figure, row = panels.blank_panels(1, len(tasks), titles, below=below)
    for axes, title, curves in zip(row.flat, titles, named, strict=True):
        lines.against_training(axes, view, curves, "episodes" if view.variant_keys else "steps")
        axes.set(title=title)
        if curves:
            panels.legend_below(axes)
    return figure


def _sensitivity(
    view: SweepView, tasks: list[Part], keys: list[str], winners: np.ndarray
) -> Figure:
    """Plot the objective against each of these settings, in a row of panels for each task.

    Configurations are grey dots, and the best at each value of a grid is joined by a line.
    """
    titles, by = [panels.title(settings) for settings, _ in tasks], _usual_by(view)
    names = [*(view.columns[by].values if by else ()), "the winner"]
    below = panels.room_for_legend(names) if by else 0.55
    figure, rows = panels.blank_panels(len(tasks), len(keys), titles, below=below)
    for row, title, (_, members) in zip(rows, titles, tasks, strict=True):
        for axes, key in zip(row, keys, strict=True):
            column, mean = view.columns[key], view.summary["objective"].mean
            places = panels.place_axis(axes, column.values, column.span)
            dots = lines.sample(members[column.applies[members]])
            axes.plot(places[column.codes[dots]], mean[dots], ".", color="0.7", markersize=4)
            lines.against_a_setting(
                axes, view, chosen.lines_by(view, by, members), key, "objective"
            )
            lines.star(axes, view, winners[np.isin(winners, members)], key, "objective")
            axes.set(title=title)
        row[0].set_ylabel(lines.mean_label("objective", view.seeds))
        if by:
            panels.legend_below(row[0])
    return figure


def _heat_maps(
    view: SweepView, tasks: list[Part], winners: np.ndarray, across: str, up: str
) -> Figure:
    """Plot the best objective at each pair of values of two settings, in a panel for each task."""
    titles, sides = [panels.title(x) for x, _ in tasks], (view.columns[across], view.columns[up])
    figure, row = panels.blank_panels(1, len(titles), titles, left=1.2, right=0.8)
    (x, x_cells), (y, y_cells) = _cells(*sides), _cells(*sides[::-1])
    for axes, title, (_, ranked) in zip(row.flat, titles, tasks, strict=True):
        # One more row and column take the configurations that lie along a whole side.
        best = np.full((len(y) + 1, len(x) + 1), np.nan)
        np.fmax.at(best, (y_cells[ranked], x_cells[ranked]), view.summary["objective"].mean[ranked])
        best = np.fmax(best[:-1, :-1], np.fmax(best[:-1, -1:], best[-1:, :-1]))
        image = axes.imshow(best, origin="lower", aspect="auto")
        these = winners[np.isin(winners, ranked)]
        middles = ((z[these], (len(side) - 1) / 2) for z, side in ((x_cells, x), (y_cells, y)))
        axes.plot(*(np.where(z < 0, middle, z) for z, middle in middles), **panels.STAR)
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
    values, codes, has, lines = column.values, column.codes, column.applies, other.codes
    if has.all() or (lines[~has].min() >= 0 and not np.isin(lines[~has], lines[has]).any()):
        return values, codes
    return ["none", *values], codes + 1

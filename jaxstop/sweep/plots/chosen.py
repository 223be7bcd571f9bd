"""The plot that a user asks for: their axes, and a line for each value of a setting.

Scores of different tasks cannot be compared, so each task that is not on the x axis or among the
lines has a panel of its own.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxstop.errors import InputError, unknown
from jaxstop.sweep.plots import lines, panels
from jaxstop.sweep.plots.views import MOST_LINES, Band, Part, SweepView

MOST_PANELS = 12
TRAINING = "episodes", "steps"
_PANELS_A_ROW = 3

CurvesOf = Callable[[list[int]], Mapping[int, Band]]
"""Reads the learning curves of some configurations."""


def figure(
    view: SweepView, x: str, by: str | None, y: str, curves_of: CurvesOf = lambda _: {}
) -> Figure:
    """Plot `y` against a setting, curves against "episodes" or "steps", or a "time" frontier."""
    shown = [x, by, *(lines.trade_off_keys(view) if x == "time" else ())]
    drawn = _lines_by_panel(view, by, shown)
    if x in TRAINING:
        view.curves.update(curves_of([int(z[0]) for _, each in drawn for _, z in each]))

    def draw(axes: Any, these: list[lines.Line]) -> None:
        if x in TRAINING:
            lines.against_training(axes, view, [(label, z[0]) for label, z in these], x)
        elif x == "time":
            lines.frontier(axes, view, these)
        else:
            lines.against_a_setting(axes, view, these, x, y)
            axes.set_ylabel(
                lines.mean_label(y, view.seeds) if lines.is_short_grid(view.columns[x]) else y
            )

    return _laid_out(drawn, by, draw)


def transfer(
    view: SweepView, x: str, by: str | None, y: str, values: list[Any], score: Callable[..., Any]
) -> Figure:
    """Plot each line's best configuration on other problems, which `values` stand for.

    `score(configurations)` gives a `Band` of [configurations, problems].
    """
    drawn = _lines_by_panel(view, by, [by])

    def draw(axes: Any, these: list[lines.Line]) -> None:
        places, band = panels.place_axis(axes, values, None), score([z[0] for _, z in these])
        for (label, _), *figures in zip(these, *band, strict=True):
            lines.with_bars(axes, places, Band(*figures), fmt=".-", label=label)
        axes.set(xlabel=x, ylabel=lines.mean_label(y, view.seeds))

    return _laid_out(drawn, by, draw)


def setting_named(view: SweepView, what: str, name: str, others: Iterable[str] = ()) -> str:
    """Find a varied setting by its name, which may lack its section, or refuse it as `what`."""
    if name in (valid := [*others, *view.columns]):
        return name
    if len(found := [key for key in view.columns if key.partition(".")[2] == name]) != 1:
        raise unknown(f"{what} cannot be", name, valid)
    return found[0]


def narrowed(view: SweepView, where: Mapping[str, Any]) -> SweepView:
    """Keep the configurations that have these values, or that lack such a setting altogether."""
    ranked = view.ranked
    for name, value in where.items():
        values, codes, _ = view.columns[key := setting_named(view, "`where`", name)]
        if not (equal := [code for code, each in enumerate(values) if _is_written(each, value)]):
            raise unknown(f"{key} cannot be", str(value), map(str, values[:50]))
        ranked = ranked[np.isin(codes[ranked], [-1, *equal])]
    return view._replace(ranked=ranked)


def lines_by(view: SweepView, by: str | None, members: np.ndarray) -> list[lines.Line]:
    """Divide ranked configurations into a labelled line for each value of a setting."""
    if by is None:
        return [("", members)]
    return [(panels.short(x.get(by, "none"), 30), z) for x, z in view.split([by], members)]


def _is_written(value: Any, given: Any) -> bool:
    """Tell whether what a user gave, perhaps as text, stands for a setting's value."""
    try:
        return str(value).lower() == str(given).lower() or float(value) == float(given)
    except (TypeError, ValueError):
        return False


def _lines_by_panel(
    view: SweepView, by: str | None, shown: list[str | None]
) -> list[tuple[str, list[lines.Line]]]:
    """Give each panel's title and lines, with a panel for each task not `shown` otherwise."""
    keys = [key for key in view.varied(view.task_keys) if key not in shown]
    tasks: list[Part] = view.split(keys, view.ranked)
    if not tasks:
        raise InputError("No such run has a score, so there is nothing to plot.")
    if len(tasks) > MOST_PANELS:
        raise InputError(
            f"There are {len(tasks):,} tasks, and each needs a panel. Choose a value of {keys[0]} "
            "with `where`."
        )
    if by is not None and (count := len(view.split([by], view.ranked))) > MOST_LINES:
        raise InputError(f"{by} has {count:,} values. Give `by` a setting with up to {MOST_LINES}.")
    return [(panels.title(settings), lines_by(view, by, members)) for settings, members in tasks]


def _laid_out(
    drawn: list[tuple[str, list[lines.Line]]], by: str | None, draw: Callable[..., None]
) -> Figure:
    """Make the panels, draw each one's lines, and give it its title and its legend."""
    titles, columns = [title for title, _ in drawn], min(len(drawn), _PANELS_A_ROW)
    figure, grid = panels.blank_panels(-(-len(drawn) // columns), columns, titles, below=0.6)
    for axes, (title, these) in zip(grid.flat, drawn, strict=False):
        draw(axes, these)
        axes.set(title=title)
        if by is not None:
            axes.legend(title=None if by.endswith(".variant") else by, frameon=False)
    for axes in grid.flat[len(drawn) :]:
        axes.remove()
    return figure

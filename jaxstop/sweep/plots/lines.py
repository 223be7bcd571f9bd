"""The three ways to draw some of a study's configurations on one panel.

They go against a setting, against training, or as a frontier. `grids` uses them for a sweep's own
plots, and `chosen` for those that a user asks for.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxstop.sweep.plots import panels
from jaxstop.sweep.plots.views import MOST_DOTS, Band, SweepView
from jaxstop.sweep.spec.columns import Column

_MOST_VALUES_JOINED = 200

Line = tuple[str, np.ndarray]
"""A label, and its configurations from the best."""


def against_a_setting(axes: Axes, view: SweepView, lines: list[Line], x: str, y: str) -> None:
    """Plot each line's best configuration at every value of a grid, or all of them on a range.

    A line that lacks the setting is level, at its best.
    """
    column, band = view.columns[x], view.summary[y]
    places = panels.place_axis(axes, column.values, column.span)
    for number, (label, members) in enumerate(lines):
        style: dict[str, Any] = {"color": f"C{number}", "label": label}
        if not len(having := members[column.applies[members]]):
            axes.axhline(band.mean[members[0]], linestyle="--", linewidth=1, **style)
        elif is_short_grid(column):
            best = having[np.unique(column.codes[having], return_index=True)[1]]
            best = best[np.argsort(places[column.codes[best]])]
            style["fmt"] = "o" if isinstance(column.values[0], str) else ".-"
            with_bars(axes, places[column.codes[best]], Band(*(z[best] for z in band)), **style)
        else:
            dots = sample(having)
            axes.plot(places[column.codes[dots]], band.mean[dots], ".", markersize=4, **style)
    axes.set(xlabel=x)


def star(axes: Axes, view: SweepView, winners: np.ndarray, x: str, y: str) -> None:
    """Mark winners on a plot against a setting, with a level line for one that lacks it."""
    column, mean = view.columns[x], view.summary[y].mean
    places, has = panels.place_axis(axes, column.values, column.span), column.applies[winners]
    axes.plot(places[column.codes[winners[has]]], mean[winners[has]], **panels.STAR)
    for each in winners[~has]:
        axes.axhline(mean[each], color="k", linestyle=":", linewidth=1)


def against_training(axes: Axes, view: SweepView, lines: list[tuple[str, int]], x: str) -> None:
    """Plot some configurations' learning curves against their "steps" or their "episodes"."""
    for label, each in lines:
        curve, steps = np.array(view.curves[each]), view.spent["steps"][each]
        along = np.ceil(np.linspace(0, steps, curve.shape[1] + 1))[1:] * view.spent[x][each] / steps
        along, (mean, low, high) = along[has := np.isfinite(curve[0])], curve[:, has]
        (line,) = axes.plot(along, mean, ".-", label=label)
        axes.fill_between(along, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(xlabel=x, ylabel=mean_label("training value", view.seeds))
    axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter("{x:,.10g}")


def trade_off_keys(view: SweepView) -> list[str]:
    """List the varied settings that trade reward for time: the objective's, and the overhead."""
    keys = view.varied(view.task_keys)
    return [key for key in keys if key.startswith("objective.") or key == "problem.overhead"]


def frontier(axes: Axes, view: SweepView, lines: list[Line]) -> None:
    """Plot reward against time, for each line's best configuration at each price or overhead."""
    keys, time = trade_off_keys(view), np.array(view.summary["time"])
    if has_overheads := "problem.overhead" in keys:
        values, codes, _ = view.columns["problem.overhead"]
        time = time - np.array(values)[codes]
    for label, members in lines:
        best = np.array([part[0] for _, part in view.split(keys, members)])
        best = best[np.argsort(time[0, best])]
        reward, reach = Band(*(z[best] for z in view.summary["reward"])), np.ptp(time[1:, best], 0)
        with_bars(axes, time[0, best], reward, xerr=reach / 2, fmt=".-", label=label)
    axes.set(xlabel="time, less the overhead" if has_overheads else "time")
    axes.set(ylabel=mean_label("reward", view.seeds))


def with_bars(axes: Axes, places: Any, band: Band, **style: Any) -> None:
    """Plot means, with a bar for each interval."""
    axes.errorbar(places, band.mean, (band.high - band.low) / 2, elinewidth=1, capsize=2, **style)


def sample(members: np.ndarray) -> np.ndarray:
    """Choose few enough ranked configurations to draw as dots, with the best among them."""
    return np.r_[members[:1], np.random.default_rng(0).permutation(members[1:])[:MOST_DOTS]]


def is_short_grid(column: Column) -> bool:
    """Tell whether a setting is a grid with few enough values to show each."""
    return column.span is None and len(column.values) <= _MOST_VALUES_JOINED


def mean_label(what: str, seeds: int | None) -> str:
    """Return an axis label that mentions the seeds and the interval, if there are several seeds."""
    over = "over seeds" if seeds is None else f"of {seeds:,} seeds"
    return what if seeds == 1 else f"{what}\nmean {over}, 95% interval"

"""The plots of a search: its history, its sensitivity to each setting, and its trials' curves.

A dot's colour shows how far its trial was trained, and a star marks the winner.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxstop.sweep.plots import panels
from jaxstop.sweep.plots.views import SearchView, ShownTrial

_MOST_CURVES = 300
_NAMED = 3


def figures(view: SearchView) -> dict[str, Figure]:
    """Draw a search's three plots, by name."""
    return {"history": _history(view), "sensitivity": _sensitivity(view), "curves": _curves(view)}


def _history(view: SearchView) -> Figure:
    """Plot each trial's score in order, with the best so far."""
    figure, ((axes,),) = panels.blank_panels(1, 1, [""], below=_room_for(view, 1))
    _scatter(axes, view, {each.number: each.number for each in view.trials})
    winner = view.trials[0]
    alike = sorted((x.number, x.score) for x in view.trials if x.is_complete or x is winner)
    numbers, scores = zip(*alike, strict=True)
    record = np.maximum.accumulate(scores)
    style = {"where": "post", "linewidth": 1, "label": "the best so far"}
    axes.step([*numbers, view.total - 1], [*record, record[-1]], "k", **style)
    axes.set(xlabel="trial", ylabel="objective")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    panels.legend_below(axes)
    return figure


def _sensitivity(view: SearchView) -> Figure:
    """Plot the trials' scores against each searched setting, in a panel for each."""
    figure, (row,) = panels.blank_panels(1, len(view.spans), [""], below=_room_for(view, 0))
    for axes, (key, span) in zip(row, view.spans.items(), strict=True):
        given = {each.number: each.settings[key] for each in view.trials if key in each.settings}
        values = sorted(set(given.values()), key=lambda value: (isinstance(value, str), value))
        places = dict(zip(values, panels.place_axis(axes, values, span), strict=True))
        _scatter(axes, view, {number: places[value] for number, value in given.items()})
        axes.set_xlabel(key)
    row[0].set_ylabel("objective")
    panels.legend_below(row[0])
    return figure


def _curves(view: SearchView) -> Figure:
    """Plot each trial's score after every rung that it reached, and name the best three."""
    named, others = view.trials[:_NAMED], view.trials[_NAMED:_MOST_CURVES]
    labels = [panels.settings_label(f"trial {each.number}", each.settings) for each in named]
    figure, ((axes,),) = panels.blank_panels(1, 1, [""], below=panels.room_for_legend(labels))
    apart = [point for each in others for point in (*each.scores.items(), (np.nan, np.nan))]
    axes.plot(*np.reshape(apart, (-1, 2)).T, ".-", color="0.8", linewidth=0.5, markersize=3)
    for place, (each, label) in enumerate(zip(named, labels, strict=True)):
        axes.plot(*zip(*each.scores.items(), strict=True), ".-", label=label, zorder=9 - place)
    steps = sorted({step for each in named for step in each.scores})
    axes.set(xscale="log", xlabel="step", ylabel="objective")
    ticks = [x for x, before in zip(steps, [0, *steps], strict=False) if x > 1.5 * before]
    axes.set_xticks(ticks, [f"{step:,}" for step in ticks])
    axes.minorticks_off()
    panels.legend_below(axes)
    return figure


def _scatter(axes: Axes, view: SearchView, places: dict[int, float]) -> None:
    """Plot the scores of the trials that have an x position in `places`, by their numbers."""

    def plot(trials: list[ShownTrial], marker: str, label: str, colour: str, size: int) -> None:
        points = [(places[each.number], each.score) for each in trials if each.number in places]
        axes.plot(*np.reshape(points, (-1, 2)).T, marker, color=colour, ms=size, label=label)

    for order, steps in enumerate(ends := _pruned_after(view)):
        pruned = [each for each in view.trials if each.steps == steps and not each.is_complete]
        grey = str(0.8 - 0.35 * order / max(len(ends) - 1, 1))
        plot(pruned, ".", f"pruned after {steps:,} steps", grey, 4)
    plot([each for each in view.trials if each.is_complete], ".", "trained to the end", "C0", 5)
    plot(view.trials[:1], "*", "the winner", "C1", 11)


def _room_for(view: SearchView, more_lines: int) -> float:
    """Return the margin, in inches, for the legend of `_scatter` and `more_lines` besides."""
    return panels.room_for_legend(["line"] * (len(_pruned_after(view)) + 2 + more_lines))


def _pruned_after(view: SearchView) -> list[int]:
    """List the numbers of steps after which trials were pruned."""
    return sorted({each.steps for each in view.trials if not each.is_complete})

"""The plots of a search: its history, its sensitivity to each setting, and its trials' curves.

`tune` draws them at the end, with `plots.panels`. A dot's colour shows how many steps its trial was
given.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxstop.sweep.plots import panels
from jaxstop.sweep.search.halving import Trial
from jaxstop.sweep.spec.sections import Spec
from jaxstop.sweep.study import Study

_MOST_CURVES = 300
_NAMED = 3

Trials = Mapping[int, Trial]


def save_tuning_plots(folder: Path, study: Study, trials: Trials, best: Mapping[str, Any]) -> None:
    """Draw a search's three plots, and write them to its folder."""
    tried = {key for trial in trials.values() for key in trial.settings}
    keys = [x for x in (*study.spec.grids, *study.spec.ranges) if x in tried][
        : panels.MOST_SETTINGS
    ]
    with panels.in_style():
        panels.save(_history(trials, best), folder, study.outputs, "history")
        panels.save(_sensitivity(study.spec, trials, keys), folder, study.outputs, "sensitivity")
        panels.save(_curves(trials), folder, study.outputs, "curves")


def _history(trials: Trials, best: Mapping[str, Any]) -> Figure:
    """Plot each trial's score in order, with the best so far and the winner's test interval."""
    figure, ((axes,),) = panels.blank_panels(1, 1, [""], below=_room_for(trials, 2))
    _scatter(axes, np.array(list(trials)), trials, _rungs(trials))
    leaders = {number: x.score for number, x in trials.items() if max(x.scores) == best["steps"]}
    record = np.maximum.accumulate(list(leaders.values()))
    axes.step(
        [*leaders, max(trials)],
        [*record, record[-1]],
        "k",
        where="post",
        linewidth=1,
        label="the best so far",
    )
    if best["test"]["low"] is not None:
        label = "the winner on new instances, 95% interval"
        axes.axhspan(
            best["test"]["low"],
            best["test"]["high"],
            color="C1",
            alpha=0.25,
            linewidth=0,
            label=label,
        )
    axes.set(xlabel="trial", ylabel="objective")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    panels.legend_below(axes)
    return figure


def _sensitivity(spec: Spec, trials: Trials, keys: list[str]) -> Figure:
    """Plot the trials' scores against each searched setting, in a panel for each."""
    figure, (row,) = panels.blank_panels(1, len(keys), [""], below=_room_for(trials, 0))
    for axes, key in zip(row, keys, strict=True):
        having = {number: trial for number, trial in trials.items() if key in trial.settings}
        given = [trial.settings[key] for trial in having.values()]
        values = sorted(set(given), key=lambda value: (isinstance(value, str), value))
        along = panels.place_axis(axes, values, spec.ranges.get(key))
        places = dict(zip(values, along, strict=True))
        _scatter(axes, np.array([places[value] for value in given]), having, _rungs(trials))
        axes.set_xlabel(key)
    row[0].set_ylabel("objective")
    panels.legend_below(row[0])
    return figure


def _curves(trials: Trials) -> Figure:
    """Plot each trial's score after every round of halving that it ran, and name the best three."""
    ranked = sorted(trials.values(), key=lambda trial: (-max(trial.scores), -trial.score))
    labels = [panels.settings_label(f"{n + 1}", x.settings) for n, x in enumerate(ranked[:_NAMED])]
    figure, ((axes,),) = panels.blank_panels(1, 1, [""], below=panels.room_for_legend(labels))
    for place, trial in enumerate(ranked[:_MOST_CURVES]):
        others = {"color": "0.8", "linewidth": 0.5, "markersize": 3, "zorder": 1}
        style = {"label": labels[place], "zorder": 2 + _NAMED - place} if place < _NAMED else others
        axes.plot(*zip(*sorted(trial.scores.items()), strict=True), ".-", **style)
    steps = sorted({step for trial in ranked for step in trial.scores})
    axes.set(xscale="log", xlabel="step", ylabel="objective")
    axes.set_xticks(steps, [f"{step:,}" for step in steps])
    axes.minorticks_off()
    panels.legend_below(axes)
    return figure


def _scatter(axes: Axes, places: np.ndarray, trials: Trials, rungs: list[int]) -> None:
    """Plot trials' scores at the x positions `places`, coloured by how many steps each trained.

    `rungs` lists those step counts for the whole search, since one legend serves every panel.
    """
    steps, scores = np.transpose([(max(trial.scores), trial.score) for trial in trials.values()])
    for rung, count in reversed(list(enumerate(rungs))):
        colour = str(min(0.3 + 0.22 * rung, 0.85)) if rung else "C0"
        these, label = steps == count, f"after {count:,.0f} steps"
        axes.plot(
            places[these],
            scores[these],
            ".",
            color=colour,
            markersize=4 if rung else 7,
            label=label,
        )


def _room_for(trials: Trials, more_lines: int) -> float:
    """Return the margin, in inches, for the legend of a search's plot.

    The legend has a line for each step count at which trials ended, and `more_lines` besides.
    """
    return panels.room_for_legend(["line"] * (len(_rungs(trials)) + more_lines))


def _rungs(trials: Trials) -> list[int]:
    """List the numbers of steps at which trials ended, from the most to the fewest."""
    return sorted({max(trial.scores) for trial in trials.values()}, reverse=True)

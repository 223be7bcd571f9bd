"""The layout, labels and axes that the plots of a sweep and of a search share.

`grids`, `chosen` and `searches` draw with these.
"""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxstop.sweep.spec.values import Range

_MOST_TICKS = 6
_PANEL_INCHES = 3.4, 2.1
_LINE_INCHES = 0.19
_LEGEND_CHARACTERS = 48
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.titley": 1.0,
    "font.size": 9,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
}
STAR: dict[str, Any] = {"marker": "*", "ms": 11, "color": "k", "mfc": "w", "ls": "", "zorder": 3}
STAR["label"] = "the winner"


def in_style() -> Any:
    """Return a context in which Matplotlib uses the style of a study's plots."""
    return matplotlib.rc_context(_STYLE)


def settings_label(heading: str, settings: Mapping[str, Any]) -> str:
    """Write a legend's entry, such as "best: learning_rate=0.1, batch=8", wrapped to fit.

    A setting keeps its section's name only where it would be ambiguous without it.
    """
    names = [key.partition(".")[2] for key in settings]
    shown = (
        f"{name if names.count(name) == 1 and name != 'kind' else key}={short(value, 30)}"
        for name, (key, value) in zip(names, settings.items(), strict=True)
    )
    text = f"{heading}: {', '.join(shown)}" if settings else heading
    return textwrap.fill(text, _LEGEND_CHARACTERS, max_lines=4, break_on_hyphens=False)


def title(settings: Mapping[str, Any]) -> str:
    """Write a panel's title: a line of "setting = value" for each setting that sets it apart."""
    return "\n".join(f"{key} = {short(value, 30)}" for key, value in settings.items())


def room_for_legend(labels: Iterable[str]) -> float:
    """Return the margin, in inches, that a legend of these labels needs below a panel."""
    return 0.7 + _LINE_INCHES * sum(len(label.splitlines()) for label in labels)


def legend_below(axes: Axes) -> None:
    """Put a panel's legend beneath it, in the margin that `room_for_legend` measured."""
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.23), frameon=False)


def blank_panels(
    rows: int,
    columns: int,
    titles: Iterable[str],
    *,
    left: float = 1.0,
    right: float = 0.25,
    below: float = 0.55,
) -> tuple[Figure, np.ndarray]:
    """Create a figure and its [rows, columns] array of empty axes, with room for these titles.

    The margins are given in inches, because fitting them to the text would triple the time.
    """
    above = 0.15 + _LINE_INCHES * max(len(title.splitlines()) for title in titles)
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


def place_axis(axes: Axes, values: list[Any], span: Range | None) -> np.ndarray:
    """Set up a plot's x axis for a setting's values, and return the x position of each.

    Text values and short grids are spaced evenly. If the values were drawn from a range, `span`,
    the axis has that range's linear or log scale.
    """
    if span is None and (len(values) <= _MOST_TICKS or any(isinstance(x, str) for x in values)):
        label_ticks(axes.xaxis, values)
        axes.set_xlim(-0.5, len(values) - 0.5)
        return np.arange(len(values))
    if _suits_a_log_scale(values) if span is None else span.log:
        axes.set_xscale("log")
        low, high = (min(values), max(values)) if span is None else span[:2]
        if high < 100 * low:  # powers of ten would be too few
            axes.set_xticks([float(f"{x:.2g}") for x in np.geomspace(low, high, 5)])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    return np.array(values)


def _suits_a_log_scale(values: list[Any]) -> bool:
    """Tell whether a grid's values are more evenly spread on a log scale than on a linear one."""
    if min(values) <= 0:
        return False
    gaps, log_gaps = (np.diff(np.sort(x)) for x in (values, np.log(values)))
    return bool(log_gaps.max() / log_gaps.sum() < gaps.max() / gaps.sum())


def label_ticks(axis: Any, values: list[Any]) -> None:
    """Label an axis on which the values are spaced evenly, skipping some if there are many.

    Names on a y axis get more ticks, since they cannot be inferred from their neighbours.
    """
    most = 2 * _MOST_TICKS if axis.axis_name == "y" and isinstance(values[0], str) else _MOST_TICKS
    places = range(0, len(values), -(-len(values) // most))
    axis.set_ticks(places, [short(values[place]) for place in places])


def short(value: Any, most: int = 14) -> str:
    """Shorten a value for a label: a float to three digits, and text to its last characters."""
    return f"{value:.3g}" if isinstance(value, float) else str(value)[-most:]

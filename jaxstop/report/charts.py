"""Draw a fitted policy's evidence: what reward or recall it gets for its cost, and where it stops.

`page` embeds these charts as SVG. They use matplotlib's `Figure` directly, so need no display.
"""

import base64
import io
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)

from jaxstop.runtime.evidence import is_in_waves

_WIDTHS = {"wide": 7.5, "narrow": 3.9}
_STEPS = 24  # from one point of a curve to the next
_CURVES: dict[str, dict[str, Any]] = {
    "oracle": {"label": "hindsight oracle", "color": "0.45", "linestyle": ":"},
    "fixed": {
        "label": "fixed stages, mixed at random",
        "color": "0.6",
        "marker": "s",
        "markersize": 3,
    },
    "threshold": {"label": "one threshold, held out", "color": "#e9a559", "linewidth": 3.5},
    "fit": {"label": "fit, held out", "color": "#1f6fb2", "marker": "."},
}


def frontier_chart(evidence: Mapping[str, Any], width: float) -> Figure:
    """Plot reward against cost for the fit, its baselines and the oracle, `width` inches wide.

    The saved policy is a point on it, with its 95% intervals.
    """
    figure, axes = _blank(width, 4.3)
    vote = evidence.get("vote", {})
    in_waves = is_in_waves(evidence)
    for name, style in _CURVES.items():
        if (curve := evidence["frontier"].get(name)) is None:
            continue
        order = np.argsort(curve["cost"], kind="stable")
        # Between two policies lie their mixtures, whose straight line bends on a log axis.
        places = np.arange((len(order) - 1) * _STEPS + 1) / _STEPS
        cost, reward = (
            np.interp(places, range(len(order)), np.take(curve[x], order))
            for x in ("cost", "reward")
        )
        if name == "fixed" and in_waves:
            style = {**style, "label": "one request, of any size"}
        axes.plot(cost, reward, markevery=_STEPS, **style)
    for stage, each in enumerate(alone := evidence.get("by_stage", ()), start=1):
        place, label = (each["cost"], each["reward"]), "one stage alone" if stage == 1 else None
        axes.plot(*place, "s", color="0.5", markersize=4, label=label)
        axes.annotate(
            str(stage), place, (4, -9), textcoords="offset points", color="0.4", fontsize=8
        )
    point, interval = _this_policy(evidence)
    reach = {x: np.abs(np.subtract(interval[x], point[x]))[:, None] for x in ("cost", "reward")}
    axes.errorbar(
        point["cost"],
        point["reward"],
        reach["reward"],
        reach["cost"],
        "o",
        color="black",
        linewidth=1,
        label="this policy, 95%",
    )
    least, most = evidence["first_stage"]["cost"], evidence["all_stages"]["cost"]
    least = min([least, *(each["cost"] for each in alone)])
    least = min(evidence["frontier"]["fixed"]["cost"]) if in_waves else least
    _cost_axis(axes, evidence, least, most, point["cost"])
    axes.set_ylabel("agreement with the full vote" if vote.get("agreement") else "mean reward")
    figure.legend(
        loc="outside lower center", ncols=3 if width > 5 else 2, frameon=False, fontsize=9
    )
    return figure


def ladder_chart(evidence: Mapping[str, Any], goal: Mapping[str, Any], width: float) -> Figure:
    """Plot recall and precision against cost, for the policies that a certificate could test."""
    figure, axes = _blank(width, 3.8)
    ladder = evidence["certificate"]["ladder"]
    cost, chosen = ladder["cost"], ladder["certified"]
    colours = {"recall": _CURVES["fit"]["color"], "precision": _CURVES["threshold"]["color"]}
    shown = []
    for name, colour in colours.items():
        values = np.array(ladder[name], float)
        axes.plot(cost, values, color=colour, label=f"{name} of {goal['positive']!r}")
        shown += [values[0], values[chosen]]
        if (least := goal.get(f"min_{name}")) is not None:
            axes.axhline(least, color=colour, linestyle=":", label=f"least {name}")
            shown.append(least)
    axes.plot([cost[chosen]] * 2, [ladder[x][chosen] for x in colours], "ko", label="this policy")
    _cost_axis(axes, evidence, min(cost), cost[0], cost[0])
    lowest = np.nanmin(shown)  # the boldest policies would squeeze the rest into a line
    axes.set_ylim(max(2 * lowest - 1.02, 0), 1 + (1 - lowest) / 10 + 0.002)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend = figure.legend(loc="outside lower center", ncols=3 if width > 5 else 2, frameon=False)
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize=9)
    return figure


def stops_chart(evidence: Mapping[str, Any], width: float) -> Figure:
    """Plot the share of instances that run each number of stages, `width` inches wide."""
    figure, axes = _blank(width, 2.6)
    span, share = evidence["stops"]["width"], evidence["stops"]["share"]
    middles = span * np.arange(len(share)) + (span + 1) / 2
    axes.bar(middles, share, 0.85 * span, color=_CURVES["fit"]["color"])
    axes.xaxis.set_major_locator(MaxNLocator(int(1.5 * width), integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    steps = "requests made" if "samples" in evidence.get("vote", ()) else "stages run"
    axes.set(xlabel=steps, ylabel="instances", xlim=(0.4, span * len(share) + 0.6))
    return figure


def as_images(chart: Callable[[float], Figure]) -> dict[str, str]:
    """Render a chart as SVG data URLs, "wide" and "narrow", so it stays legible on a phone."""
    images = {}
    for name, width in _WIDTHS.items():
        content = io.BytesIO()
        with matplotlib.rc_context({"svg.hashsalt": "jaxstop"}):  # the same bytes on every run
            chart(width).savefig(content, format="svg", metadata={"Date": None})
        images[name] = f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
    return images


def _this_policy(evidence: Mapping[str, Any]) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Return where the fitted policy goes on the frontier chart: mean reward, cost and intervals.

    A certified policy was measured on fewer groups than the chart's curves. So it is placed
    relative to the reference policy, by its measured saving and loss.
    """
    if not (evidence.get("certified") and "saving" in evidence):
        return evidence["held_out"], evidence["interval"]
    full, saving, loss = (
        evidence.get("against", evidence["all_stages"]),
        evidence["saving"],
        evidence["loss"],
    )
    point, interval = (
        {
            "cost": full["cost"] * (1 - np.flip(saving[x])),
            "reward": full["reward"] - np.flip(loss[x]),
        }
        for x in ("value", "interval")
    )
    return point, interval


def _cost_axis(
    axes: Axes, evidence: Mapping[str, Any], least: float, most: float, own: float
) -> None:
    """Label the axis of cost, and make it logarithmic if the `most` is many times the `least`."""
    if most > 10 * least > 0:
        axes.set(xscale="log", xlim=(least / 1.15, max(most, own) * 1.15))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if most < 300 * least else (1,)))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,g}"))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(int(axes.figure.bbox.width / axes.figure.dpi)))
    unit = evidence.get("units", {}).get("cost")
    axes.set_xlabel(f"mean cost, {unit}" if unit else "mean cost", parse_math=False)


def _blank(width: float, height: float) -> tuple[Figure, Axes]:
    """Make an empty figure of this size in inches, and its axes, in the report's style."""
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    return figure, axes

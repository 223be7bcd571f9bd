"""The table of speed goals: every row in one run, on the same work as its peer."""

import argparse
import math
import os
import sys
from pathlib import Path

import commands
import engines
import face_search
import gradient_ascent
import rollouts
from commands import Deadline
from matplotlib.figure import Figure
from publish import publish
from timing import Comparison, Timing, machine


def ratio(speed_up: float) -> str:
    return f"{speed_up:.3g}× faster" if speed_up >= 1 else f"{1 / speed_up:.2f}× its time"


def table(rows: list[Comparison], deadlines: list[Deadline]) -> str:
    lines = [
        "| work | peer | jaxstop, s | peer, s | measured | goal | | compiling: jaxstop, peer, s |",
        "|---|---|--:|--:|--:|--:|---|--:|",
    ]
    for row in rows:
        cells = [row.work, row.peer, f"{row.ours.warm_s:.3g}", f"{row.theirs.warm_s:.3g}"]
        goal = [ratio(row.goal), verdict(row.speed_up >= row.goal)] if row.goal else ["", ""]
        cells += [ratio(row.speed_up), *goal]
        lines.append(f"| {' | '.join(cells)} | {compiling(row.ours)}, {compiling(row.theirs)} |")
    for work, timing, most in deadlines:
        met = f"under {most:g} s | {verdict(timing.warm_s < most)}"
        lines.append(f"| {work} | | {timing.warm_s:.2f} | | | {met} | {compiling(timing)} |")
    notes = [f"\n{row.note}" for row in rows if row.note]
    return "\n".join([f"{machine()}.\n", *lines, *notes])


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def compiling(timing: Timing) -> str:
    return f"{max(timing.first_s - timing.warm_s, 0):.1f}"


def plot(rows: list[Comparison]) -> Figure:
    figure = Figure(figsize=(9, 0.8 + 0.4 * len(rows)), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    axes.barh(places, [row.speed_up - 1 for row in rows], 0.55, left=1, color="C0")
    axes.plot(
        [row.goal or math.nan for row in rows],
        places,
        "|",
        color="C1",
        ms=20,
        mew=2.5,
        label="goal",
    )
    for place, row in enumerate(rows):
        axes.text(
            1.12 * max(row.speed_up, row.goal or 1, 1), place, ratio(row.speed_up), va="center"
        )
    axes.set_yticks(places, [f"{row.work}\nagainst {row.peer}" for row in rows], fontsize="small")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="the peer's time ÷ jaxstop's", ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlim(0.3, 3.5 * max(100, *(row.speed_up for row in rows)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_title(machine(), fontsize="medium")
    axes.legend(loc="lower right", markerscale=0.6, borderpad=0.7)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds faces/ and traces/")
    args = parser.parse_args()
    # The commands' processes share a GPU with this one.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    print("Timing the commands…", file=sys.stderr)
    deadlines, sweeps = commands.deadlines(), commands.compare_sweeps(args.data)
    print("Timing the rollouts, the training and the faces…", file=sys.stderr)
    faces = face_search.faces_problem(args.data)
    rows = [*rollouts.compare(), *gradient_ascent.compare(), *engines.compare(faces), *sweeps]
    rows += face_search.compare(faces)
    publish("speed", table(rows, deadlines), plot(rows))


if __name__ == "__main__":
    main()

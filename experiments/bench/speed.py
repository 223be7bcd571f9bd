"""The table of speed goals: every row in one run, on the same work as its peer."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import face_search
import gradient_ascent
import rollouts
from matplotlib.figure import Figure
from publish import publish
from timing import Comparison, Timing, machine, python_process

COMMANDS = {"baseline": 3.0, "--help": 0.3}


def command_timing(argument: str) -> Timing:
    """As a whole process: the first run, with an empty cache, and the median of the next five."""
    with tempfile.TemporaryDirectory() as cache:
        runs = [python_process("-m", "jaxstop", argument, cache=cache).seconds for _ in range(6)]
    return Timing(runs[0], sorted(runs[1:])[2])


def ratio(speed_up: float) -> str:
    return f"{speed_up:.3g}× faster" if speed_up >= 1 else f"{1 / speed_up:.2f}× its time"


def table(rows: list[Comparison], commands: dict[str, Timing]) -> str:
    lines = [
        "| work | peer | jaxstop, s | peer, s | measured | goal | | compiling: jaxstop, peer, s |",
        "|---|---|--:|--:|--:|--:|---|--:|",
    ]
    for row in rows:
        cells = [row.work, row.peer, f"{row.ours.warm_s:.3g}", f"{row.theirs.warm_s:.3g}"]
        cells += [ratio(row.speed_up), ratio(row.goal), verdict(row.speed_up >= row.goal)]
        lines.append(f"| {' | '.join(cells)} | {compiling(row.ours)}, {compiling(row.theirs)} |")
    for argument, timing in commands.items():
        goal = f"under {COMMANDS[argument]:g} s | {verdict(timing.warm_s < COMMANDS[argument])}"
        measured = f"`jaxstop {argument}`, whole process | | {timing.warm_s:.2f}"
        lines.append(f"| {measured} | | | {goal} | {compiling(timing)} |")
    notes = [f"\n{row.note}" for row in rows if row.note]
    return "\n".join([f"{machine()}.\n", *lines, *notes])


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def compiling(timing: Timing) -> str:
    return f"{max(timing.first_s - timing.warm_s, 0):.1f}"


def plot(rows: list[Comparison]) -> Figure:
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    axes.barh(places, [row.speed_up - 1 for row in rows], 0.55, left=1, color="C0")
    axes.plot([row.goal for row in rows], places, "|", color="C1", ms=20, mew=2.5, label="goal")
    for place, row in enumerate(rows):
        axes.text(1.12 * max(row.speed_up, row.goal, 1), place, ratio(row.speed_up), va="center")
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
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds faces/; else download")
    parser.add_argument("--c-peer", type=Path, metavar="FILE.c", help="the rollouts in C")
    args = parser.parse_args()
    # The commands' processes share a GPU with this one.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    print("Timing the commands, the rollouts, Figure 2 and the faces…", file=sys.stderr)
    commands = {argument: command_timing(argument) for argument in COMMANDS}
    rows = [*rollouts.compare(args.c_peer), *gradient_ascent.compare()]
    rows += face_search.compare(args.data)
    publish("speed", table(rows, commands), plot(rows))


if __name__ == "__main__":
    main()

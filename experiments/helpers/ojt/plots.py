"""Figures 1 and 2 of "On the Job Training", and a figure for its theorems."""

import numpy as np
from helpers.ojt.theorems import QUESTIONS
from matplotlib.figure import Figure

from jaxstop import ojt

LABELS = {"ojt": "OJT", "active": "active", "always_ask": "always ask", "learned": "learned"}


def errors_by_round(histories: dict[int, dict[str, ojt.History]]) -> Figure:
    figure = Figure(figsize=(9, 6.2), layout="constrained")
    (short, long), (opening, missed) = figure.subplots(2, 2)
    for index, (name, label) in enumerate(LABELS.items()):
        colour = f"C{index}"
        for axes, queries in ((short, 50), (long, 100)):
            history, rounds = histories[queries][name], np.arange(1, queries + 1)
            axes.plot(rounds, 100 * history.cumulative_error.mean(0)[:queries], colour, label=label)
            axes.plot(rounds, 100 * history.overall_error.mean(0)[:queries], colour, linestyle=":")
            axes.set_title(
                f"Figure 1: {queries} queries (dotted: overall error)", fontsize="medium"
            )
        history, rounds = histories[100][name], np.arange(1, QUESTIONS + 1)
        opening.plot(rounds, 100 * history.cumulative_error.mean(0)[:QUESTIONS], colour)
        missed.plot(rounds, 100 * history.wrong.mean(0)[:QUESTIONS], colour)
    for axes in figure.axes:
        axes.set(xlabel="query", ylabel="cumulative error, %", ylim=(-1, 55))
    opening.set_title("Figure 2: the first 20 of 100 queries", fontsize="medium")
    missed.set_title("Figure 2: each of those queries", fontsize="medium")
    missed.set(ylabel="runs that miss it, %")
    for axes in (opening, missed):
        axes.set_xticks([1, 5, 10, 15, 20])
    short.legend(frameon=False, ncols=2)
    return figure


def theorems(first: dict, second: dict) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    agents = {
        "ojt_without_intervention": ("OJT, no intervention", "C7"),
        "ojt": ("OJT", "C0"),
        "learned": ("learned", "C3"),
    }
    for index, (name, (label, colour)) in enumerate(agents.items()):
        mean, error = np.array([gains[name] for gains in first.values()]).T
        left.bar(
            np.arange(3) + (index - 1) / 4, mean, 0.25, yerr=2 * error, label=label, color=colour
        )
    left.axhline(0, color="black", linewidth=0.6)
    left.set_xticks(range(3), ["like the pool", "from elsewhere", "drifting"])
    left.set(title="Theorem 4.1", xlabel="queries", ylabel="points gained on active learning")
    left.set_ylim(top=1.35 * left.get_ylim()[1])
    left.legend(frameon=False, fontsize="small", loc="upper left")

    queries, (mean, error) = np.array(list(second), int), np.array(list(second.values())).T
    right.errorbar(queries, mean, 2 * error, marker="o", label="OJT")
    right.plot(queries, 100 * QUESTIONS / queries, "k:", label="the bound, $k_Q/k_q$")
    right.set(title="Theorem 4.2", xscale="log", xlabel="queries", ylim=(-2, 30))
    right.set(ylabel="points gained by intervention")
    right.set_xticks(queries, queries)
    right.minorticks_off()
    right.axhline(0, color="black", linewidth=0.6)
    right.legend(frameon=False)
    return figure

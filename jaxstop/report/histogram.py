"""Draw the histogram of random policies' scores, against which a trained one is judged.

The counts come from a sweep's random baseline.
"""

from collections.abc import Mapping

from matplotlib.figure import Figure


def score_histogram(
    counts: Mapping[float, int],
    bin_width: float,
    marks: Mapping[str, float],
    score: str,
    title: str,
) -> Figure:
    """Plot how many policies fell in each bin of a score, with a line at each of `marks`.

    `counts` is keyed by each bin's left edge. Counts are on a log scale, since the tail is what
    matters.
    """
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.bar(list(counts), list(counts.values()), bin_width, align="edge", log=True, color="0.7")
    for index, (label, value) in enumerate(marks.items()):
        axes.axvline(value, color=f"C{index}", label=f"{label}: {value:#.4g}")
    axes.set(xlabel=score, ylabel="policies", title=title)
    axes.xaxis.label.set_parse_math(False)
    axes.set_ylim(bottom=0.5)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(marks), frameon=False)
    return figure

"""Draw the held-out photographs on which the pruned and the stock cascade differ most.

`prune` saves this as its `picture`.
"""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from jaxstop.opencv.pruning.evidence import Comparison, Pruned

_COLUMNS, _MOST = 4, 12
_COLOURS = {"kept": "#00c8ff", "lost": "#ff3b30", "new": "#ffd60a"}


def picture_of(result: Pruned, comparisons: Sequence[Comparison]) -> Figure:
    """Draw up to 12 photographs, with their kept, lost and new boxes in three colours."""
    shown = sorted(comparisons, key=lambda x: (-len(x.lost) - len(x.new), -len(x.kept)))[:_MOST]
    rows = -(-len(shown) // _COLUMNS)
    figure = Figure((12, 1 + 2.6 * rows), layout="constrained")
    for index, each in enumerate(shown, 1):
        axes, pixels = figure.add_subplot(rows, _COLUMNS, index), each.photo.pixels()
        small = each.photo.pixels(min(600 / max(pixels.shape), 1))
        axes.imshow(small, "gray", vmin=0, vmax=255, extent=(0, pixels.shape[1], len(pixels), 0))
        axes.set_title(ascii(each.photo.name).strip("'")[-36:], fontsize=9, parse_math=False)
        axes.set_axis_off()
        for fate, colour in _COLOURS.items():
            for left, top, width, height in getattr(each, fate):
                axes.add_patch(Rectangle((left, top), width, height, fill=False, color=colour))
    figure.suptitle(result.in_words().replace("\n ", ""), fontsize=10)
    key = [Patch(color=x, label=f"{fate}: {result.boxes[fate]}") for fate, x in _COLOURS.items()]
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False)
    return figure

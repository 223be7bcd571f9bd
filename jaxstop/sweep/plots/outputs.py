"""The user's choice of what a study writes besides its tables: plot formats and reports.

This is apart from `panels` so that it can be checked without loading Matplotlib.
"""

from pathlib import Path
from typing import NamedTuple

from jaxstop.errors import unknown

PLOT_FORMATS = ("png", "svg", "pdf")


class Outputs(NamedTuple):
    """The extra format of a study's plots, and whether its winners get HTML reports."""

    plots: str
    """The plots are in this format too, as well as PNG."""
    report: bool

    def checked(self) -> "Outputs":
        """Return these options, after refusing an unknown plot format."""
        if self.plots not in PLOT_FORMATS:
            raise unknown("`plots` cannot be", self.plots, PLOT_FORMATS)
        return self

    def plot_paths(self, folder: Path, name: str) -> list[Path]:
        """List the files that one plot is written to: PNG, and any other chosen format."""
        return [folder / f"{name}.{suffix}" for suffix in dict.fromkeys(["png", self.plots])]

"""The user's choice of what a study writes besides its tables: plot formats and reports.

This is apart from `panels` so that it can be checked without loading Matplotlib.
"""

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

    @property
    def plot_formats(self) -> list[str]:
        """The formats that each plot is written in: PNG, and any other that was chosen."""
        return list(dict.fromkeys(["png", self.plots]))

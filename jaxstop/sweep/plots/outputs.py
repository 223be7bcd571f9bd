"""What a study writes besides its tables."""

from pathlib import Path
from typing import NamedTuple

from jaxstop.errors import unknown

_PLOT_FORMATS = ("png", "svg", "pdf")


class Outputs(NamedTuple):
    plots: str
    """The plots are in this format too, as well as PNG."""
    report: bool

    def checked(self) -> "Outputs":
        if self.plots not in _PLOT_FORMATS:
            raise unknown("`plots` cannot be", self.plots, _PLOT_FORMATS)
        return self

    def plot_paths(self, folder: Path, name: str) -> list[Path]:
        return [folder / f"{name}.{suffix}" for suffix in dict.fromkeys(["png", self.plots])]

"""Write a matplotlib figure to a file, with no display.

A caller can check the path first, so that a wrong name fails before any long work.
"""

import io
from pathlib import Path

from matplotlib.figure import Figure

from jaxstop.errors import InputError
from jaxstop.storage.files import PathLike, check_writable, write_atomically

_FORMATS = (".png", ".svg", ".pdf")


def check_figure_path(path: PathLike) -> None:
    """Raise an `InputError` unless this is a .png, .svg or .pdf file that can be written."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: end the name with one of {', '.join(_FORMATS)}.")
    check_writable(path)


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write a figure atomically, in the format that the path's suffix names."""
    check_figure_path(path)
    write_atomically(path, encode_figure(figure, Path(path).suffix[1:]))


def encode_figure(figure: Figure, suffix: str) -> bytes:
    """Return the content of a figure's file, in a format such as "png"."""
    figure.savefig(content := io.BytesIO(), format=suffix, dpi=130)
    return content.getvalue()

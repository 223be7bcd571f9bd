"""Writing a matplotlib figure to a file, with no display."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from jaxstop.errors import InputError
from jaxstop.storage.files import PathLike, check_writable, write_atomically

_FORMATS = (".png", ".svg", ".pdf")


def check_figure_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: end the name with one of {', '.join(_FORMATS)}.")
    check_writable(path)


def save_figure(figure: Figure, path: PathLike) -> None:
    check_figure_path(path)
    content = io.BytesIO()
    figure.savefig(content, format=Path(path).suffix[1:], dpi=130)
    write_atomically(path, content.getvalue())

"""Drawing a study's plots in a second process, while this one compiles, trains and tests.

Importing Matplotlib and drawing take longer than a small sweep's training, and threads would share
one interpreter. The second process only returns the files' content, so it writes nothing itself.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxstop._util.cores import cores
from jaxstop.storage.files import write_atomically
from jaxstop.sweep.plots.outputs import Outputs
from jaxstop.sweep.plots.views import SearchView, SweepView


class Drawer:
    """A drawer of one study's plots. Make it early, so that its imports are done in time.

    It draws in this process if there is one core, or if Matplotlib is loaded here already, perhaps
    with a style of the user's. A process that will draw nothing does not ask it to start `ahead`.
    """

    def __init__(self, outputs: Outputs, *, ahead: bool) -> None:
        self._outputs, self._process = outputs, None
        if ahead and cores() > 1 and "matplotlib" not in sys.modules:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is not for it: a stopped search has plots too
            )

    def close(self) -> None:
        """End the second process."""
        if (process := self._process) is not None:
            process.kill()
            with suppress(OSError), process:
                self._process = None

    @contextmanager
    def drawing(self, view: SweepView | SearchView, folder: Path) -> Iterator[None]:
        """Draw the plots while the body of this context runs, and then write them to the folder."""
        process = self._process
        if process is not None and process.stdin is not None:
            with suppress(OSError):
                pickle.dump((view, self._outputs), process.stdin)
                process.stdin.flush()
        yield
        drawn = process.communicate()[0] if process is not None else b""
        # If that process failed, drawing here gives the plots or shows why it did.
        has_drawn = process is not None and process.returncode == 0
        files = pickle.loads(drawn) if has_drawn else _files(view, self._outputs)
        for name, content in files.items():
            write_atomically(folder / name, content)


def _files(view: SweepView | SearchView, outputs: Outputs) -> dict[str, bytes]:
    """Draw a study's plots, and return the content of each file by its name."""
    from jaxstop.report.figures import encode_figure
    from jaxstop.sweep.plots import grids, panels, searches

    with panels.in_style():
        figures = grids.figures(view) if isinstance(view, SweepView) else searches.figures(view)
        return {
            f"{name}.{suffix}": encode_figure(figure, suffix)
            for name, figure in figures.items()
            for suffix in outputs.plot_formats
        }


def _serve() -> None:
    """Load Matplotlib, wait for a view on the standard input, and answer with its files."""
    from jaxstop.sweep.plots import panels

    panels.blank_panels(1, 1, [""])[0].savefig(os.devnull, format="png")  # which loads the fonts
    pickle.dump(_files(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # tidying up would take a tenth of a second

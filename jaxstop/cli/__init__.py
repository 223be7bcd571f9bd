"""The `jaxstop` command, with a file for each subcommand.

A subcommand parses its flags, calls the library and prints. It imports the library only when it
runs, so that `--help` loads no JAX.
"""

import atexit
import gc
import logging
import os
import sys
from typing import Annotated

import typer

from jaxstop.cli.baseline import baseline
from jaxstop.cli.cache import cache_compilations
from jaxstop.cli.cascade import cascade
from jaxstop.cli.devices import devices
from jaxstop.cli.evaluate import evaluate
from jaxstop.cli.export import export
from jaxstop.cli.failures import failures_in_words
from jaxstop.cli.fit import fit
from jaxstop.cli.flag_names import note_handler, speak_for
from jaxstop.cli.label import label
from jaxstop.cli.plot import plot
from jaxstop.cli.prune import prune
from jaxstop.cli.sweep import sweep
from jaxstop.cli.traces import traces
from jaxstop.cli.tune import tune

app = typer.Typer(
    help="Learn when a staged computation should stop thinking and answer.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_COMMANDS = (
    baseline,
    traces,
    fit,
    evaluate,
    export,
    prune,
    cascade,
    sweep,
    tune,
    plot,
    label,
    devices,
)
for command in _COMMANDS:
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    """Print the installed version and exit, if --version was given."""
    if is_asked:
        from importlib.metadata import version

        print(f"jaxstop {version('jaxstop')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Take the options that come before a command."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command, with these arguments or else those of the process. It ends by exiting."""
    logging.getLogger("jaxstop").handlers = [note_handler()]
    logging.getLogger("jaxstop").setLevel(logging.INFO)
    cache_compilations()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes 75% of a GPU
    if arguments is None:
        arguments = sys.argv[1:]
        # JAX makes many lasting objects. Searching them for garbage would cost most of a second.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    speak_for(next(iter(arguments), ""), typer.main.get_group(app).commands)
    with failures_in_words():
        app(arguments, prog_name="jaxstop", obj=arguments)  # a report quotes them

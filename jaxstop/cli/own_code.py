"""The flag --import, which makes a user's own families known to a command."""

from pathlib import Path
from typing import Annotated

import typer

ImportOption = Annotated[
    list[str] | None,
    typer.Option(
        "--import", metavar="MODULE", help="Run this first, to define a family of your own."
    ),
]


def run_imports(modules: list[str] | None) -> None:
    """Import the user's modules, by name or from the current folder, to define their families."""
    from jaxstop._util.importing import Importer

    for module in modules or ():
        Importer(Path()).module(module)

"""`jaxstop plot`: draw a figure from a finished study."""

from pathlib import Path
from typing import Annotated

import typer

from jaxstop.cli.console import JsonFlag, print_json
from jaxstop.errors import InputError

_X = "A setting; episodes or steps for curves; or time for the frontier."


def plot(
    folder: Annotated[Path, typer.Argument(help="The folder of a sweep or a search.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .png, .svg or .pdf.")],
    x: Annotated[str | None, typer.Option("--x", metavar="SETTING", help=_X)] = None,
    y: Annotated[str, typer.Option("--y", help="objective, reward or time.")] = "objective",
    by: Annotated[
        str | None, typer.Option(metavar="SETTING", help="Draw a line for each of its values.")
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="SETTING=VALUE", help="Hold a setting. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Plot a study's best configurations, by default against the setting that mattered most."""
    from jaxstop.report.figures import check_figure_path, save_figure
    from jaxstop.sweep.plots.panels import in_style

    check_figure_path(out)
    for pair in (pair for pair in where or () if "=" not in pair):
        raise InputError(f"--where {pair!r}: give a setting and its value, as in price=0.01.")

    from jaxstop.sweep.saved.study import load_study

    held = {name.strip(): value.strip() for name, value in (z.split("=", 1) for z in where or ())}
    with in_style():
        save_figure(load_study(folder).plot(x, by, y=y, where=held), out)
    print_json({"out": str(out)}) if as_json else print(f"The plot is in {out}.")

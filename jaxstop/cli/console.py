"""What every command shares: the flags --json and --seed, and printing JSON or a table."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
SeedOption = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The random seed.")]


def print_json(result: Mapping[str, Any]) -> None:
    """Print one JSON object. NaN is refused, as other programs could not parse it."""
    print(json.dumps(result, allow_nan=False))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns, with labels on the left and figures on the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for label, *cells in (header, *rows):
        figures = (cell.rjust(width + 3) for cell, width in zip(cells, widths[1:], strict=True))
        print(f"  {label.ljust(widths[0])}{''.join(figures)}".rstrip())

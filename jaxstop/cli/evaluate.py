"""`jaxstop evaluate`"""

from pathlib import Path
from typing import Annotated

import typer

from jaxstop.cli.console import JsonFlag, print_json, print_table
from jaxstop.cli.table_flags import ColumnOption, CumulativeFlag, column_names


def evaluate(
    policy: Annotated[Path, typer.Argument(help="A policy file from `jaxstop fit`.")],
    traces: Annotated[Path, typer.Argument(help="A trace table with the policy's features.")],
    columns: ColumnOption = None,
    cumulative_cost: CumulativeFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Replay a policy on logged traces, and print its exact means."""
    from jaxstop import runtime
    from jaxstop.io.trace_table import read_traces
    from jaxstop.report.words import figure

    fitted = runtime.load_policy(policy)
    table = read_traces(
        traces, fitted.features, columns=column_names(columns), cumulative_cost=cumulative_cost
    )
    result = runtime.evaluate(fitted, table)
    if as_json:
        print_json(result._asdict())
    else:
        label = f"mean of {len(table.lengths):,} instances"
        print_table(["", *result._fields], [[label, *map(figure, result)]])

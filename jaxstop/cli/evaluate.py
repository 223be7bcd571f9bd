"""`jaxstop evaluate`"""

from pathlib import Path
from typing import Annotated

import typer

from jaxstop.cli.console import JsonFlag, print_json, print_table
from jaxstop.cli.own_code import ImportOption, run_imports
from jaxstop.cli.table_flags import (
    ColumnOption,
    CostOption,
    CumulativeFlag,
    EncodingOption,
    NaturalEndsFlag,
    StageOption,
    WideFlag,
    column_names,
)


def evaluate(
    policy: Annotated[Path, typer.Argument(help="A policy file from `jaxstop fit`.")],
    traces: Annotated[Path, typer.Argument(help="A trace table with the policy's features.")],
    columns: ColumnOption = None,
    cumulative_cost: CumulativeFlag = False,
    natural_ends: NaturalEndsFlag = False,
    wide: WideFlag = False,
    stages: StageOption = None,
    costs: CostOption = None,
    encoding: EncodingOption = None,
    modules: ImportOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Replay a policy on a log: its exact means, and whether anything has moved since the fit."""
    from jaxstop import runtime
    from jaxstop.io.trace_table import read_traces
    from jaxstop.report.words import figure

    run_imports(modules)
    fitted = runtime.load_policy(policy)
    table = read_traces(
        traces,
        fitted.features,
        columns=column_names(columns),
        cumulative_cost=cumulative_cost,
        wide=wide,
        stages=stages or None,
        costs=costs or None,
        encoding=encoding,
    )
    result = runtime.evaluate(fitted, table)
    checks = runtime.check_drift(fitted, table, natural_ends=natural_ends)
    moved = [check.name for check in checks if check.moved]
    if as_json:
        drift = [{**check._asdict(), "moved": check.moved} for check in checks]
        print_json({**result._asdict(), "moved": bool(moved) if checks else None, "checks": drift})
        return
    label = f"mean of {len(table.lengths):,} instances"
    print_table(["", *result._fields], [[label, *map(figure, result)]])
    if not checks:
        print("\nThe policy file holds no evidence to compare this with.")
        return
    print()
    print_table(
        ["", "here", "expected from", "to", ""],
        [[check.name, *map(figure, check[2:]), "MOVED" * check.moved] for check in checks],
    )
    if moved:
        print(f"\nOutside what the fit promised: {'; '.join(moved)}. Consider fitting again.")
    else:
        print("\nNothing has moved outside what the fit promised.")

"""`jaxstop tune`: search a spec's settings with Optuna and successive halving."""

from pathlib import Path
from typing import Annotated

import typer

from jaxstop._util.progress import progress_bar
from jaxstop.cli.backend import Engine, EngineOption, MemoryOption
from jaxstop.cli.console import JsonFlag, SeedOption, print_json
from jaxstop.cli.sweep import (
    ALL_DIVERGED,
    PlotFormat,
    PlotsOption,
    ReportFlag,
    SpecArgument,
    print_winner,
)
from jaxstop.cli.table_flags import EncodingOption


def tune(
    spec: SpecArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the study.")],
    plots: PlotsOption = PlotFormat.png,
    report: ReportFlag = False,
    memory: MemoryOption = None,
    engine: EngineOption = Engine.auto,
    seed: SeedOption = 0,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Search a spec's settings with Optuna, a batch at a time. Run it again to resume."""
    from jaxstop.sweep.spec.toml_file import read_document

    read_document(spec, encoding)  # its faults should not wait for JAX

    from jaxstop.sweep.search.tuning import tune as search

    with progress_bar("Tuning") as progress:
        result = search(
            spec,
            out,
            seed=seed,
            memory=memory,
            progress=progress,
            engine=engine.value,
            plots=plots.value,
            report=report,
            encoding=encoding,
        )
    if as_json:
        print_json(result)
        return
    print("{trials:,} trials, of which {resumed:,} were done already.".format(**result))
    if result["best"]:
        print_winner(f"trial {result['best']['trial']}", result["best"])
    else:
        print(ALL_DIVERGED)
    print(f"\nThe study is in {out / 'study.db'}.")

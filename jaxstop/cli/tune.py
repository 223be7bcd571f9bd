"""`jaxstop tune`: search a spec's ranges and lists for the best settings."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxstop._util.progress import progress_bar
from jaxstop.cli.backend import Engine, EngineOption, HostsOption, MemoryOption, join_hosts
from jaxstop.cli.console import JsonFlag, SeedOption, print_json
from jaxstop.cli.sweep import (
    ALL_DIVERGED,
    PlotFormat,
    PlotsOption,
    ReportFlag,
    SpecArgument,
    print_winner,
    setting_in_words,
)
from jaxstop.cli.table_flags import EncodingOption

_MATTERS = 0.05  # of the variance


def tune(
    spec: SpecArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the study.")],
    time: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Train for at most this long.")
    ] = None,
    plots: PlotsOption = PlotFormat.png,
    report: ReportFlag = False,
    memory: MemoryOption = None,
    hosts: HostsOption = None,
    engine: EngineOption = Engine.auto,
    seed: SeedOption = 0,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Search a spec's settings. Ctrl-C leaves the best so far, and running it again resumes."""
    from jaxstop.sweep.spec.toml_file import read_document

    read_document(spec, encoding)  # its faults should not wait for JAX or for other hosts
    speaks = join_hosts(hosts)

    from jaxstop.sweep.search.tuning import tune as search

    def show(result: dict[str, Any]) -> None:
        if speaks:
            print_json(result) if as_json else _print_search(result, out)

    try:
        with progress_bar("Tuning", quiet=not speaks) as progress:
            result = search(
                spec,
                out,
                seed=seed,
                time=time,
                memory=memory,
                progress=progress,
                engine=engine.value,
                plots=plots.value,
                report=report,
                encoding=encoding,
            )
    except KeyboardInterrupt as interruption:
        if hasattr(interruption, "result"):
            show(interruption.result)
        raise
    show(result)


def _print_search(result: dict[str, Any], out: Path) -> None:
    """Print a search's winner, how far it can be trusted, and which settings mattered."""
    print("{trials:,} trials, of which {resumed:,} were done already.".format(**result))
    if not (best := result["best"]):
        print(ALL_DIVERGED if result["trials"] else "It was stopped before any trial had a score.")
        return
    print_winner(f"trial {best['trial']}", best)
    if (retrained := best["retrained"]) and retrained["diverged"]:
        print("  On new seeds, {diverged} runs of {seeds} diverged.".format(**retrained))
    for key, end in best["edges"].items():
        print(f"  {key} is at the {end} end of what was searched. Try going further.")
    if mattered := [f"{key} {x:.0%}" for key, x in result["importance"].items() if x >= _MATTERS]:
        print(f"\nWhat mattered, as shares of the variance in rank: {', '.join(mattered)}.")
    if tied := [each for each in result["runners_up"] if each["tied"]]:
        print("\nRunners-up that were not clearly worse, on new seeds and instances:")
        for each in tied:
            settings = ", ".join(setting_in_words(*item) for item in each["settings"].items())
            print(f"  trial {each['trial']}: {settings}")
    elif result["runners_up"]:
        print(f"\nOn new seeds and instances it beat all {len(result['runners_up'])} runners-up.")
    print(f"\nThe results are in {out}.")

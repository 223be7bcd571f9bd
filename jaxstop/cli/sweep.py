"""`jaxstop sweep`: train every combination of a spec's settings."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxstop._util.progress import duration, progress_bar
from jaxstop.cli.backend import Engine, EngineOption, HostsOption, MemoryOption, join_hosts
from jaxstop.cli.cascade import print_detectors
from jaxstop.cli.console import JsonFlag, SeedOption, print_json, print_table
from jaxstop.cli.table_flags import EncodingOption

ALL_DIVERGED = "Every run diverged. Try a lower learning rate, or an overhead above 0."

SpecArgument = Annotated[Path, typer.Argument(help="A TOML file that describes the study.")]
ReportFlag = Annotated[bool, typer.Option("--report", help="Write an HTML report of each winner.")]


class PlotFormat(StrEnum):
    """The values of --plots."""

    png = "png"
    svg = "svg"
    pdf = "pdf"


PlotsOption = Annotated[PlotFormat, typer.Option(help="Write the plots in this format too.")]


def sweep(
    spec: SpecArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the results.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the spec, and say how long it will take.")
    ] = False,
    plots: PlotsOption = PlotFormat.png,
    report: ReportFlag = False,
    memory: MemoryOption = None,
    hosts: HostsOption = None,
    engine: EngineOption = Engine.auto,
    seed: SeedOption = 0,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train every combination of a spec's settings. Run it again to resume, or to grow it."""
    from jaxstop.sweep.spec.toml_file import read_document

    read_document(spec, encoding)  # its faults should not wait for JAX or for other hosts
    speaks = join_hosts(hosts)

    from jaxstop.sweep.run import run_sweep

    with progress_bar("Sweeping", quiet=not speaks) as progress:
        result = run_sweep(
            spec,
            out,
            seed=seed,
            memory=memory,
            dry_run=dry_run,
            progress=progress,
            engine=engine.value,
            plots=plots.value,
            report=report,
            encoding=encoding,
        )
    if not speaks:
        return
    if as_json:
        print_json(result)
    elif dry_run:
        print("{runs:,} runs in {compilations:,} compilation(s).".format(**result))
        print(f"Training them will take about {duration(result['seconds'])}.")
    else:
        print(
            "{runs:,} runs: {resumed:,} were done already, and {diverged:,} diverged.".format(
                **result
            )
        )
        for best in result["best"]:
            print_winner(f"run {best['run']}", best)
        if not result["best"]:
            print(ALL_DIVERGED)
        print(f"\nThe results are in {out}.")


def setting_in_words(key: str, value: Any) -> str:
    """Write a setting as in a spec, with a float cut to six digits."""
    return f"{key} = {f'{value:.6g}' if isinstance(value, float) else value}"


def print_winner(name: str, best: dict[str, Any]) -> None:
    """Print the settings of a study's best run, its score, and its test on new instances."""
    from jaxstop.report.numbers import figure

    print(
        f"\nBest: {name}, saved as {best['file']}"
        + (f" and {best['report']}" if "report" in best else "")
    )
    for key, value in best["settings"].items():
        print(f"  {setting_in_words(key, value)}")
    how = f" after {best['steps']:,} steps, as a mean over its seeds" if "steps" in best else ""
    print(f"  It scored {figure(best['objective'])}{how}.")
    for label, figures, key in [
        (
            "Over the seeds, leaving out the noise of the instances that they share",
            best.get("over_seeds"),
            "mean",
        ),
        ("Tested again on new instances", best["test"], "objective"),
        ("All its seeds, tested there", best.get("tested_over_seeds"), "mean"),
        ("Its settings, trained on new seeds and tested there", best.get("retrained"), "mean"),
    ]:
        if figures and figures["low"] is not None:
            low, high = figure(figures["low"]), figure(figures["high"])
            print(f"  {label}: {figure(figures[key])} (95%: {low} to {high}).")
    if "detector" in best:
        print_detectors(best)
    if "variants" in best:
        print("  The best of each variant, on new instances and paired by seed:\n")
        header = ["", "mean", "behind the winner", "95%: from", "to", ""]
        print_table(header, [_variant_row(each, best) for each in best["variants"]])


def _variant_row(variant: dict[str, Any], best: dict[str, Any]) -> list[str]:
    """Write how a variant's best configuration compares with the winner."""
    from jaxstop.report.numbers import figure

    if variant["test"] is None:
        return [f"  {variant['variant']}", "", "", "", "", "every run diverged"]
    first = [f"  {variant['variant']}", figure(variant["test"]["mean"])]
    if variant["settings"] == best["settings"]:
        return [*first, "", "", "", "the winner"]
    verdict = "cannot be told apart" if variant["tied"] else "worse"
    return [*first, *(figure(variant[key]) for key in ("behind", "low", "high")), verdict]

"""`jaxstop evaluate`: replay a saved policy or detector, and check a policy for drift."""

from pathlib import Path
from typing import Annotated

import typer

from jaxstop.cli.cascade import print_detectors
from jaxstop.cli.console import JsonFlag, print_json, print_table
from jaxstop.cli.own_code import ImportOption, run_imports
from jaxstop.cli.table_flags import (
    ColumnOption,
    CostOption,
    CumulativeFlag,
    EncodingOption,
    IgnoreOption,
    NaturalEndsFlag,
    SecondCostOption,
    SegmentOption,
    StageOption,
    WideFlag,
    column_names,
)


def evaluate(
    policy: Annotated[Path, typer.Argument(help="A policy file, or a detector file.")],
    traces: Annotated[Path, typer.Argument(help="A trace table, a spec, or cached responses.")],
    segments: SegmentOption = None,
    second_cost: SecondCostOption = None,
    columns: ColumnOption = None,
    ignore: IgnoreOption = None,
    cumulative_cost: CumulativeFlag = False,
    natural_ends: NaturalEndsFlag = False,
    wide: WideFlag = False,
    stages: StageOption = None,
    costs: CostOption = None,
    encoding: EncodingOption = None,
    modules: ImportOption = None,
    episodes: Annotated[int, typer.Option(help="Instances to draw from a simulator.")] = 100_000,
    seed: Annotated[
        int | None, typer.Option(help="For a spec's instances. By default, its study's.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure a policy on a spec's problem, or on a log, where it is also checked for drift."""
    from jaxstop import runtime
    from jaxstop.cli.fit_summary import print_breakdown
    from jaxstop.io.trace_table import read_traces
    from jaxstop.opencv.cascade.detector_file import is_detector_file
    from jaxstop.report.numbers import figure
    from jaxstop.report.words import second_cost_in_words, unit
    from jaxstop.runtime.evidence import Evidence

    if is_detector_file(policy):
        _evaluate_detector(policy, traces, as_json)
        return
    run_imports(modules)
    if traces.suffix.lower() == ".toml":
        _evaluate_on_a_spec(policy, traces, episodes, seed, encoding, as_json)
        return
    fitted = runtime.load_policy(policy)
    table = read_traces(
        traces,
        fitted.columns,
        categories=[name for name in fitted.categories if name in fitted.columns],
        columns=column_names(columns),
        ignore=ignore or (),
        cumulative_cost=cumulative_cost,
        wide=wide,
        stages=stages or None,
        costs=costs or None,
        encoding=encoding,
        segments=segments or (),
        second_cost=second_cost,
    )
    result = runtime.evaluate(fitted, table)
    checks = runtime.check_drift(fitted, table, natural_ends=natural_ends)
    moved = [check.name for check in checks if check.moved]
    found: Evidence = {}
    if segments or second_cost or table.classes:
        from jaxstop.fitting.evidence.estimates import breakdown

        found = breakdown(fitted, table, natural_ends=natural_ends)
    if as_json:
        drift = [{**check._asdict(), "moved": check.moved} for check in checks]
        verdict = {"moved": bool(moved) if checks else None, "checks": drift}
        print_json({**result._asdict(), **found, **verdict})
        return
    label = f"mean of {len(table.lengths):,} instances"
    print_table(["", *result._fields], [[label, *map(figure, result)]])
    if second_cost:
        print(f"\n{second_cost_in_words(found['second_cost'], unit(fitted, 'second_cost'))}")
    print_breakdown(fitted, found)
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


def _evaluate_on_a_spec(
    policy: Path, spec: Path, episodes: int, seed: int | None, encoding: str | None, as_json: bool
) -> None:
    """Print a policy's means on a spec's problem, with their intervals."""
    from jaxstop.report.numbers import figure
    from jaxstop.runtime import load_policy
    from jaxstop.sweep.evaluation import Instances, evaluate_on, own_seed

    instances = Instances.of(spec, seed or 0, encoding)  # first, as its module may have the family
    fitted = load_policy(policy)
    if seed is None and (seed := own_seed(fitted)):
        instances = Instances.of(spec, seed, encoding)
    result = evaluate_on(fitted, instances, episodes, seed or 0, "auto")
    if as_json:
        print_json({**result._asdict(), "intervals": result.intervals})
        return
    lows, highs = zip(*(x or (None, None) for x in result.intervals.values()), strict=True)
    rows = {"mean": result, "95%: from": lows, "to": highs}
    print_table(["", *result._fields], [[name, *map(figure, row)] for name, row in rows.items()])


def _evaluate_detector(detector: Path, responses: Path, as_json: bool) -> None:
    """Print how a learned detector, and OpenCV's own thresholds, do on labelled images.

    `responses` is the file of the cascade's cached stage sums for those images.
    """
    from jaxstop.opencv.cascade.detector_file import load_detector
    from jaxstop.opencv.cascade.responses import load_responses

    figures = load_detector(detector).beside_stock(load_responses(responses))
    (print_json if as_json else print_detectors)(figures)

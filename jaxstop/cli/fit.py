"""`jaxstop fit`: learn a policy from a trace table, and save it with its evidence."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from jaxstop._util.progress import progress_bar
from jaxstop.cli.console import JsonFlag, SeedOption, print_json
from jaxstop.cli.flag_names import with_flags
from jaxstop.cli.own_code import ImportOption, run_imports
from jaxstop.cli.table_flags import (
    ColumnOption,
    CostOption,
    CumulativeFlag,
    EncodingOption,
    FeatureOption,
    IgnoreOption,
    NaturalEndsFlag,
    SecondCostOption,
    SegmentOption,
    StageOption,
    WideFlag,
    column_names,
    limits_by_statistic,
)
from jaxstop.errors import InputError
from jaxstop.storage.files import check_writable, write_atomically


def fit(
    context: typer.Context,
    traces: Annotated[
        Path,
        typer.Argument(
            help="CSV, xlsx, Parquet or JSON Lines: instance, stage, cost, reward and features."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="POLICY.json", help="Where to write the policy.")],
    overhead: Annotated[
        float, typer.Option(metavar="T", help="Time that each instance takes besides its stages.")
    ] = 0.0,
    price: Annotated[
        float | None, typer.Option(metavar="P", help="Maximise E[reward] - P * E[cost].")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="C", help="Maximise E[reward] with E[cost] at most C.")
    ] = None,
    max_drop: Annotated[
        float | None,
        typer.Option(
            metavar="D", help="Minimise cost, and certify that E[reward] falls by at most D."
        ),
    ] = None,
    min_recall: Annotated[
        float | None,
        typer.Option(metavar="R", help="Minimise cost, and certify a recall of at least R."),
    ] = None,
    min_precision: Annotated[
        float | None,
        typer.Option(metavar="P", help="Minimise cost, and certify a precision of at least P."),
    ] = None,
    positive: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="The class that those are of.  [default: 1 or true]"),
    ] = None,
    confidence: Annotated[
        float | None, typer.Option(help="The chance that the certificate holds.  [default: 0.9]")
    ] = None,
    reward_range: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="What the certificate assumes.  [default: 0 1]"),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a report.")
    ] = None,
    route: Annotated[
        bool, typer.Option("--route", help="Also choose which stages to run, and whose answer.")
    ] = False,
    before: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="With --route, a feature known before any stage."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="STAGE", help="With --route, what to match.  [default: the best]"),
    ] = None,
    history: Annotated[
        bool, typer.Option("--history", help="Also try a family that reads the earlier stages.")
    ] = False,
    categories: Annotated[
        list[str] | None,
        typer.Option("--category", metavar="NAME", help="A feature of labels, which may be text."),
    ] = None,
    segments: SegmentOption = None,
    second_cost: SecondCostOption = None,
    limits: Annotated[
        list[str] | None,
        typer.Option("--limit", metavar="p95=X", help="On the second cost's mean or a percentile."),
    ] = None,
    round_trips: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="For a vote, the most waves to ask for.")
    ] = None,
    cost_unit: Annotated[str, typer.Option(metavar="UNIT", help="Such as tokens.")] = "",
    second_cost_unit: Annotated[str, typer.Option(metavar="UNIT", help="Such as ms.")] = "",
    columns: ColumnOption = None,
    features: FeatureOption = None,
    ignore: IgnoreOption = None,
    cumulative_cost: CumulativeFlag = False,
    natural_ends: NaturalEndsFlag = False,
    wide: WideFlag = False,
    stages: StageOption = None,
    costs: CostOption = None,
    encoding: EncodingOption = None,
    families: Annotated[
        list[str] | None,
        typer.Option(
            "--family",
            metavar="NAME",
            help="fixed, threshold, per-stage, logistic, mlp, value or your own. May be repeated.",
        ),
    ] = None,
    folds: Annotated[int, typer.Option(min=2, help="Cross-validation folds, by group.")] = 5,
    seed: SeedOption = 0,
    modules: ImportOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn a stopping policy from logged traces.

    With no other goal it maximises the rate, E[reward] / (overhead + E[cost]). --max-drop,
    --min-recall and --min-precision may be given together.
    """
    from jaxstop.fitting.goals import make_goal
    from jaxstop.fitting.modes import ModeOptions

    # Mistakes in the flags are found before a large table is read.
    goal = make_goal(
        price=price,
        budget=budget,
        max_drop=max_drop,
        min_recall=min_recall,
        min_precision=min_precision,
        positive=positive,
        confidence=confidence,
        reward_range=reward_range,
        overhead=overhead,
        limits=limits_by_statistic(limits),
    )
    options = ModeOptions(
        families, history, route, before or (), against, round_trips, natural_ends
    )
    run_imports(modules)
    options.check()
    check_writable(out, traces)
    if report is not None:
        check_writable(report, traces, out)
        if os.path.realpath(report) == os.path.realpath(out):
            raise InputError(f"{report} is also --out. Give the report a name of its own.")

    from jaxstop.io.trace_table import read_traces

    table = read_traces(
        traces,
        features,
        columns=column_names(columns),
        ignore=ignore or (),
        cumulative_cost=cumulative_cost,
        wide=wide,
        stages=stages or None,
        costs=costs or None,
        encoding=encoding,
        segments=segments or (),
        second_cost=second_cost,
        categories=categories or (),
    )

    from jaxstop.cli.fit_summary import print_summary
    from jaxstop.fitting.fit import fit as fit_policy
    from jaxstop.runtime import save_policy

    with progress_bar("Fitting") as progress:
        fitted = fit_policy(
            table,
            goal=goal.as_dict(),
            **options._asdict(),
            cost_unit=cost_unit,
            second_cost_unit=second_cost_unit,
            folds=folds,
            seed=seed,
            progress=progress,
        )
    warnings = list(map(with_flags, fitted.evidence["warnings"]))
    fitted = replace(fitted, evidence={**fitted.evidence, "warnings": warnings})
    if report is not None:
        from jaxstop.report.page import render_report

        write_atomically(report, render_report(fitted, shlex.join(["jaxstop", *context.obj])))
    save_policy(fitted, out)

    if as_json:
        about = {"goal": fitted.goal, "features": fitted.features, "out": str(out)}
        print_json({**fitted.evidence, **about})
    else:
        print_summary(fitted)
        print(f"\nWrote {out}{f' and {report}' if report else ''}.")

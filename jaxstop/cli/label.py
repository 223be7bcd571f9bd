"""`jaxstop label`: label a table from a few answers, by on-the-job training."""

from pathlib import Path
from typing import Annotated

import typer

from jaxstop.cli.console import JsonFlag, SeedOption, print_json
from jaxstop.cli.table_flags import EncodingOption, FeatureOption, IgnoreOption
from jaxstop.errors import InputError

MOST_QUESTIONS = 2000


def label(
    data: Annotated[Path, typer.Argument(help="CSV, xlsx, Parquet, Arrow or JSON, with a header.")],
    budget: Annotated[
        int, typer.Option(min=1, max=MOST_QUESTIONS, metavar="N", help="The most questions.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE.csv", help="Where to write the labelled rows.")
    ],
    answers: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="A trial: this column answers in your place."),
    ] = None,
    fix: Annotated[
        list[str] | None,
        typer.Option(metavar="ROW=LABEL", help="Correct an answer, or label any row. Repeat it."),
    ] = None,
    features: FeatureOption = None,
    ignore: IgnoreOption = None,
    seed: SeedOption = 0,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Label a table: answer a few questions, and an agent does the other rows.

    Answers are saved beside the output as they are typed, and the same command resumes.
    """
    from jaxstop.ojt.labelling import table
    from jaxstop.ojt.labelling.interview import printable

    if answers is not None and fix:
        raise InputError("--fix corrects typed answers, and a trial has none. Leave one flag out.")
    unused = [*(ignore or ()), *([] if answers is None else [answers])]
    sheet, embedding = table.read_rows(data, out, features or (), unused, encoding)
    if answers is None:
        summary = table.label_with_person(sheet, embedding, budget, out, fix or (), seed)
    else:
        summary = table.label_with_column(sheet, embedding, budget, out, answers, seed)
    if as_json:
        print_json(summary._asdict())
        return
    if not summary.asked:
        print("\nNo label has been given, so no row is labelled.")
        return
    classes = printable(", ".join(summary.classes))
    print(
        f"\nWrote {out}: {summary.asked:,} asked and {summary.predicted:,} predicted ({classes})."
    )
    if summary.accuracy is not None:
        print(f"{summary.accuracy:.1%} of the predicted labels agree with {answers}.")
    if answers is None:
        more = "A larger --budget asks more" if summary.finished else "The same command resumes"
        print(
            f"Your answers are in {table.answers_path(out)}. {more}; --fix ROW=LABEL corrects one."
        )

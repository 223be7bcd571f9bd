"""`jaxstop cascade`"""

from pathlib import Path
from typing import Annotated

import typer

from jaxstop._progress import progress_bar
from jaxstop.cli.console import JsonFlag, print_json, print_table
from jaxstop.cli.table_flags import EncodingOption


def cascade(
    positives: Annotated[Path, typer.Option(metavar="P", help="A folder, a .mat or a .npy file.")],
    negatives: Annotated[Path, typer.Option(metavar="N", help="The same, for the other class.")],
    out: Annotated[Path, typer.Option(metavar="FILE.npz", help="The cache to write, or reuse.")],
    xml: Annotated[
        Path, typer.Option(metavar="FILE", help="A Haar cascade: a path, or one of OpenCV's own.")
    ] = Path("haarcascade_frontalface_alt.xml"),
    shift: Annotated[
        int,
        typer.Option(
            min=-10_000, max=10_000, help="Frame each scaled image this many of its pixels higher."
        ),
    ] = 0,
    skip_unreadable: Annotated[
        bool, typer.Option("--skip-unreadable", help="Leave out files that are not images.")
    ] = False,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Cache every stage's response of an OpenCV cascade on labelled images."""
    from jaxstop.cascade.detector import Detector
    from jaxstop.cascade.haar import load_cascade
    from jaxstop.cascade.responses import cascade_responses
    from jaxstop.report.words import figure

    with progress_bar("Running the stages") as progress:
        result = cascade_responses(
            load_cascade(xml, encoding=encoding),
            positives,
            negatives,
            cache=out,
            shift=shift,
            skip_unreadable=skip_unreadable,
            progress=progress,
        )
    stock = Detector.stock(result).judge(result)
    counts = {
        "positives": int(result.label.sum()),
        "negatives": int((result.label == 0).sum()),
        "low_contrast": int(result.low_contrast.sum()),
        "stages": len(result.cost),
    }
    if as_json:
        print_json({"cached": result.cached, **counts, "stock": stock._asdict(), "out": str(out)})
        return
    print(
        "{positives:,} positives and {negatives:,} negatives, {low_contrast:,} too flat for "
        "OpenCV to look at; {stages} stages.\n".format(**counts)
    )
    row = ["the XML's thresholds", *map(figure, (stock.tpr, stock.fpr, stock.stages))]
    print_table(["", "true positives, %", "false positives, %", "stages"], [row])
    print(f"\n{out} was up to date." if result.cached else f"\nWrote {out}.")

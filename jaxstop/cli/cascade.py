"""`jaxstop cascade`: cache an OpenCV cascade's responses on labelled images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxstop._util.progress import progress_bar
from jaxstop.cli.console import JsonFlag, SeedOption, print_json, print_table
from jaxstop.cli.table_flags import EncodingOption
from jaxstop.storage.files import check_writable

XmlOption = Annotated[
    Path,
    typer.Option(metavar="FILE", help="A Haar or LBP cascade: a path, or one of OpenCV's own."),
]
SkipUnreadableFlag = Annotated[
    bool, typer.Option("--skip-unreadable", help="Leave out files that are not images.")
]
USUAL_XML = Path("haarcascade_frontalface_alt.xml")


def cascade(
    positives: Annotated[
        Path, typer.Option(metavar="P", help="A folder, or a .mat, .npy or .vec.")
    ],
    negatives: Annotated[Path, typer.Option(metavar="N", help="The same, for the other class.")],
    out: Annotated[Path, typer.Option(metavar="FILE.npz", help="The cache to write, or reuse.")],
    xml: XmlOption = USUAL_XML,
    mine: Annotated[
        int | None,
        typer.Option(metavar="COUNT", help="N holds whole photographs: take so many windows."),
    ] = None,
    shift: Annotated[
        int,
        typer.Option(
            min=-10_000, max=10_000, help="Frame each scaled image this many of its pixels higher."
        ),
    ] = 0,
    skip_unreadable: SkipUnreadableFlag = False,
    seed: SeedOption = 0,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Cache every stage's response of an OpenCV cascade on labelled images."""
    from jaxstop.opencv.cascade.cascade_file import load_cascade
    from jaxstop.opencv.cascade.detector import Detector
    from jaxstop.opencv.cascade.images import read_windows
    from jaxstop.opencv.cascade.mining import mine_negatives, spread_first
    from jaxstop.opencv.cascade.responses import cascade_responses

    check_writable(out)
    loaded = load_cascade(xml, encoding=encoding)
    images: tuple[Any, Any] = positives, negatives
    if mine is not None:
        crops = read_windows(positives, loaded.window, shift, skip_unreadable)
        with progress_bar("Mining negatives") as progress:
            mined = mine_negatives(
                loaded,
                negatives,
                mine,
                seed=seed,
                skip_unreadable=skip_unreadable,
                progress=progress,
            )
        images = crops, spread_first(mined, len(crops))
    with progress_bar("Running the stages") as progress:
        result = cascade_responses(
            loaded,
            *images,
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
    print_detectors({"stock": stock._asdict()})
    print(f"\n{out} was up to date." if result.cached else f"\nWrote {out}.")


def print_detectors(figures: Mapping[str, Any]) -> None:
    """Print a table that compares a learned detector with the OpenCV cascade's own thresholds.

    It has their true and false positive rates, and the mean number of stages that they run.
    """
    from jaxstop.report.numbers import figure

    names = {"detector": "this detector", "stock": "the XML's thresholds"}
    rows = [
        [name, *(figure(figures[key][x]) for x in ("tpr", "fpr", "stages"))]
        for key, name in names.items()
        if key in figures
    ]
    print_table(["", "true positives, %", "false positives, %", "stages"], rows)

"""`jaxstop prune`: make an OpenCV cascade scan faster, from unlabelled photographs."""

from pathlib import Path
from typing import Annotated

import typer

from jaxstop._util.progress import progress_bar
from jaxstop.cli.cascade import USUAL_XML, SkipUnreadableFlag, XmlOption
from jaxstop.cli.console import JsonFlag, SeedOption, print_json
from jaxstop.cli.table_flags import EncodingOption
from jaxstop.errors import InputError
from jaxstop.storage.files import check_writable

_Size = Annotated[str, typer.Option(metavar="W[xH]", help="The scan's. 0 is no limit.")]


def prune(
    photos: Annotated[Path, typer.Argument(help="A folder of photographs. They need no labels.")],
    out: Annotated[Path, typer.Option(metavar="FILE.xml", help="The faster cascade to write.")],
    xml: XmlOption = USUAL_XML,
    keep: Annotated[float, typer.Option(help="The share of its detections to keep.")] = 0.97,
    scale_factor: Annotated[float, typer.Option(help="The scan's.")] = 1.1,
    min_neighbors: Annotated[int, typer.Option(help="The scan's.")] = 3,
    min_size: _Size = "0",
    max_size: _Size = "0",
    picture: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Of held-out boxes. By default, FILE.held-out.png."),
    ] = None,
    skip_unreadable: SkipUnreadableFlag = False,
    seed: SeedOption = 0,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Make an OpenCV cascade scan faster, and keep a share of its detections."""
    from jaxstop.opencv.cascade.cascade_file import load_cascade
    from jaxstop.opencv.pruning.prune import prune as prune_cascade

    check_writable(out, xml)
    picture = picture or out.with_suffix(".held-out.png")
    with progress_bar("Pruning") as progress:
        result = prune_cascade(
            load_cascade(xml, encoding=encoding),
            photos,
            out,
            keep=keep,
            scale_factor=scale_factor,
            min_neighbors=min_neighbors,
            min_size=_size("min_size", min_size),
            max_size=_size("max_size", max_size),
            picture=picture,
            seed=seed,
            skip_unreadable=skip_unreadable,
            progress=progress,
        )
    if as_json:
        print_json(result.as_dict() | {"out": str(out), "picture": str(picture)})
        return
    print(f"Learned from {len(result.learned_from)} photographs. {result.in_words()}")
    print(f"\nWrote {out}, for cv2.CascadeClassifier, and {picture}.")


def _size(name: str, text: str) -> tuple[int, int]:
    """Parse a size in pixels, such as 30 or 30x60, as a width and a height."""
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() and len(side) < 10 for side in sides):
        raise InputError(f"`{name}` must be in pixels, as 30 or 30x60, not {text!r}.")
    return int(sides[0]), int(sides[-1])

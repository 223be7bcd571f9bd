"""`jaxstop export`: write a policy as Python, or a detector as OpenCV's XML."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from jaxstop.cli.cascade import USUAL_XML, XmlOption
from jaxstop.cli.console import JsonFlag, print_json
from jaxstop.cli.own_code import ImportOption, run_imports
from jaxstop.cli.table_flags import EncodingOption
from jaxstop.errors import InputError
from jaxstop.storage.files import check_writable


def export(
    policy: Annotated[Path, typer.Argument(help="A policy file, or a detector file.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .py, or for a detector an .xml.")],
    xml: XmlOption = USUAL_XML,
    raise_only: Annotated[
        bool, typer.Option("--raise-only", help="Keep a detector's thresholds above the XML's.")
    ] = False,
    modules: ImportOption = None,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a policy as one Python file with no dependencies, or a detector as a cascade."""
    from jaxstop.opencv.cascade.cascade_file import load_cascade
    from jaxstop.opencv.cascade.detector_file import is_detector_file, load_detector
    from jaxstop.runtime import export_policy, load_policy

    check_writable(out, policy)
    if is_detector_file(policy):
        check_writable(out, xml)
        if out.suffix.lower() != ".xml":
            raise InputError(f"{policy} is a detector, so end the name of `out` with .xml.")
        cascade = load_cascade(xml, encoding=encoding)
        load_detector(policy).export_xml(cascade, out, raise_only=raise_only)
        if as_json:
            print_json({"out": str(out)})
        else:
            print(f"Wrote {out}, for cv2.CascadeClassifier.")
        return
    run_imports(modules)
    fitted = load_policy(policy, encoding=encoding)
    export_policy(fitted, out)
    if as_json:
        print_json({"features": fitted.features, "out": str(out)})
        return
    print(f"Wrote {out}. Import its `start`, and for each instance:\n")
    print(textwrap.indent(fitted.usage(), "  "))

"""Build a policy's report: one HTML file that needs no network and runs no script.

It fills the template `page.html` with `words`, `tables` and `charts`.
"""

from functools import partial

from jaxstop.errors import InputError
from jaxstop.report import tables, words
from jaxstop.report.numbers import figure
from jaxstop.runtime.deployed import Deployed
from jaxstop.runtime.policy_file import reading_evidence
from jaxstop.storage.files import PathLike, write_atomically


def save_report(fitted: Deployed, path: PathLike, command: str = "") -> None:
    """Write a policy's report, as one HTML file.

    Args:
        fitted: From `fit`, or a winner of a sweep or a search.
        path: Where to write it.
        command: Shown as what made the policy.
    """
    write_atomically(path, render_report(fitted, command))


def render_report(fitted: Deployed, command: str) -> bytes:
    """Render a policy's report as HTML, in UTF-8. Its evidence must hold a frontier."""
    if "frontier" not in fitted.evidence:
        raise InputError("This policy holds no frontier to report. Make it with `fit` or a sweep.")
    import jinja2

    from jaxstop.report.charts import as_images, frontier_chart, ladder_chart, stops_chart

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxstop.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["figure"] = figure
    with reading_evidence():
        evidence = fitted.evidence
        has_ladder = "ladder" in evidence.get("certificate", ())
        try:
            page = environment.get_template("page.html").render(
                fitted=fitted,
                evidence=evidence,
                words=words,
                tables=tables,
                command=command,
                frontier=as_images(partial(frontier_chart, evidence)),
                ladder=has_ladder and as_images(partial(ladder_chart, evidence, fitted.goal)),
                stops=as_images(partial(stops_chart, evidence)),
            )
        except jinja2.UndefinedError as error:
            raise LookupError(error.message) from error
    return page.encode(errors="replace")

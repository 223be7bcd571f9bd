"""Lay out a policy's evidence as tables of text, for the commands and the HTML page alike."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from jaxstop.report.numbers import figure, percent, small, with_range
from jaxstop.runtime.deployed import Deployed
from jaxstop.runtime.evidence import Evidence, RecallAndPrecision, SegmentFigures

_SHARES: tuple[Literal["recall", "precision"], ...] = ("recall", "precision")


class TextTable(NamedTuple):
    """A header and some rows, each a label and then its figures."""

    header: list[str]
    rows: list[list[str]]


def class_table(fitted: Deployed, found: Evidence) -> TextTable:
    """Tabulate each class's recall and precision, before and after. Any positive class is first."""
    classes, positive = found["classes"], fitted.goal.get("positive")
    rows = [
        [
            f"{name} of {label!r}",
            f"{each['instances']:,}" * (name == "recall"),
            _share(each["before"], name),
            _share(each, name),
        ]
        for label, each in sorted(classes.items(), key=lambda item: item[0] != positive)
        for name in _SHARES
    ]
    against = f"against the {found['classes_against']}"
    return TextTable([against, "instances", fitted.reference_in_words(), "this policy"], rows)


def segment_table(segments: Sequence[SegmentFigures]) -> TextTable:
    """Tabulate each segment's size, saving and loss, greatest loss first.

    If the policy was fitted to find a class, its recall and precision follow.
    """
    shares = _SHARES * any("positive" in each for each in segments)
    rows = [
        [
            f"{each['column']} = {each['label'] or '(empty)'}",
            f"{each['instances']:,}",
            percent(each["saving"]),
            with_range(each["loss"]["value"], each["loss"]["interval"], small),
            *(_share(each.get("positive"), name) for name in shares),
        ]
        for each in sorted(segments, key=lambda each: -each["loss"]["value"])
    ]
    return TextTable(["segment", "instances", "saving", "loss", *shares], rows)


def stage_table(router: Deployed) -> TextTable:
    """Tabulate a router's stages, with the shares of instances that each runs on and answers."""
    rows = [
        [
            router.name_of(index + 1),
            figure(each["reward"]),
            figure(each["cost"]),
            f"{each['runs']:.1%}",
            f"{each['answers']:.1%}",
        ]
        for index, each in enumerate(router.evidence["by_stage"])
    ]
    return TextTable(["", "reward alone", "cost alone", "is run", "answers"], rows)


def route_table(router: Deployed) -> TextTable:
    """Tabulate the sequences of stages that a router runs most often, and the one that answers."""
    names = router.evidence["stage_names"] or range(1, router.stages + 1)
    rows = [
        [
            " → ".join(str(names[stage - 1]) for stage in each["stages"]),
            str(names[each["answer"] - 1]),
            f"{each['share']:.1%}",
            figure(each["reward"]),
            figure(each["cost"]),
        ]
        for each in router.evidence["routes"]
    ]
    return TextTable(["route", "answer of", "share", "reward", "cost"], rows)


def _share(figures: RecallAndPrecision | None, name: Literal["recall", "precision"]) -> str:
    """Format a recall or a precision with its interval, or as "-" if it is not known."""
    if figures is None or (value := figures[name]) is None:
        return "-"
    return with_range(value, figures["interval"][name], "{:.3f}".format)

"""The flags that say how to read a table, which several commands share."""

import math
from typing import Annotated

import typer

from jaxstop.errors import InputError

ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help="Your name for a column such as instance, stage, cost, reward, answer or truth.",
    ),
]
CumulativeFlag = Annotated[
    bool, typer.Option("--cumulative-cost", help="Each cost is the instance's total so far.")
]
NaturalEndsFlag = Annotated[
    bool,
    typer.Option("--natural-ends", help="Shorter traces had no further stage: no rule cut them."),
]
WideFlag = Annotated[
    bool,
    typer.Option("--wide", help="A row is an instance, with columns such as cost_1 or small.cost."),
]
StageOption = Annotated[
    list[str] | None,
    typer.Option("--stage", metavar="NAME", help="A stage's name. Repeat it, in running order."),
]
CostOption = Annotated[
    list[float] | None,
    typer.Option("--cost", metavar="C", help="A stage's fixed cost. Repeat it for each."),
]
EncodingOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="That of the text, as in cp1251.  [default: detected]"),
]
SegmentOption = Annotated[
    list[str] | None,
    typer.Option("--segment", metavar="COLUMN", help="Give the loss for each of its labels."),
]
SecondCostOption = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="A further cost of a stage, such as latency.")
]
FeatureOption = Annotated[
    list[str] | None,
    typer.Option("--feature", metavar="NAME", help="Use only this feature. Repeat it for more."),
]
IgnoreOption = Annotated[
    list[str] | None,
    typer.Option("--ignore", metavar="NAME", help="Leave this column out. Repeat it for more."),
]


def column_names(pairs: list[str] | None) -> dict[str, str]:
    """Parse the values of --column, such as reward=correct, into a dict by standard column name."""
    return names_by_role("--column", pairs, "reward=correct")


def names_by_role(flag: str, pairs: list[str] | None, example: str) -> dict[str, str]:
    """Parse a repeated flag's ROLE=NAME pairs into a dict, and refuse a role given twice."""
    names: dict[str, str] = {}
    for pair in pairs or ():
        role, _, name = pair.partition("=")
        if not name.strip() or (role := role.strip().casefold()) in names:
            raise InputError(
                f"{flag} {pair!r}: give each role once, with its name, as in {example}."
            )
        names[role] = name
    return names


def limits_by_statistic(pairs: list[str] | None) -> dict[str, float]:
    """Parse the values of --limit, such as p95=200. Of two for one statistic, the lower holds."""
    limits: dict[str, float] = {}
    for pair in pairs or ():
        statistic, _, most = (part.strip().casefold() for part in pair.partition("="))
        try:
            limits[statistic] = min(float(most), limits.get(statistic, math.inf))
        except ValueError:
            raise InputError(f"--limit {pair!r}: write it as p95=200, or mean=80.") from None
    return limits

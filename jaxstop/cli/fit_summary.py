"""What `jaxstop fit` prints. The sentences and tables are those of `report/`."""

import textwrap
from collections.abc import Mapping
from typing import Any

from jaxstop.cli.console import print_table
from jaxstop.report.numbers import figure
from jaxstop.report.tables import class_table, segment_table, stage_table
from jaxstop.report.words import verdict
from jaxstop.runtime.deployed import Deployed
from jaxstop.runtime.evidence import Evidence


def print_summary(fitted: Deployed) -> None:
    """Print what a fitted policy saves and how it decides, and its means beside the baselines'."""
    evidence, columns = fitted.evidence, ["reward", "cost", "stages"]
    for line in [*verdict(fitted), fitted.in_words()]:
        print(textwrap.fill(line, 100))
    print_breakdown(fitted, evidence)
    if "by_stage" in evidence:
        print()
        print_table(*stage_table(fitted))
    print(f"\n{evidence['instances']:,} instances in {evidence['groups']:,} groups:")
    rival = evidence["rivals"]["chain" if fitted.kind == "route" else "threshold"]
    rows: dict[str, Mapping[str, Any]] = {
        "policy, held out": evidence["held_out"],
        "policy, in sample": evidence["in_sample"],
        f"{rival['words']}, held out{', not certified' * ('certified' in evidence)}": rival,
    }
    if fitted.kind == "vote":
        rows[f"one request for all {evidence['vote']['samples']}"] = evidence["all_stages"]
    elif fitted.kind == "think":
        rows[fitted.reference_in_words()] = evidence["all_stages"]
    elif fitted.kind == "stop":
        rows |= {"first stage only": evidence["first_stage"], "all stages": evidence["all_stages"]}
    if evidence.get("certified"):
        del rows["policy, held out"]  # it is from other groups than the rest, and is given above
    columns += ["rate"] * (fitted.goal["objective"] == "rate")
    print_table(
        [
            "",
            *(
                "requests" if x == "stages" and "samples" in evidence.get("vote", ()) else x
                for x in columns
            ),
        ],
        [
            [label, *(figure(row.get(column, row.get("value"))) for column in columns)]
            for label, row in rows.items()
        ],
    )


def print_breakdown(fitted: Deployed, found: Evidence) -> None:
    """Print a policy's results by class and by segment, for whichever were `found`."""
    if "classes" in found:
        print()
        print_table(*class_table(fitted, found))
    if "segments" in found:
        print()
        print_table(*segment_table(found["segments"]))

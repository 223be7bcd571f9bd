"""`read_traces`: from a user's trace table, in any format, to `Traces`.

`column_choice` reads the columns that were asked for, and `row_order` sorts the rows. Each optional
kind of column then has a small reader of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError
from jaxstop.io.audit_columns import AUDIT_ROLES, audit_roles_in, read_audit
from jaxstop.io.class_columns import graded, read_classes
from jaxstop.io.column_choice import ColumnChoice, extra_key
from jaxstop.io.formats.numbers import look_missing, read_numbers
from jaxstop.io.formats.sheet import Sheet
from jaxstop.io.label_columns import read_category
from jaxstop.io.row_order import RowOrder, number_ids
from jaxstop.io.skipped_stages import audited_instances, only_stopped_skip
from jaxstop.io.stages import check_stages, stage_names, with_fixed_costs, with_stages_numbered
from jaxstop.io.think_columns import read_thinking
from jaxstop.io.vote_columns import read_voting
from jaxstop.traces.table import Traces


def read_traces(
    table: Any,
    features: Sequence[str] | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    cumulative_cost: bool = False,
    wide: bool = False,
    stages: Sequence[str | int] | None = None,
    costs: Sequence[float] | None = None,
    encoding: str | None = None,
    segments: Sequence[str] = (),
    second_cost: str | None = None,
    categories: Sequence[str] = (),
) -> Traces:
    """Read a table that has a row for each instance and stage or, if `wide`, for each instance.

    Args:
        table: A CSV, TSV, JSON, Parquet, Arrow or xlsx file, perhaps compressed; a folder of
            Parquet files, or one that `datasets` saved; or a DataFrame, an Arrow table or a dict of
            columns.
        features: The feature columns. By default they are all the other numeric ones.
        columns: The table's own names, as in {"reward": "correct"} or {"truth": "label"}.
        ignore: Columns that are not features.
        cumulative_cost: Whether each cost is the total so far.
        wide: Whether each stage has its own columns, such as `cost_1` or `small.cost`. The other
            arguments then name them without the stage.
        stages: The stages' names, in the order that they run, unless they are numbered. It may
            leave out those that only some instances ran.
        costs: A cost for each stage, in place of the table's.
        encoding: That of a text file. By default UTF-8, UTF-16 and Windows-1252 are told apart.
        segments: Columns that label each instance, such as its language. Each label's loss is
            reported, and certified. They are features only if `features` names them.
        second_cost: A column of each stage's further cost, such as latency, to report or limit.
        categories: Further features that are labels, not quantities. They may be text.

    Returns:
        The traces, sorted by their ids whatever the order of the rows.

    Examples:
        >>> rows = {"instance": [7, 7], "stage": [1, 2], "cost": [1, 9], "reward": [0, 1]}
        >>> read_traces(rows).spent.tolist()
        [1.0, 10.0]
        >>> right = {"small": [True, False], "large": [True, True]}
        >>> read_traces(right, wide=True, stages=["small", "large"], costs=[1, 9]).reward.tolist()
        [1.0, 1.0, 0.0, 1.0]
    """
    if any(isinstance(names, str) for names in (features, ignore, segments, categories)):
        raise InputError(
            "Give `features`, `ignore`, `segments` and `categories` as lists of names."
        )
    second = [] if second_cost is None else [second_cost]
    extras, has_fixed_costs = [*segments, *second], costs is not None
    selection = ColumnChoice.of(
        features, columns or {}, ignore, categories, extras, has_fixed_costs=has_fixed_costs
    )
    labels: Sequence[str] | None = None if stages is None else stage_names(stages)
    if wide:
        sheet, labels = selection.read_wide(table, labels, encoding)
        instance = number_ids(sheet, "instance")
    else:
        sheet = selection.read_long(table, encoding)
        instance = number_ids(sheet, "instance")
        sheet, instance = with_stages_numbered(sheet, labels, instance, cumulative_cost)

    audit = audit_roles_in(sheet, selection.roles, selection.named, instance)
    names = selection.feature_columns(sheet, audit)
    numbers, labels_of = _read_numbers(sheet, selection, names, audit, [*map(extra_key, second)])
    rows = RowOrder.of(instance, stage := numbers["stage"])
    groups = rows.groups(sheet)
    served = read_audit(sheet, {x: numbers[x] for x in audit}, rows.last_rows, rows.lengths)
    is_routed = {*AUDIT_ROLES} <= {*audit} and only_stopped_skip(
        stage[rows.order], rows.continues, np.repeat(served["stopped"] == 1, rows.lengths)
    )
    if not is_routed:
        check_stages(sheet, rows.order, rows.continues, stage[rows.order], labels)
    if costs is not None:
        sheet, numbers["cost"] = with_fixed_costs(sheet, costs, stage, labels)

    results = read_classes(sheet, rows)
    if "reward" in numbers:
        results["reward"] = numbers["reward"][rows.order]
    else:
        results = graded(sheet, rows, results, served.get("stopped", 0) == 1)

    traces = Traces(
        features=np.array([numbers[x][rows.order] for x in names]).reshape(-1, len(stage)).T,
        cost=rows.costs(sheet, "cost", numbers["cost"], cumulative=cumulative_cost),
        lengths=rows.lengths,
        groups=groups,
        feature_names=tuple(names.values()),
        source=sheet.source,
        source_rows=sheet.rows[rows.order],
        segments={name: rows.segments(sheet, extra_key(name)) for name in segments},
        categories={name: labels_of[key] for key, name in names.items() if key in labels_of},
        stage_names=() if all(map(str.isdecimal, labels or ())) else tuple(labels or ()),
        **(read_thinking(sheet, rows.order) or read_voting(sheet, rows.order, rows.continues)),
        **results,
        **served,
    )
    if second_cost is not None:
        key = extra_key(second_cost)
        own = rows.costs(sheet, key, numbers[key], cumulative=cumulative_cost)
        traces = replace(traces, second_cost=own, second_cost_name=second_cost)
    return audited_instances(traces) if is_routed else traces


def _read_numbers(
    sheet: Sheet,
    selection: ColumnChoice,
    features: Mapping[str, str],
    audit: list[str],
    second_cost: list[str],
) -> tuple[dict[str, NDArray[np.float64]], dict[str, tuple[str, ...]]]:
    """Read a trace table's numeric columns together, so that one decimal mark holds for all.

    Returns:
        Each column's numbers, by name; and each categorical column's labels, which its numbers
        index.
    """
    roles: list[str] = [x for x in ("stage", "cost") if x in selection.roles]
    # A run leaves the rewards empty, and with answers they need not be filled in.
    given = "reward" in sheet.columns and not (
        "answer" in sheet.columns and look_missing(sheet.text("reward")).all()
    )
    ungraded = ["reward"] * (given and {*AUDIT_ROLES} <= {*audit})  # if stopped, it needs none
    roles += ["reward"] * (given and not ungraded)
    quantities = [name for name in features if name not in selection.categories]
    advice = ", or give the column to `ignore`" * (selection.features is None)
    numbers = read_numbers(sheet, [*roles, *second_cost], [*quantities, *audit, *ungraded], advice)
    labels = {}
    for name in selection.categories:
        numbers[name], labels[name] = read_category(sheet, name)
    stage = numbers["stage"]
    sheet.refuse("stage", (stage < 0) | (stage % 1 != 0), ". Number the stages 1, 2, 3 and so on.")
    return numbers, labels

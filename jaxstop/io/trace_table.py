"""The trace table: a row for each instance and stage."""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from jaxstop._util.advice import keywords
from jaxstop.errors import InputError
from jaxstop.io.audit_columns import AUDIT_ROLES, SERVED_COLUMNS, audit_roles_in, read_audit
from jaxstop.io.formats.margins import without_summaries
from jaxstop.io.formats.numbers import holds_numbers, look_missing, read_numbers
from jaxstop.io.formats.sheet import Sheet, Wanted, canonical, plain_id
from jaxstop.io.formats.sources import read_sheet
from jaxstop.io.label_columns import read_answers, read_category, read_segments
from jaxstop.io.skipped_stages import audited_instances, only_stopped_skip
from jaxstop.io.stages import (
    check_stages,
    stage_names,
    wide_advice,
    with_fixed_costs,
    with_stages_numbered,
)
from jaxstop.io.vote_columns import VOTE_COLUMNS, read_voting, vote_columns_in
from jaxstop.io.wide import lengthen
from jaxstop.traces.table import Traces, own_costs

_REQUIRED = ("instance", "stage", "cost", "reward")
_ROLES = (*_REQUIRED, "group", *AUDIT_ROLES)

logger = logging.getLogger(__name__)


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
        columns: The table's own names, as in {"reward": "correct"}.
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

    Example:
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
    coded = {canonical(name): name for name in categories}
    if features is not None:
        features = [
            *features,
            *(x for x in coded.values() if canonical(x) not in map(canonical, features)),
        ]
    roles = _roles(columns or {}, list(coded.values()) if features is None else features)
    replaced = [] if costs is None else [roles.pop("cost")]
    if features is not None:
        features = [name for name in features if canonical(name) not in map(canonical, ignore)]
    labels: Sequence[str] | None = None if stages is None else stage_names(stages)
    second = [] if second_cost is None else [second_cost]
    named = [*(features or coded.values()), *segments, *second]
    if wide:
        sheet, labels = _read_wide(table, roles, labels, named, ignore, encoding)
    else:
        known = ["group", "answer", *AUDIT_ROLES, *SERVED_COLUMNS, *VOTE_COLUMNS]
        required = list(dict.fromkeys([*roles.values(), *named, *ignore]))
        wanted = Wanted(required, None if features is None else known, partial(_advice, roles))
        sheet = read_sheet(table, wanted, encoding)
    # Under keys that no name can have, since these columns may also serve in another way.
    extras = {f" {name}": canonical(name) for name in [*segments, *second]}
    sheet = _under_roles(sheet, roles, [*ignore, *replaced], extras)
    sheet = sheet if wide else without_summaries(sheet, "instance", "stage")
    instance = _number_ids(sheet, "instance")
    if not wide:
        sheet, instance = with_stages_numbered(sheet, labels, instance, cumulative_cost)
    audit = audit_roles_in(sheet, roles, named, instance)
    others = {
        *_REQUIRED,
        "group",
        *audit,
        *extras,
        *extras.values(),
        *coded,
        *vote_columns_in(sheet),
    }
    names = (
        [*_feature_columns(sheet, others), *coded]
        if features is None
        else list(map(canonical, features))
    )
    ungraded = ["reward"] * ({*AUDIT_ROLES} <= {*audit})
    cost_columns = ["cost", *(f" {name}" for name in second)]
    numbers = read_numbers(
        sheet,
        [
            *(
                role
                for role in ("stage", "cost", "reward")
                if role in roles and role not in ungraded
            ),
            *cost_columns[1:],
        ],
        [*(name for name in names if name not in coded), *audit, *ungraded],
        ", or give the column to `ignore`" * (features is None),
    )
    labels_of = {}
    for name in coded:
        numbers[name], labels_of[name] = read_category(sheet, name)
    answers = read_answers(sheet) if "answer" in sheet.columns else None
    stage = numbers["stage"]
    sheet.refuse("stage", (stage < 0) | (stage % 1 != 0), ". Number the stages 1, 2, 3 and so on.")

    group = _number_ids(sheet, "group") if "group" in sheet.columns else instance
    if "group" in sheet.columns and (unknown := look_missing(sheet.text("group"))).any():
        note = (
            f"group is {sheet.quote('group', int(unknown.argmax()))}. All such rows are one group."
        )
        logger.warning("%s", sheet.error(int(unknown.argmax()), note))
    order = np.lexsort((stage, instance))
    continues = np.diff(instance[order], prepend=-1) == 0
    advice = "Give each instance one group, and an id that no other group uses."
    _check_constant(sheet, "group", order, continues, group[order], advice)
    lengths, last_rows = np.bincount(instance), order[~np.roll(continues, -1)]
    served = read_audit(sheet, {role: numbers[role] for role in audit}, last_rows, lengths)
    is_routed = bool(ungraded) and only_stopped_skip(
        stage[order], continues, np.repeat(served["stopped"] == 1, lengths)
    )
    if not is_routed:
        check_stages(sheet, order, continues, stage[order], labels)
    if costs is not None:
        sheet, numbers["cost"] = with_fixed_costs(sheet, costs, stage, labels)
    own = [
        _own_costs(sheet, x, order, continues, numbers[x], cumulative_cost) for x in cost_columns
    ]
    spellings = tuple(features or (coded.get(name, sheet.names[name]) for name in names))
    traces = Traces(
        features=np.array([numbers[name][order] for name in names]).reshape(-1, len(order)).T,
        cost=own[0],
        reward=numbers["reward"][order],
        lengths=lengths,
        groups=group[order][~continues],
        feature_names=spellings,
        source=sheet.source,
        source_rows=sheet.rows[order],
        segments={name: _labels(sheet, f" {name}", order, continues) for name in segments},
        second_cost=own[1] if second else None,
        second_cost_name=second_cost or Traces.second_cost_name,
        categories={x: labels_of[canonical(x)] for x in spellings if canonical(x) in coded},
        answer_codes=None if answers is None else answers[order],
        stage_names=() if all(map(str.isdecimal, labels or ())) else tuple(labels or ()),
        **read_voting(sheet, order, continues),
        **served,
    )
    return audited_instances(traces) if is_routed else traces


def _roles(columns: Mapping[str, str], features: Sequence[str]) -> dict[str, str]:
    """The name of the column for each role that must be there."""
    roles = {role: role for role in _REQUIRED} | {canonical(r): n for r, n in columns.items()}
    if unknown := [role for role in roles if role not in _ROLES]:
        raise InputError(
            f"{unknown[0]!r} is not a role. Write the role first, as in reward=correct; it is one "
            f"of {', '.join(_ROLES)}."
        )
    uses: dict[str, str] = {}
    for use, name in [*roles.items(), *(("a feature", name) for name in features)]:
        if use != "group" and canonical(name) in uses:
            raise InputError(
                f"The column {name!r} is named twice: as {uses[canonical(name)]} and as {use}."
            )
        uses[canonical(name)] = use
    if reserved := [name for name in features if canonical(name) in (*roles, "group")]:
        raise InputError(f"A feature cannot be named {reserved[0]!r}. Rename that column.")
    return roles


def _advice(roles: Mapping[str, str], header: Sequence[str]) -> str:
    renaming = f" If one has another name, say so, as in {keywords(columns={'reward': 'correct'})}."
    return wide_advice(header, roles) or renaming


def _read_wide(
    table: Any,
    roles: Mapping[str, str],
    stages: Sequence[str] | None,
    features: Sequence[str],
    ignore: Sequence[str],
    encoding: str | None,
) -> tuple[Sheet, Sequence[str]]:
    """`ignore` may name one stage's column, or a measure at every stage."""
    ids = [
        roles[role] for role in ("instance", "group") if roles.get(role, "instance") != "instance"
    ]
    sheet = read_sheet(table, Wanted(ids), encoding)
    measures = [name for name in ignore if canonical(name) not in sheet.columns]
    kept = [name for name in sheet.columns if name not in map(canonical, ignore)]
    sheet, stages = lengthen(
        sheet.under({name: name for name in kept}), roles, stages, [*features, "group"]
    )
    Wanted([*features, *measures]).positions(sheet.source, list(sheet.names.values()))
    return sheet, stages


def _under_roles(
    sheet: Sheet, roles: Mapping[str, str], ignore: Sequence[str], extras: Mapping[str, str]
) -> Sheet:
    """Rename each role's column to that role, in place of any that has the role's name."""
    sources = {role: canonical(name) for role, name in roles.items()}
    left_out = {*sources, *sources.values(), *map(canonical, ignore)}
    sources |= {name: name for name in sheet.columns if name not in left_out}
    return sheet.under({**sources, **extras})


def _feature_columns(sheet: Sheet, taken: Collection[str]) -> list[str]:
    others = [name for name in sheet.columns if not (name in taken or _is_index(sheet, name))]
    numeric = [name for name in others if holds_numbers(sheet, name)]
    if ignored := [repr(sheet.names[name]) for name in others if name not in numeric]:
        logger.warning(
            "%s: not numeric, so not used as features: %s.", sheet.source, ", ".join(ignored)
        )
    return numeric


def _is_index(sheet: Sheet, name: str) -> bool:
    """Whether pandas' `reset_index` made this column."""
    return name in ("index", "level_0") and len(sheet.columns[name].unique()) == len(sheet.rows)


def _own_costs(
    sheet: Sheet,
    column: str,
    order: NDArray[np.intp],
    continues: NDArray[np.bool_],
    values: NDArray[np.float64],
    cumulative: bool,
) -> NDArray[np.float64]:
    sheet.refuse(column, values < 0, ". A cost cannot be negative.")
    own = own_costs(values[order], continues) if cumulative else values[order]
    if (own < 0).any():
        before, index = order[np.argmax(own < 0) - 1], order[np.argmax(own < 0)]
        raise sheet.error(
            index,
            f"{sheet.names[column]} falls to {sheet.quote(column, index)} from "
            f"{sheet.quote(column, before)} on row {sheet.rows[before]}, so it is not a running "
            "total. If it is each stage's own cost, leave out `cumulative_cost`.",
        )
    return own


def _labels(
    sheet: Sheet, column: str, order: NDArray[np.intp], continues: NDArray[np.bool_]
) -> NDArray[np.str_]:
    """[instances]: the segment of each."""
    distinct, number = read_segments(sheet, column)
    _check_constant(
        sheet, column, order, continues, number[order], "Give each instance one segment."
    )
    return distinct[number[order][~continues]]


def _number_ids(sheet: Sheet, column: str) -> NDArray[np.intp]:
    """Ranks of the ids: shorter first, which puts whole numbers in their own order."""
    cells = sheet.text(column)
    sheet.refuse(column, pc.utf8_length(cells).to_numpy() == 0, ". Fill it in on every row.")
    encoded = cells.dictionary_encode()
    ids = list(map(plain_id, encoded.dictionary.to_pylist()))
    ranks = {text: rank for rank, text in enumerate(sorted(set(ids), key=lambda t: (len(t), t)))}
    return np.array([ranks[text] for text in ids])[encoded.indices.to_numpy()]


def _check_constant(
    sheet: Sheet,
    column: str,
    order: NDArray[np.intp],
    continues: NDArray[np.bool_],
    values: NDArray[np.intp],
    advice: str,
) -> None:
    moved = continues & (values != np.roll(values, 1))
    if moved.any():
        before, index = order[moved.argmax() - 1], order[moved.argmax()]
        raise sheet.error(
            index,
            f"instance {sheet.quote('instance', index)} is in {column.strip()} "
            f"{sheet.quote(column, index)}, but in {sheet.quote(column, before)} on row "
            f"{sheet.rows[before]}. {advice}",
        )

"""Turning a wide table, with a row for each instance, into one with a row for each stage of each.

A *measure* is what a stage's column holds, such as the `cost` in `cost_2`.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from jaxstop.errors import InputError
from jaxstop.io.audit_columns import AUDIT_ROLES
from jaxstop.io.formats.margins import without_summaries
from jaxstop.io.formats.numbers import is_typed, look_missing
from jaxstop.io.formats.sheet import Sheet, canonical
from jaxstop.io.skipped_stages import what_can_be_used
from jaxstop.io.stage_columns import ID_COLUMN, measure_of, stages_by_measure
from jaxstop.io.stages import wide_advice

logger = logging.getLogger(__name__)


def lengthen(
    sheet: Sheet, roles: Mapping[str, str], stages: Sequence[str] | None, named: Sequence[str]
) -> tuple[Sheet, Sequence[str]]:
    """Reshape a wide table, with one row per instance, to one row per instance and stage.

    Columns such as `cost_1` and `cost_2` become one column, `cost`.

    Args:
        sheet: The wide table.
        roles: The table's own name for "reward", "cost" and so on. It lacks "cost" if the user
            gives fixed costs.
        stages: The stages' names in order, or None if they are numbered.
        named: The other columns that the user has named.

    Returns:
        The long table, and its stages' names.
    """
    sheet = without_summaries(sheet, next(iter(sheet.columns)))
    by_measure, answer = (
        stages_by_measure(list(sheet.names.values())),
        roles.get("answer", "answer"),
    )
    is_graded = canonical(roles["reward"]) in by_measure or roles["reward"] != "reward"
    is_graded |= any(canonical(stage) in sheet.columns for stage in stages or ())
    if not is_graded and canonical(answer) in by_measure:  # the answers mark the stages instead
        roles = {**roles, "reward": answer}
    reward = canonical(roles["reward"])
    rewarded = by_measure.get(reward, [])
    if stages is None:
        stages = sorted(filter(str.isdecimal, rewarded), key=int)
    kept = set(map(canonical, [*named, *roles.values(), "truth"]))
    names, sources = _sources(sheet, stages, rewarded, reward, kept)
    for role in ("reward", "cost"):
        if role in roles:
            _require_all(sheet, role, roles, stages, sources.get(canonical(roles[role]), {}))

    shared = [name for name in sheet.columns if name not in sources and name in names]
    ids = [name for name in shared if name not in kept and _tells_rows_apart(sheet, name)]
    shared = [name for name in shared if name not in ids]
    # Where a model's name alone heads its rewards, any other column may be another model's.
    if sources[reward][0] == canonical(stages[0]):
        if unused := [repr(names[name]) for name in shared if name not in kept]:
            logger.warning("%s: of no stage, so not used: %s.", sheet.source, ", ".join(unused))
        shared = [name for name in shared if name in kept]

    count = len(sheet.rows)
    stage, row = np.divmod(np.arange(len(stages) * count), count)
    columns = {canonical(roles["instance"]): pa.array(row)}
    columns |= {name: sheet.columns[name].take(row) for name in shared}
    columns |= {name: _stacked(sheet, each, len(stages)) for name, each in sources.items()}
    columns[canonical(roles["stage"])] = pa.array(stage + 1)
    long = replace(
        sheet,
        names={name: names.get(name, name) for name in columns},
        columns=columns,
        rows=sheet.rows[row],
        stages=np.array(stages, object)[stage],
    )
    return long.where(_ran(long, roles, stages)), stages


def _sources(
    sheet: Sheet, stages: Sequence[str], rewarded: Sequence[str], reward: str, kept: set[str]
) -> tuple[dict[str, str], dict[str, dict[int, str]]]:
    """Work out the quantity and the stage of each column of a wide table, such as `cost_2`.

    `rewarded` lists the stages that have a reward column. Those not in `stages` are left out.

    Returns:
        The original spelling of each quantity, and of each column that belongs to no stage; and for
        each quantity, a dict from a stage's index to its column.
    """
    places = {canonical(stage): place for place, stage in enumerate(stages)}
    # The longest first, as gpt-4-mini_cost is not gpt-4's.
    known = sorted(dict.fromkeys([*places, *map(canonical, rewarded)]), key=len, reverse=True)
    names: dict[str, str] = {}
    sources: dict[str, dict[int, str]] = {}
    for column, spelling in sheet.names.items():
        readings = ((s, measure_of(spelling, s)) for s in known if s in column)
        stage, measure = next(((s, m) for s, m in readings if m is not None), (None, None))
        # Beside a column gpt-4, one named gpt-4-mini is likelier another model than a measure.
        is_model = stage in sheet.columns and column.startswith(f"{stage}-")
        if stage is None or (is_model and canonical(measure or "") not in kept):
            names.setdefault(column, spelling)
        elif stage in places:
            name = canonical(measure or reward)
            names[name] = names[name] if name in sources else measure or reward
            first = sources.setdefault(name, {}).setdefault(places[stage], column)
            if first != column:
                raise InputError(
                    f"{sheet.source}: {sheet.names[first]!r} and {spelling!r} are both the {name} "
                    f"of stage {stage!r}. Give one to `ignore`."
                )
    return names, sources


def _require_all(
    sheet: Sheet,
    role: str,
    roles: Mapping[str, str],
    stages: Sequence[str],
    found: Mapping[int, str],
) -> None:
    """Refuse a table in which some stage has no column for this role: its reward or its cost."""
    if stages and len(found) == len(stages):
        return
    lacking = next((repr(s) for place, s in enumerate(stages) if place not in found), "1")
    fix = "Name the stages with `stages`" if role == "reward" else "Give fixed costs with `costs`"
    advice = wide_advice(list(sheet.names.values()), roles)
    raise InputError(
        f"{sheet.source}: no column holds the {roles[role]} of stage {lacking}. {fix}, or the "
        f"measure's own name with `columns`.{advice}"
    )


def _tells_rows_apart(sheet: Sheet, name: str) -> bool:
    """Tell whether a column is an id: it is named like one, and no two rows share a value."""
    return bool(ID_COLUMN.fullmatch(name)) and len(sheet.columns[name].unique()) == len(sheet.rows)


def _stacked(sheet: Sheet, sources: Mapping[int, str], stages: int) -> pa.Array:
    """Concatenate one quantity's columns of a wide table, such as `cost_1` and `cost_2`.

    `sources` maps a stage's index to its column. A stage that has none gets nulls.
    """
    kind = (
        pa.float64()
        if all(is_typed(sheet.columns[c]) for c in sources.values())
        else pa.large_string()
    )
    absent = pa.nulls(len(sheet.rows), kind)
    return pa.concat_arrays(
        [
            sheet.columns[sources[stage]].cast(kind, safe=False) if stage in sources else absent
            for stage in range(stages)
        ]
    )


def _ran(sheet: Sheet, roles: Mapping[str, str], stages: Sequence[str]) -> np.ndarray:
    """Mark the rows of a reshaped wide table whose stage really ran.

    An instance ran up to its last stage that has a reward or a cost. An empty stage before that is
    refused, unless the log has audit columns, since a served log may not have been graded.
    """
    outcomes = [canonical(roles[role]) for role in ("reward", "cost") if role in roles]
    logged = ~np.all([look_missing(sheet.text(name)) for name in outcomes], axis=0)
    logged = logged.reshape(len(stages), -1)
    ran = np.logical_or.accumulate(logged[::-1])[::-1]
    may_be_ungraded = all(canonical(roles.get(x, x)) in sheet.columns for x in AUDIT_ROLES)
    if (skipped := ran & ~logged).any() and not may_be_ungraded:
        stage, instance = np.nonzero(logged[:, ran[0]])
        advice = what_can_be_used(instance, stage, stages)
        sheet.refuse(outcomes[-1], skipped.ravel(), f", though a later stage ran.{advice}")
    ran[0] = True
    return ran.ravel()

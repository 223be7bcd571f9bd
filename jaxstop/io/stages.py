"""Reading a trace table's stages: numbering named ones, and checking that none is missing."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxstop._util.advice import keywords
from jaxstop._util.floats import as_floats, as_python
from jaxstop.errors import LARGEST, InputError, as_list, require_number
from jaxstop.io.formats.numbers import holds_numbers, read_numbers
from jaxstop.io.formats.sheet import Sheet, canonical, plain_id
from jaxstop.io.skipped_stages import MOST_SUGGESTED, order_shown, ran_by_all, what_can_be_used
from jaxstop.io.stage_columns import wide_reading

logger = logging.getLogger(__name__)


def stage_names(given: Any) -> list[str]:
    """Check that the user's `stages` names each stage once, and return the normalised names."""
    names = [plain_id(str(name)) for name in as_list("`stages`", as_python(given))]
    if (
        isinstance(given, str)
        or not all(names)
        or not 0 < len(names) == len(set(map(canonical, names)))
    ):
        raise InputError(f"`stages` must name each stage once, in order, not {given!r}.")
    return names


def with_stages_numbered(
    sheet: Sheet, stages: Sequence[str] | None, instance: NDArray[np.intp], cumulative: bool
) -> tuple[Sheet, NDArray[np.intp]]:
    """Replace the names in a table's stage column by their positions in `stages`, from 1.

    The rows of a stage that `stages` omits are dropped, but only if `stages` lists exactly the
    stages that every instance ran. So no instance is lost or cut short, and a misspelt name raises
    an error.

    Returns:
        The table, and the instance of each row that it still has.
    """
    if stages is None and holds_numbers(sheet, "stage"):
        return sheet, instance
    coded = sheet.text("stage").dictionary_encode()
    spellings = list(map(plain_id, coded.dictionary.to_pylist()))
    found = {canonical(name): name for name in reversed(spellings)}
    keys = list(dict.fromkeys(map(canonical, spellings)))
    code = {key: place for place, key in enumerate(keys)}
    stage = np.array([code[canonical(name)] for name in spellings])[coded.indices]
    places = {canonical(name): place for place, name in enumerate(stages or (), start=1)}
    numbers = np.array([places.get(key, 0) for key in keys])[stage]
    if (unnamed := numbers == 0).any():
        shared = {keys[x] for x in np.flatnonzero(ran_by_all(instance, stage, len(keys)))}
        if shared != set(places) or len(shared) < 2 or "" in code:
            fault = ", which is a name" if stages is None else ", which `stages` does not name"
            advice = _order_advice(sheet, instance, stage, [found[key] for key in keys])
            sheet.refuse("stage", unnamed, f"{fault}.{advice}")
        if cumulative:
            advice = "Later totals may include its cost, so log each stage's own instead."
            sheet.refuse("stage", unnamed, f", which `stages` leaves out. {advice}")
        left_out = ", ".join(repr(found[key]) for key in keys if key not in shared)
        logger.warning("%s: not among the stages named, so not used: %s.", sheet.source, left_out)
    sheet = replace(sheet, columns=sheet.columns | {"stage": pa.array(numbers)})
    return (sheet.where(~unnamed), instance[~unnamed]) if unnamed.any() else (sheet, instance)


def with_fixed_costs(
    sheet: Sheet, costs: Any, stage: NDArray[np.float64], names: Sequence[str] | None
) -> tuple[Sheet, NDArray[np.float64]]:
    """Add a column that gives each row its stage's fixed cost. Return the sheet and that column."""
    values, places = as_floats("`costs`", costs), (stage - stage.min()).astype(int)
    count = len(names) if names else places.max() + 1
    if values.shape != (count,):
        raise InputError(
            f"{sheet.source} has {count} stages. Give `costs` for each, not for {values.size}."
        )
    require_number("`costs`", values, most=LARGEST)
    columns = sheet.columns | {"cost": pa.array(values[places])}
    return replace(sheet, names=sheet.names | {"cost": "cost"}, columns=columns), values[places]


def check_stages(
    sheet: Sheet,
    order: NDArray[np.intp],
    continues: NDArray[np.bool_],
    stage: NDArray[np.float64],
    names: Sequence[str] | None,
) -> None:
    """Raise an `InputError` unless each instance's stages count up with no gap or repeat.

    They may all start at 0 or all at 1. `order` sorts the table's rows, and `continues` marks each
    sorted row that belongs to the same instance as the one before.
    """
    first = 0 if np.mean(stage[~continues] == 0) >= 0.5 else 1
    expected = np.where(continues, np.roll(stage, 1) + 1, first)
    if (stage == expected).all():
        return
    place = int((stage != expected).argmax())

    def called(number: float) -> str:
        return f"stage {names[int(number) - 1]!r}" if names else f"stage {number:.0f}"

    index, found, wanted = order[place], stage[place], expected[place]
    if found > wanted:
        fault = f"has {called(found)} but no {called(wanted)}."
        numbers, places = np.unique(stage, return_inverse=True)
        logged = [names[int(x) - 1] if names else f"{x:.0f}" for x in numbers]
        if wanted in stage:
            fault += what_can_be_used(np.cumsum(~continues) - 1, places, logged)
        else:  # perhaps they are layers 3, 6 and 9
            fault += f" No instance has it.{_naming(logged)}"
    elif continues[place]:
        fault = f"repeats {called(found)} of row {sheet.rows[order[place - 1]]}. Remove one row."
    else:
        fault = "starts at stage 0, and most start at 1. Number them all alike."
    raise sheet.error(index, f"instance {sheet.quote('instance', index)} {fault}")


def wide_advice(header: Sequence[str], roles: Mapping[str, str]) -> str:
    """Return a sentence on how to read a table that seems to have one row per instance, or ""."""
    reading = wide_reading(header, {"cost": "cost", **roles})
    if reading is None or len(reading.get("stages", ())) > MOST_SUGGESTED:
        return ""
    checks = ["the stages in the order that they run"] * ("stages" in reading)
    checks += ["your own costs"] * ("costs" in reading)
    own = f", with {' and '.join(checks)}," if checks else ""
    return f" If it has a row for each instance, read it{own} as in: {keywords(**reading)}"


def _order_advice(
    sheet: Sheet, instance: NDArray[np.intp], stage: NDArray[np.intp], found: Sequence[str]
) -> str:
    """Word the advice on how to order a table's named stages, for an error message.

    It suggests the order of the rows or, if they show none, the order of mean cost.
    """
    if not all(found) or len(found) > MOST_SUGGESTED:
        return _naming(found)
    if all(map(str.isdecimal, found)):
        return _naming(sorted(found, key=int))
    cost = np.zeros(len(stage))
    if "cost" in sheet.columns:
        cost = np.nan_to_num(read_numbers(sheet, (), ["cost"])["cost"])
    cheapest = np.argsort(np.bincount(stage, cost) / np.bincount(stage), kind="stable").tolist()
    shown = order_shown(instance, stage, cheapest)
    doubt = "" if shown else " The rows show no one order, so check this one."
    return doubt + _naming([found[place] for place in shown or cheapest])


def _naming(found: Sequence[str]) -> str:
    """Return the sentence that tells a user to name these stages, in this order."""
    if not all(found) or len(found) > MOST_SUGGESTED:
        return " Number the stages 1, 2, 3 and so on, or name them in order with `stages`."
    return f" Name the stages in the order that they run, as in: {keywords(stages=list(found))}"
